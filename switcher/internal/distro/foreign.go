package distro

import (
	"path"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
)

// supervisor is a Kubernetes distribution that runs the kubelet itself, without kubelet.service.
type supervisor struct {
	name, command, data string
	units               []string
	upgrade             string
}

var supervisors = []supervisor{
	{"RKE2", "rke2", "/var/lib/rancher/rke2", []string{"rke2-server", "rke2-agent"}, "upgrade RKE2 itself, with its package, its install script or system-upgrade-controller"},
	{"k3s", "k3s", "/var/lib/rancher/k3s", []string{"k3s", "k3s-agent"}, "upgrade k3s itself, with its install script or system-upgrade-controller"},
	{"k0s", "k0s", "/var/lib/k0s", []string{"k0sworker", "k0scontroller"}, "upgrade k0s itself, with k0sctl or its autopilot"},
	{"MicroK8s", "microk8s", "/var/snap/microk8s", []string{"snap.microk8s.daemon-kubelite"}, "upgrade MicroK8s itself: snap refresh microk8s --channel=1.X/stable"},
}

// Unsupported returns the finding for a node whose kubelet belongs to another tool, or the zero Finding. What such a tool
// has left behind on a node that has joined with kubelet.service does not count.
func Unsupported(roots paths.Roots) finding.Finding {
	hasUnit := func(name string) bool {
		return slices.ContainsFunc(paths.UnitDirs, func(dir string) bool { return roots.Exists(path.Join(dir, name)) })
	}
	if roots.Exists(paths.Kubeconfig) || roots.Exists(paths.KubeletConfig) && hasUnit(launch.UnitName) {
		return finding.Finding{}
	}
	for _, s := range supervisors {
		runs := slices.ContainsFunc(s.units, func(unit string) bool { return hasUnit(unit + ".service") })
		present := roots.Exists(s.data) || slices.ContainsFunc([]string{"/usr/local/bin", binDir, "/opt/bin", "/opt/rke2/bin", "/snap/bin"}, func(dir string) bool {
			return roots.Exists(path.Join(dir, s.command))
		})
		if runs || present && !hasUnit(launch.UnitName) {
			return finding.Unsupported.Error("this node runs " + s.name + ", which brings and starts its own kubelet, so kubelet-switch can't switch it").Plain().WithHint(s.upgrade)
		}
	}
	return finding.Finding{}
}
