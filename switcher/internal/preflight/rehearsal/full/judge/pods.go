package judge

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
	"kubelet-switch/switcher/internal/sys/cri"
)

// Fate is what becomes of a running pod.
type Fate int

const (
	Unjudged Fate = iota
	Kept
	Restarted
	Rejected
	// leaving is for a pod that is going away regardless of which kubelet runs. It is not reported.
	leaving
)

// Pod is the prediction for one pod.
type Pod struct {
	Name string // namespace/name
	Fate Fate
	// Why it is rejected or unjudged.
	Why string
	// Manifest is the manifest file that causes a static pod to be rejected.
	Manifest string
	// Containers are those that restart.
	Containers []Container
}

type Container struct {
	Name  string
	Image apiproxy.Image // zero if the cluster doesn't have the pod
	// Missing means that the image is not on the node. The caller fills it in.
	Missing bool
}

// pod returns the prediction for a pod, and false while the kubelet may still report more about it.
func (r Record) pod(running cri.RunningPod) (Pod, bool) {
	spec, listed := r.listed(running)
	now := slices.IndexFunc(r.After, func(p cri.RunningPod) bool { return p.UID == running.UID })
	switch {
	case now < 0, spec.Leaving && running.Source == "api":
		return Pod{Fate: leaving}, true
	case !slices.Equal(r.After[now].Containers, running.Containers):
		return unjudged(running, "its containers changed during the rehearsal"), true
	case running.Source == "http":
		return unjudged(running, "its manifest comes from the network"), true
	case running.Source == "api" && r.Cluster != nil && r.Cluster.Unreadable != "":
		return unjudged(running, r.Cluster.Unreadable), true
	case running.Source == "api" && !listed && r.Cluster != nil:
		return Pod{Fate: leaving}, true
	}
	if failure, failed := r.failure(running.Name); failed {
		if spec.Devices && failure.Reason != "NodeAffinity" {
			return unjudged(running, "it uses a device, and no device plugin reaches the sandbox"), true
		}
		return Pod{Name: running.Name, Fate: Rejected, Why: failure.Message}, true
	}
	if p, planned := r.Log.plans[running.Name]; planned {
		return r.planned(running, spec, p), true
	}
	if running.Source == "file" && !r.Log.tookStatic(running.Name) {
		return r.dropped(running)
	}
	if why := cmp.Or(r.Log.stuck[running.Name], r.Log.stuck[running.UID]); why != "" {
		return unjudged(running, why), true
	}
	return unjudged(running, "the kubelet did not sync it in time"), false
}

func unjudged(running cri.RunningPod, why string) Pod {
	return Pod{Name: running.Name, Fate: Unjudged, Why: why}
}

// listed finds a pod in the cluster. A static pod is listed as its mirror pod, which has a different UID.
func (r Record) listed(running cri.RunningPod) (apiproxy.Pod, bool) {
	if r.Cluster != nil {
		for _, p := range r.Cluster.Pods {
			if p.Name == running.Name && (p.UID == running.UID || running.Source != "api") {
				return p, true
			}
		}
	}
	return apiproxy.Pod{}, false
}

func (r Record) failure(pod string) (apiproxy.Failure, bool) {
	if r.Cluster != nil {
		if failure, failed := r.Cluster.Failed[pod]; failed {
			return failure, true
		}
	}
	why, denied := r.Log.denied[pod]
	return why, denied
}

// planned judges a pod that the kubelet has admitted and looked at.
func (r Record) planned(running cri.RunningPod, spec apiproxy.Pod, p plan) Pod {
	if strings.Contains(p.kill, " probe") {
		return unjudged(running, "a probe failed, and the sandbox has no network")
	}
	if p.killPod && !p.createSandbox {
		return Pod{Name: running.Name, Fate: Rejected, Why: "its containers would be stopped, and not started again"}
	}
	// If a pod's cgroup is not where the kubelet expects it, the pod is stopped before any plan is logged.
	whole := p.killPod || slices.ContainsFunc(running.Sandboxes, func(id string) bool { return r.Runtime.Stop[id] })
	pod := Pod{Name: running.Name, Fate: Kept}
	for _, c := range running.Containers {
		if whole || strings.Contains(p.kill, c.ID) {
			pod.Fate = Restarted
			pod.Containers = append(pod.Containers, Container{Name: c.Name, Image: spec.Images[c.Name]})
		}
	}
	return pod
}

// dropped judges a static pod for which the kubelet has not accepted a manifest so far.
func (r Record) dropped(running cri.RunningPod) (Pod, bool) {
	for _, manifest := range slices.Sorted(maps.Keys(r.Manifests)) {
		why := r.Log.refused[manifest]
		if r.Manifests[manifest]+"-"+r.NodeName == running.Name && !fromSandbox(why) {
			return Pod{Name: running.Name, Fate: Rejected, Why: why, Manifest: manifest}, true
		}
	}
	stopped := slices.ContainsFunc(running.Containers, func(c cri.RunningContainer) bool { return r.Runtime.Stop[c.ID] })
	switch {
	case !stopped:
		return unjudged(running, "the kubelet did not sync it in time"), false
	case r.ManifestsChanged:
		return unjudged(running, "the manifests have just changed"), true
	}
	return Pod{Name: running.Name, Fate: Rejected, Why: "the kubelet finds no manifest for it that it can use"}, true
}
