package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Changes of behaviour that the config rehearsal can't detect. Each is the first release with the new behaviour.
var (
	// The setting failCgroupV1 exists. Source: KEP-4569.
	failCgroupV1Since = version.V1(31)
	// failCgroupV1 is on by default. Source: KEP-5573.
	noCgroupV1Since = version.V1(35)
	// The kubelet uses the runtime's cgroup driver, if the runtime reports it. Source: KEP-4033.
	driverFromRuntimeSince = version.V1(31)
	// Source: KEP-2040, and https://kubernetes.io/docs/concepts/architecture/cri/
	criV1Since, criV1OnlySince = version.V1(23), version.V1(26)
	// In-tree providers are off unless DisableCloudProviders=false, and then gone. Source: KEP-2395, and
	// https://kubernetes.io/blog/2023/12/14/cloud-provider-integration-changes/
	cloudProvidersOffSince, noCloudProvidersSince = version.V1(29), version.V1(31)
	// These two were removed earlier. Source: CHANGELOG-1.26.md and CHANGELOG-1.27.md of Kubernetes.
	noOpenStackSince, noAWSSince = version.V1(26), version.V1(27)
)

// Start checks for the faults that a kubelet finds only after it has begun to change the host. For a tree, or a node
// on cgroup v1, these checks are the only substitute for the full rehearsal.
func Start(n facts.Node, k version.Minor, l launch.Launch) []finding.Finding {
	found := slices.Concat(l.Problems, reserved(n, l), cloudProvider(k, l))
	if n.Host != nil {
		found = slices.Concat(found, cgroupVersion(n, k, l), swap(n, l), certificate(n), runtime(n, k, l))
	}
	return found
}

func cgroupVersion(n facts.Node, k version.Minor, l launch.Launch) []finding.Finding {
	fail := l.Get("fail-cgroupv1", "failCgroupV1")
	if n.Host.CgroupVersion == 1 && !k.Before(failCgroupV1Since) && fail.Bool(!k.Before(noCgroupV1Since)) {
		return []finding.Finding{config.RefusesCgroupV1("kubelet "+k.String(), l)}
	}
	return nil
}

func swap(n facts.Node, l launch.Launch) []finding.Finding {
	if len(n.Host.Swap) == 0 || !l.Get("fail-swap-on", "failSwapOn").Bool(true) {
		return nil
	}
	return []finding.Finding{finding.Swap.Error("swap is enabled (" + strings.Join(n.Host.Swap, ", ") + "), and the kubelet does not start with swap").
		WithHint("run swapoff -a and take it out of /etc/fstab, or set failSwapOn: false")}
}

func certificate(n facts.Node) []finding.Finding {
	c := n.Cluster
	if c.Expiry.IsZero() || c.Expiry.After(n.Now) {
		return nil
	}
	f := finding.Certificate.Error("the kubelet's client certificate expired at " + c.Expiry.UTC().Format(time.RFC3339)).At(finding.Source{File: c.Kubeconfig})
	if c.Renewable {
		f.Message += "; the kubelet will ask for a new one with its bootstrap kubeconfig"
		return []finding.Finding{f.As(finding.Warning)}
	}
	f.Message += ", and there is no bootstrap kubeconfig to renew it with"
	return []finding.Finding{f.WithHint("make a new kubeconfig on a control-plane node: kubeadm kubeconfig user --org system:nodes --client-name system:node:NAME")}
}

func runtime(n facts.Node, k version.Minor, l launch.Launch) []finding.Finding {
	if l.UsesDocker(k) {
		if n.Host.Docker {
			return nil
		}
		return []finding.Finding{finding.Runtime.Error(fmt.Sprintf("kubelet %s would look for Docker, and there is no %s", k, paths.DockerSocket)).Plain().
			WithHint("add --container-runtime=remote to its arguments, or start Docker")}
	}
	r := n.Runtime
	if r == nil {
		return nil
	}
	if r.Down != "" {
		return []finding.Finding{finding.Runtime.Error("the container runtime does not answer at " + r.Socket + ": " + r.Down).
			At(l.Get("container-runtime-endpoint", "containerRuntimeEndpoint").Source).WithHint("start it, or correct the endpoint")}
	}
	var speaks []string
	if !k.Before(criV1Since) {
		speaks = append(speaks, cri.V1)
	}
	if k.Before(criV1OnlySince) {
		speaks = append(speaks, cri.V1alpha2)
	}
	if !slices.ContainsFunc(speaks, func(api string) bool { return slices.Contains(r.APIs, api) }) {
		return []finding.Finding{finding.Runtime.Error(fmt.Sprintf("kubelet %s needs CRI %s, which the runtime at %s does not serve", k, strings.Join(speaks, " or "), r.Socket)).
			WithHint("install a runtime that fits this kubelet, and make sure that its CRI plugin is on")}
	}
	driver := l.Get("cgroup-driver", "cgroupDriver")
	if r.Driver != "" && r.Driver != driver.Or("cgroupfs") && (!r.ReportsDriver || k.Before(driverFromRuntimeSince)) {
		return []finding.Finding{finding.Cgroup.Error(fmt.Sprintf("the kubelet's cgroup driver is %s, and that of %s is %s", driver.Or("cgroupfs"), r.Name, r.Driver)).
			At(driver.Source).WithHint("set cgroupDriver: " + r.Driver)}
	}
	return nil
}

// crioMinor warns of a pairing that CRI-O doesn't support: each CRI-O minor is made for the same Kubernetes minor.
func crioMinor(n facts.Node, k version.Minor) []finding.Finding {
	if n.Runtime == nil {
		return nil
	}
	text, isCRIO := strings.CutPrefix(n.Runtime.Name, "cri-o ")
	crio, err := version.Parse(text)
	if !isCRIO || err != nil || crio.Minor == k {
		return nil
	}
	return []finding.Finding{finding.Runtime.Warning(fmt.Sprintf("CRI-O %s is made for kubelet %s, not %s", text, crio.Minor, k)).WithHint("install CRI-O " + k.String())}
}

func cloudProvider(k version.Minor, l launch.Launch) []finding.Finding {
	provider := l.Get("cloud-provider", "")
	since := cloudProvidersOffSince
	switch gate := l.Gate("DisableCloudProviders"); {
	case provider.Value == "openstack":
		since = noOpenStackSince
	case provider.Value == "aws":
		since = noAWSSince
	case !gate.Bool(true):
		since = noCloudProvidersSince
	}
	if provider.Value == "" || provider.Value == "external" || k.Before(since) {
		return nil
	}
	return []finding.Finding{finding.Flag.Error(fmt.Sprintf("kubelet %s has no in-tree cloud provider for --cloud-provider=%s", k, provider.Value)).
		At(provider.Source).WithHint("deploy that cloud's controller manager, then set --cloud-provider=external")}
}
