package judge

import (
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/log"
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
	// Reason is the kubelet's code for a rejection or a CreateError, such as OutOfcpu.
	Reason string
	// CreateError says why a container that must restart can't be created.
	CreateError string
	// NeedsPlugin means that an unjudged pod is rejected unless its device plugin registers before it is admitted.
	NeedsPlugin bool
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
	case running.Source == "api" && r.awaitsNode():
		return unjudged(running, "the kubelet waits for its Node, which is not in the cluster"), true
	}
	if failure, failed := r.failure(running.Name); failed {
		if spec.Devices && (failure.Reason == "UnexpectedAdmissionError" || strings.Contains(failure.Reason, "/")) {
			return Pod{Name: running.Name, Fate: Unjudged, Why: "it uses a device, and no device plugin reaches the sandbox", NeedsPlugin: true}, true
		}
		return Pod{Name: running.Name, Fate: Rejected, Reason: failure.Reason, Why: failure.Message}, true
	}
	if p, planned := r.Log.plans[running.Name]; planned {
		pod := r.planned(running, spec, p)
		if pod.Fate != Restarted {
			return pod, true
		}
		// The proxy refuses to create a container, so the sync ends with an error in any case.
		syncError := r.Log.pods.SyncError(running.Name)
		if !spec.Devices {
			pod.Reason, pod.CreateError = createError(syncError)
		}
		return pod, syncError != ""
	}
	if running.Source == "file" && !r.Log.tookStatic(running.Name) {
		return r.dropped(running)
	}
	if why := r.Log.pods.SyncError(running.Name); why != "" {
		return unjudged(running, why), true
	}
	if why := r.Log.pods.MountError(running.UID); why != "" {
		return unjudged(running, "a volume can't be mounted: "+why), true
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
	denial := r.Log.pods.Denial(pod)
	return apiproxy.Failure(denial), denial.Reason != ""
}

// withheld are in the errors about what the sandbox keeps from a kubelet: Secrets, ConfigMaps and real volumes.
var withheld = []string{"secret", "configmap", "subpath", "volume"}

// createError finds, in the error of a pod's sync, a step that the kubelet itself failed before it called the runtime.
func createError(syncError string) (reason, message string) {
	for step := range strings.SplitSeq(syncError, `failed to "`) {
		_, failure, _ := strings.Cut(step, " with ")
		reason, message, _ = strings.Cut(failure, ": ")
		lacksData := slices.ContainsFunc(withheld, func(word string) bool { return strings.Contains(strings.ToLower(message), word) })
		if slices.Contains([]string{"CreateContainerConfigError", "ConfigPodSandboxError", "CreatePodSandboxError"}, reason) && !lacksData && !fromSandbox(message) {
			return reason, log.Unquote(strings.TrimRight(message, ",] "))
		}
	}
	return "", ""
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
