package verify

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// pod is one that ran before the switch.
type pod struct {
	name, uid string
	static    bool
	// before is the zero value if the cluster did not list the pod.
	before     state.Pod
	containers []*container
	fate       fate
}

// container is one of a pod's, across its restarts.
type container struct {
	name string // namespace/pod/container
	// ids has each of its runs, beginning with the one from before the switch.
	ids   []string
	exits map[string]apiserver.Exit
	// status is the latest from the cluster.
	status apiserver.Container
	// stopSeen is when its current run was seen to be stopping, and downSince when it was first seen not to run.
	stopSeen, downSince time.Time
}

type kind int

const (
	unknown   kind = iota
	kept           // its containers are the same, and none is being stopped
	restarted      // a container is new
	excused        // it finished, crashed or was deleted, which is no doing of the kubelet's
	down           // it does not run, and was not known to be healthy before
	unready        // it was healthy and is not now, but may recover
	killed         // the kubelet keeps killing it
	rejected
	evicted // also by the memory limit on all pods
)

// NotReady is the reason of the harm to a pod whose containers all run.
const NotReady = "NotReady"

// fate is what has become of a pod so far.
type fate struct {
	kind            kind
	reason, message string
	// watch says what may yet change the fate. extra is how long beyond the timeout that is worth waiting for.
	watch string
	extra time.Duration
}

// finding returns the id that the checks have for this harm, if ignoring that accepts it.
func (f fate) finding() finding.ID {
	return map[kind]finding.ID{rejected: finding.PodRejected, evicted: finding.Eviction}[f.kind]
}

func (p *pod) isHarmed(orUnready bool) bool {
	return p.before.Healthy && (slices.Contains([]kind{killed, rejected, evicted}, p.fate.kind) || orUnready && p.fate.kind == unready)
}

func (p *pod) harm() state.Harmed {
	return state.Harmed{Pod: p.name, Reason: p.fate.reason, Message: log.Short(p.fate.message)}
}

// fateOf judges one pod, by the runtime, the pod's status and the logs.
func (w *workload) fateOf(now time.Time, seen observation, p *pod) fate {
	status, listed := seen.pods[p.name]
	if p.static { // its mirror pod is deleted and recreated with it
		listed = listed && !status.Terminating && !status.Finished
	} else {
		listed = listed && cmp.Or(p.before.UID, status.UID) == status.UID
	}
	if !listed {
		status = apiserver.Pod{}
	}
	var goes bool
	for _, c := range p.containers {
		c.update(now, w.running[c.name].ID, status, seen.log)
		goes = goes || !c.downSince.IsZero() || !c.stopSeen.IsZero()
	}
	denial := seen.log.Denial(p.name)
	switch {
	case status.Phase == "Failed" && status.Reason != "":
		return w.failed(status.Reason, status.Message)
	case w.removed[p.name]:
		return fate{kind: excused, message: "its manifest was removed"}
	case !p.static && seen.pods != nil && (!listed || status.Terminating):
		return fate{kind: excused, message: "it was deleted"}
	// The status follows only once the pod has stopped. Before 1.36 a deferred resize is logged in the same words.
	case denial.Reason != "" && goes && !status.ResizePending:
		return fate{kind: rejected, reason: denial.Reason, message: denial.Message}
	}
	if f := w.fateByExits(seen, p, status); f.kind != unknown {
		return f
	}
	f := w.fateOfRunning(now, seen, p, status)
	for _, c := range p.containers {
		if watch, extra := w.watchOf(now, seen, p, c); watch != "" {
			f.watch, f.extra = watch, max(f.extra, extra)
		}
	}
	return f
}

func (c *container) update(now time.Time, runningID string, status apiserver.Pod, logged *log.Pods) {
	if runningID != "" && !slices.Contains(c.ids, runningID) {
		c.ids, c.stopSeen = append(c.ids, runningID), time.Time{}
	}
	if logged.Stopped(runningID) && runningID != "" {
		c.stopSeen = cmp.Or(c.stopSeen, now)
	}
	c.downSince = cmp.Or(c.downSince, now)
	if runningID != "" {
		c.downSince = time.Time{}
	}
	if c.exits == nil {
		c.exits = map[string]apiserver.Exit{}
	}
	for _, s := range status.Containers {
		if s.Name == path.Base(c.name) {
			c.status, c.exits[s.Exit.ID] = s, s.Exit
		}
	}
}

// failed judges a pod that the kubelet has given up, by the reason in its status.
func (w *workload) failed(reason, message string) fate {
	switch {
	case slices.Contains([]string{"DeadlineExceeded", "Terminated", "NodeShutdown"}, reason), reason == "Evicted" && len(w.want.Expect.Pressure) > 0:
		return fate{kind: excused, message: "it ended as it would have without the switch (" + reason + ")"}
	case reason == "Evicted":
		return fate{kind: evicted, reason: reason, message: message}
	}
	return fate{kind: rejected, reason: reason, message: message}
}

// fateByExits tells a container that the kubelet kills from one that exits by itself.
func (w *workload) fateByExits(seen observation, p *pod, status apiserver.Pod) fate {
	var worst fate
	for _, c := range p.containers {
		var stops, kills int
		for run, id := range c.ids {
			exit, known := c.exits[id]
			switch {
			case id == w.running[c.name].ID:
			case exit.OutOfMemory() && w.memoryShrank(seen):
				return fate{kind: evicted, reason: exit.Reason, message: "its container " + path.Base(c.name) + " ran out of memory under the smaller allocatable"}
			case seen.log.Stopped(id), exit.BySignal() && !seen.log.LogsStops():
				stops++
				if run > 0 || !w.restartIsExpected(p, c) {
					kills++
				}
			case known && run == 0:
				return fate{kind: excused, message: fmt.Sprintf("its container %s exited by itself, with code %d", path.Base(c.name), exit.Code)}
			}
		}
		// One kill may be a probe's bad luck, unless the pod's restart policy makes it the last.
		if p.before.Healthy && (kills > 1 || stops > 0 && status.Phase == "Failed") {
			worst = fate{kind: killed, reason: "Killing", message: "the kubelet kills its container " + path.Base(c.name)}
			if c.status.Killable {
				worst.reason, worst.message = "Unhealthy", worst.message+", whose liveness or startup probe fails"
			}
		}
	}
	if worst.kind == unknown && status.Finished {
		return fate{kind: excused, message: "it has finished"}
	}
	return worst
}

func (w *workload) memoryShrank(seen observation) bool {
	before, beforeErr := resource.ParseQuantity(w.want.Expect.Allocatable["memory"])
	after, afterErr := resource.ParseQuantity(seen.node.Allocatable["memory"])
	return beforeErr == nil && afterErr == nil && after.Cmp(before) < 0
}

func (w *workload) restartIsExpected(p *pod, c *container) bool {
	return w.want.Expect.PredictedStops[c.name] || slices.Contains(w.want.Expect.Replaced, p.name)
}

// fateOfRunning judges a pod that the kubelet is meant to keep running.
func (w *workload) fateOfRunning(now time.Time, seen observation, p *pod, status apiserver.Pod) fate {
	f := fate{kind: kept}
	var isDown, stale, starting bool
	for _, c := range p.containers {
		current := w.running[c.name]
		isDown = isDown || current.ID == ""
		stale = stale || current.ID != c.status.ID
		if current.ID != c.ids[0] {
			f.kind = restarted
			starting = starting || current.ID != "" && now.Sub(w.firstSeen[current.ID]) < c.status.StartAllowance
		}
		if w.isStopping(now, c) && f.kind == kept {
			f = fate{kind: unknown, message: "its container " + path.Base(c.name) + " is being stopped"}
		}
	}
	notReady := status.UID != "" && (stale || !status.Ready)
	switch {
	case p.before.Healthy && notReady && starting && !isDown:
		return fate{kind: unknown, message: "it is still within its startup time", watch: "the recreated pods to start"}
	case p.before.Healthy && seen.pods != nil && (notReady || isDown && !p.static):
		reason, message, _ := strings.Cut(cmp.Or(status.Waiting, NotReady), ": ")
		return fate{kind: unready, reason: reason, message: cmp.Or(message, seen.log.SyncError(p.name), "it did not become Ready again")}
	case isDown:
		return fate{kind: down, message: status.Waiting}
	case p.before.Healthy && seen.pods == nil && !p.static:
		f = fate{kind: unknown, message: "its status can't be read"}
		if w.want.Expect.Admits && seen.admitted {
			f.watch = "the pods' statuses"
		}
	case f.kind == kept && !seen.admitted && !slices.Contains(w.want.Expect.StaticContainers, p.containers[0].name):
		return fate{kind: unknown, message: "the kubelet was not seen to admit it"}
	}
	return f
}

// isStopping is true for a container's grace period. One that outlives it was spared, as by a restart of the kubelet.
func (w *workload) isStopping(now time.Time, c *container) bool {
	return !c.stopSeen.IsZero() && c.downSince.IsZero() && now.Sub(c.stopSeen) < w.running[c.name].Grace+service.StableAfter
}

// watchOf says why it is too early to be sure of a container, or returns "".
func (w *workload) watchOf(now time.Time, seen observation, p *pod, c *container) (watch string, extra time.Duration) {
	const restart = "the pods to restart"
	current, runs := w.running[c.name]
	isNew, age := current.ID != c.ids[0], now.Sub(w.firstSeen[current.ID])
	comesBack, predicted := w.want.Expect.PredictedStops[c.name]
	grace := min(current.Grace, w.want.Timeout)
	switch {
	case !runs && (comesBack || now.Sub(c.downSince) < w.margin):
		return restart, w.want.Timeout
	case !runs:
		return "", 0
	case w.isStopping(now, c):
		return restart, grace
	// A busy kubelet may be minutes late with a restart. A rejection is decided once it has admitted the pods.
	case !isNew && predicted && (comesBack || !seen.admitted):
		return restart, grace
	case !isNew && slices.Contains(w.want.Expect.Replaced, p.name) && w.withinGrace(now, current):
		return restart, grace + w.margin
	case !p.before.Healthy || !seen.admitted:
		return "", 0
	case isNew && age < service.StableAfter:
		return "the recreated pods to stay up", 0
	}
	// The slack is for the kubelet to act on the last failure.
	window := c.status.ProbeWindow + service.StableAfter/2
	if c.status.ProbeWindow > 0 && (now.Sub(w.admittedAt) < window || isNew && age < c.status.InitialDelay+window) {
		return "the pods' probes", 0
	}
	return "", 0
}

// whyOf returns what a pod's status says against it.
func whyOf(p apiserver.Pod) string {
	return cmp.Or(p.Waiting, strings.Trim(p.Reason+": "+p.Message, ": "))
}
