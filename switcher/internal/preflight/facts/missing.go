package facts

import (
	"context"
	"net/netip"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Missing returns what a kubelet of this minor and launch needs, but the node currently lacks.
func (o *Observer) Missing(ctx context.Context, minor version.Minor, l launch.Launch) host.Missing {
	const runtime = "the container runtime"
	if l.UsesDocker(minor) {
		if facts := o.Host.Facts(l.KubeletDir()); facts != nil && !facts.Docker {
			return host.Missing{What: runtime, Why: "there is no " + paths.DockerSocket}
		}
	} else if socket, ok := cri.Socket(l.Endpoint()); ok {
		if r := o.Host.Runtime(ctx, socket); r != nil && r.Down != "" {
			return host.Missing{What: runtime, Why: r.Down}
		}
	}
	var listens []netip.Addr
	for _, port := range l.Ports() {
		listens = append(listens, port.Address.Addr())
	}
	return o.Host.MissingNetwork(listens, !l.Standalone)
}

// Misconfigured reports whether the node has everything that the newest last good configuration needs. Whatever the
// selected kubelet lacks is then more likely caused by its settings than by a dependency that starts late.
func (o *Observer) Misconfigured(ctx context.Context) bool {
	n, err := o.Node(&state.State{})
	if err != nil {
		return false
	}
	o.ReadGood(&n)
	if len(n.Good) == 0 {
		return false
	}
	newest := n.Good[len(n.Good)-1]
	return o.Missing(ctx, newest.Minor, newest.Launch).What == ""
}
