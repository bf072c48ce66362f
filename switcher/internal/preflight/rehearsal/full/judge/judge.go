// Package judge turns a rehearsed kubelet's log and calls into a prediction, and finds the setting that an error
// names. It does no I/O. An error that the sandbox may have caused is never blamed on the kubelet.
package judge

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/criproxy"
	"kubelet-switch/switcher/internal/sys/cri"
)

// End says why a rehearsal is over.
type End int

const (
	Running End = iota
	Exited      // by itself
	Killed      // by another process, or for lack of memory
	Stopped     // by kubelet-switch
)

// Record is a rehearsal so far.
type Record struct {
	End End
	// Before are the pods that were running when the rehearsal began, and After are those running now.
	Before, After []cri.RunningPod
	Log           *Log
	Runtime       criproxy.Tried
	// Cluster is nil for a kubelet that has none.
	Cluster *apiproxy.Traffic
	// NodeName is the Node that the credential is for.
	NodeName string
	// Manifests has the pod, as namespace/name, of each manifest that the kubelet refused.
	Manifests map[string]string
	// ManifestsChanged means that a manifest changed so recently that the live kubelet may still be stopping its pod.
	ManifestsChanged bool
}

// Outcome is what a kubelet would do to the node. With StartupError, Inconclusive, NotUnderstood or OtherNode,
// nothing is known of the pods.
type Outcome struct {
	// StartupError is the error that the kubelet exits with at startup.
	StartupError string
	// Inconclusive says why it can't be determined whether the kubelet starts.
	Inconclusive string
	// NotUnderstood means that the kubelet ran, and that its log lacks the lines that a prediction is based on.
	NotUnderstood bool
	// OtherNode is the Node name that the kubelet uses for itself, if that is not this node's name.
	OtherNode string
	// NewPod says why a new pod could not start.
	NewPod string
	// NewPodUntried means that the rehearsal ended before the kubelet tried to start the new pod.
	NewPodUntried bool
	Pods          []Pod
	Shrinks       []Shrink
	// Unauthorized is the API server's refusal of the node's credential.
	Unauthorized string
	// Validation is what a kubelet that has started has logged about its settings. It is nil unless the sandbox has left them as they
	// are. The caller fills it in.
	Validation *string
	// Taken are the kubelet's ports that other processes hold. The caller fills it in.
	Taken []Taken
}

type Taken struct {
	launch.Port
	Holder string
}

// Shrink is a resource whose allocatable would decrease.
type Shrink struct{ Resource, From, To string }

// sandboxErrors are errors that a kubelet gets in the sandbox, but not as root on the host.
var sandboxErrors = []string{"read-only file system", "operation not permitted", "permission denied", "network is unreachable", "not in a rehearsal"}

func fromSandbox(text string) bool {
	return slices.ContainsFunc(sandboxErrors, func(e string) bool { return strings.Contains(strings.ToLower(text), e) })
}

// Judge returns the outcome so far, and the number of results that are still pending.
func Judge(r Record) (o Outcome, pending int) {
	switch {
	case r.End == Exited:
		return died(r.Log.lastError()), 0
	case r.End == Killed:
		return Outcome{Inconclusive: "it was killed, perhaps for lack of memory"}, 0
	case r.isForeign():
		return Outcome{NotUnderstood: true}, 1 // the line may be on its way
	case !r.Log.Started:
		return Outcome{Inconclusive: strings.TrimSuffix("it did not finish starting in time: "+r.Log.lastError(), ": ")}, 1
	case r.Cluster != nil && r.Cluster.NodeName != "" && r.Cluster.NodeName != r.NodeName:
		return Outcome{OtherNode: r.Cluster.NodeName}, 0
	}
	for _, running := range r.Before {
		pod, known := r.pod(running)
		if !known {
			pending++
		}
		if pod.Fate != leaving {
			o.Pods = append(o.Pods, pod)
		}
	}
	silent := pending > 0 && len(r.Log.plans) == 0
	pending += r.addCluster(&o)
	// A kubelet that has not even tried the new pod is only slow.
	if r.End == Stopped && silent && !o.NewPodUntried && o.NewPod+o.Unauthorized == "" {
		return Outcome{NotUnderstood: true}, 0
	}
	return o, pending
}

// addCluster adds what the kubelet did with its Node and with the new pod.
func (r Record) addCluster(o *Outcome) (pending int) {
	if r.Cluster != nil && r.Cluster.Unauthorized {
		o.Unauthorized = r.Cluster.Unreadable
	}
	if r.Cluster == nil || r.Cluster.Unreadable != "" {
		return 0
	}
	if r.awaitsNode() {
		return 1 // a kubelet before 1.37 asks for its pods soon
	}
	var known bool
	o.NewPod, known = r.newPod()
	if !known {
		o.NewPodUntried = true
		pending++
	}
	if !r.Cluster.Reported && !r.Cluster.NoNode {
		pending++
	}
	o.Shrinks = shrinks(r.Cluster.Allocatable, r.Cluster.NewAllocatable)
	return pending
}

// isForeign reports whether the log lacks lines that every known kubelet would have logged by now. A kubelet logs its
// plan for a pod before it asks the runtime to run it, and its version among its first lines.
func (r Record) isForeign() bool {
	return len(r.Runtime.Run) > 0 && len(r.Log.plans) == 0 || r.End == Stopped && r.Log.logged && !r.Log.familiar && !r.Log.Started
}

// awaitsNode is true while a kubelet whose Node is not in the cluster has not asked for its pods. From 1.37 it asks only
// once it has seen its Node, and a rehearsal can't register one.
func (r Record) awaitsNode() bool {
	return r.Cluster != nil && r.Cluster.NoNode && !r.Cluster.PodsAsked
}

func died(said string) Outcome {
	if fromSandbox(said) {
		return Outcome{Inconclusive: "it ended with an error that the sandbox may have caused: " + log.Short(said)}
	}
	if said == "" {
		return Outcome{StartupError: "it exits without an error message"}
	}
	return Outcome{StartupError: said}
}

func (r Record) newPod() (fault string, known bool) {
	failure, failed := r.failure(apiproxy.NewPod)
	stuck := r.Log.pods.SyncError(apiproxy.NewPod)
	switch {
	case r.Runtime.Run[apiproxy.NewPodUID]:
		return "", true
	case failed && slices.Contains([]string{"OutOfpods", "Evicted"}, failure.Reason):
		return "", true // a node that is full is not broken
	case failed:
		return failure.Message, true
	case stuck != "" && !fromSandbox(stuck):
		// The cause follows the last mention of the pod. The pod's name would only confuse the operator.
		parts := strings.Split(stuck, apiproxy.NewPodUID)
		return strings.Trim(parts[len(parts)-1], `)\": `), true
	}
	return "", false
}

// shrinks looks only at what the kubelet itself measures: no device plugin reaches the sandbox.
func shrinks(now, then map[string]string) []Shrink {
	const tolerance = 0.01
	var found []Shrink
	for _, name := range []string{"cpu", "memory", "ephemeral-storage", "pods"} {
		from, fromErr := resource.ParseQuantity(now[name])
		to, toErr := resource.ParseQuantity(then[name])
		if fromErr == nil && toErr == nil && to.AsApproximateFloat64() < (1-tolerance)*from.AsApproximateFloat64() {
			found = append(found, Shrink{name, amount(name, from), amount(name, to)})
		}
	}
	return found
}

func amount(name string, q resource.Quantity) string {
	if name == "memory" || name == "ephemeral-storage" {
		return fmt.Sprintf("%dMi", q.Value()>>20)
	}
	return q.String()
}
