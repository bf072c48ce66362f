package plan

import (
	"fmt"
	"path"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/version"
)

// This release changed how a container's hash is computed, so a switch across it restarts every container. Source:
// https://github.com/kubernetes/kubernetes/issues/129385
var newHashSince = version.V1(31)

// This release changed how a static pod's UID is computed, so a switch across it recreates every static pod. Source:
// applyDefaults in pkg/kubelet/config/common.go of Kubernetes.
var newStaticUIDSince = version.V1(35)

func (d *draft) crosses(release version.Minor) bool {
	return !d.From.IsZero() && d.From.Before(release) != d.Target.Before(release)
}

// isKnownToRestart reports whether the change of version alone restarts a container.
func (d *draft) isKnownToRestart(c cri.Container) bool {
	return d.crosses(newHashSince) || c.Static && d.crosses(newStaticUIDSince)
}

// addRestartOfAll warns of the version changes that are known to restart all containers, or all static pods.
func (d *draft) addRestartOfAll() {
	for _, c := range d.node.Containers {
		if d.isKnownToRestart(c) {
			d.harm.Restarted++
		}
	}
	switch {
	case d.harm.Restarted == 0:
	case d.crosses(newHashSince):
		d.add(finding.Workload.Warning(fmt.Sprintf("every container restarts in a move from %s to %s, those of DaemonSets and static pods too", d.From, d.Target)).Plain())
	default:
		d.add(finding.Workload.Warning(fmt.Sprintf("every static pod is recreated in a move from %s to %s", d.From, d.Target)).Plain())
	}
}

// AtBoot returns what to verify after a boot. Ready is left out, since it depends on more than the kubelet.
func AtBoot(n facts.Node) state.Expect {
	return state.Expect{Healthz: n.Launch.Healthz(), Kubeconfig: n.Cluster.Kubeconfig}
}

// expect returns what to verify for the new kubelet: the conditions that held for the old one.
func (d *draft) expect(ignored []finding.ID) state.Expect {
	n := d.node
	e := state.Expect{Healthz: d.target.Launch.Healthz()}
	if before := n.Cluster.Node; before != nil {
		e.Kubeconfig, e.Ready, e.Heartbeat, e.Allocatable = n.Cluster.Kubeconfig, before.Ready || n.Down(), before.Heartbeat, before.Allocatable
	} else if n.Cluster.NodeUnknown != "" && n.Cluster.Unreachable == "" {
		e.Kubeconfig, e.NodeUnknown = n.Cluster.Kubeconfig, true
	}
	if n.Cluster.Node != nil && n.Cluster.PodsUnknown == "" && !n.Down() {
		e.Pods, e.Pressure = PodsBefore(n.Cluster.Pods, n.Now), n.Cluster.Node.Pressure
	}
	e.Tolerated = slices.DeleteFunc([]finding.ID{finding.PodRejected, finding.Eviction}, func(id finding.ID) bool {
		return !slices.Contains(ignored, id) && !slices.Contains(d.rules.Named, id)
	})
	if n.ServesTLS {
		e.TLS = d.target.Launch.TLSAddress()
	}
	if !d.target.Launch.HasManifestURL() {
		e.Admits = e.Kubeconfig != "" || d.target.Launch.Standalone
		for _, l := range n.Launches() {
			if l.Manifests() != "" && !slices.Contains(e.Manifests, l.Manifests()) {
				e.Manifests = append(e.Manifests, l.Manifests())
			}
		}
	}
	e.Socket, _ = cri.Socket(d.target.Launch.Endpoint())
	e.Containers, e.PredictedStops = Listed(n.Containers), d.predictedStops()
	for _, c := range n.Containers {
		// A new container may be crash-looping. A creation time in the future means that the clock was set back.
		if c.Static && !d.acceptsLossOf(path.Dir(c.Name)) && n.Now.Sub(c.Created).Abs() >= service.StableAfter {
			e.StaticContainers = append(e.StaticContainers, c.Name)
		}
		if d.mayRestart(c) {
			e.Replaced = append(e.Replaced, path.Dir(c.Name))
		}
	}
	return e
}

// mayRestart uses the full rehearsal's prediction for the pod, if there is one.
func (d *draft) mayRestart(c cri.Container) bool {
	pod := path.Dir(c.Name)
	if d.Pods == nil || slices.Contains(d.Pods.Unjudged, pod) {
		return d.isKnownToRestart(c)
	}
	return slices.Contains(d.Pods.Restarted, pod)
}

// Listed converts containers to the form that a record stores. It returns nil for nil, which means unknown.
func Listed(containers []cri.Container) []state.Container {
	if containers == nil {
		return nil
	}
	listed := make([]state.Container, len(containers))
	for i, c := range containers {
		listed[i] = state.Container{ID: c.ID, Name: c.Name, PodUID: c.PodUID, Static: c.Static}
	}
	return listed
}

// addUnverified warns of facts that the verification needs but can't get, unless another finding names the cause.
func (d *draft) addUnverified() {
	n := d.node
	said := func(id finding.ID) bool {
		return slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.ID == id })
	}
	unknown := func(message string) {
		d.add(finding.Unverified.Warning(message).WithHint("fix the cause, or try again"))
	}
	switch {
	case n.Cluster.Unreachable != "" || said(finding.Drain):
	case n.Cluster.NodeUnknown != "":
		unknown("the Node can't be read, so its version and Ready may go unverified: " + n.Cluster.NodeUnknown)
	case n.Cluster.PodsUnknown != "":
		unknown("the pods can't be listed, so a rejected pod would go unnoticed: " + n.Cluster.PodsUnknown)
	}
	if n.CheckpointUnknown != "" {
		unknown("a checkpoint can't be read, and an undo could not restore it: " + n.CheckpointUnknown)
	}
	if n.ContainersUnknown != "" && !said(finding.Runtime) {
		unknown("the containers can't be listed, so static pods and restarts go unverified: " + n.ContainersUnknown)
	}
}

// acceptsLossOf reports whether the switch goes on although the target would reject a pod.
func (d *draft) acceptsLossOf(pod string) bool {
	return d.Pods != nil && slices.Contains(d.Pods.Rejected, pod)
}

// PodsBefore returns the pods as a record keeps them.
func PodsBefore(pods []apiserver.Pod, now time.Time) map[string]state.Pod {
	before := map[string]state.Pod{}
	for _, p := range pods {
		flaps := slices.ContainsFunc(p.Containers, func(c apiserver.Container) bool { return c.Flaps(now) })
		before[p.String()] = state.Pod{UID: p.UID, Healthy: p.Ready && !p.Terminating && !flaps}
	}
	return before
}
