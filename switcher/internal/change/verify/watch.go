package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
)

// watcher follows one process of the kubelet until it has passed or failed.
type watcher struct {
	*verifier
	process service.Followed
	started time.Time
	pods    *workload
	seen    observation
	// unverified names what could not be queried, where that is allowed.
	unverified string
	// lastAway is when the API server was last unreachable.
	lastAway time.Time
	soaking  bool
}

func (v *verifier) watch(ctx context.Context, process service.Followed) (Evidence, error) {
	w := &watcher{verifier: v, process: process, started: time.Now().Add(-process.Age())}
	w.pods = newWorkload(v.want, w.started, v.ManifestRemoved)
	probes := v.startProbes(ctx, process)
	defer probes.stop()
	err := w.await(ctx, probes)
	var evidence Evidence
	evidence.Pods, evidence.Findings = w.pods.tally(w.seen, err == nil || v.waiting.harm && v.left <= 0)
	if failure, failed := errors.AsType[*Failure](err); err == nil || failed && failure.Down != "" {
		evidence.Version, evidence.Unverified = cmp.Or(v.Version, w.seen.node.Version, "v"+v.want.Minor.String()), w.unverified
		evidence.Allocatable = changed(v.want.Expect.Allocatable, w.seen.node.Allocatable)
	}
	if err == nil && w.seen.tls != (wait{}) {
		evidence.Findings = append(evidence.Findings, finding.Certificate.Warning("kubectl logs and exec don't work: still waiting for "+w.seen.tls.String()))
	}
	return evidence, err
}

// await evaluates the observations ten times a second. Anything that could block runs in the probes' goroutines.
func (w *watcher) await(ctx context.Context, probes *probing) error {
	for w.process.Alive() {
		now := time.Now()
		w.seen = probes.look()
		watching := w.evaluate(now)
		if !w.soaking && w.progresses(now) {
			w.left = w.want.Timeout
		}
		if failure := w.harm(); failure != nil {
			return failure
		}
		switch {
		case w.waiting.harm && w.left <= 0 && w.want.ReportHarm:
			return nil
		case w.waiting != wait{} && w.left <= 0:
			return w.expired(now)
		case w.waiting != wait{}:
			w.Progress(fmt.Sprintf("kubelet %s runs; waiting for %s", w.want.Minor, w.waiting.what))
			if err := w.spend(ctx, now); err != nil {
				return err
			}
			continue
		case watching != "" && !w.soaking:
			w.Progress(fmt.Sprintf("kubelet %s runs; waiting for %s", w.want.Minor, watching))
		case !w.soaking:
			w.soaking, w.soakBegan, w.left = true, cmp.Or(w.soakBegan, now), w.tolerance
			w.startedEarly.Store(false)
			continue
		case now.Sub(w.soakBegan) < w.want.Soak:
			w.Progress(fmt.Sprintf("kubelet %s is healthy; watching it for %s", w.want.Minor, w.want.Soak))
		default:
			return nil
		}
		if err := pause(ctx, service.Poll); err != nil {
			return err
		}
	}
	age := w.process.Age().Round(service.Poll)
	if w.soaking { // the next process gets as long to be verified as this one did
		w.tolerance, w.left = w.left, w.want.Timeout
		return w.ended(ctx, age)
	}
	err := w.ended(ctx, age)
	w.left -= age // otherwise restarts could go on for ever
	return err
}

// evaluate sets waiting to the first condition that is not met. It returns what is only being watched, if anything.
func (w *watcher) evaluate(now time.Time) (watching string) {
	seen := &w.seen
	seen.cluster, w.unverified = cmp.Or(seen.cluster, w.oldHeartbeat(*seen)), ""
	if seen.cluster.away {
		w.lastAway = now
		grace := min(apiGrace, w.want.Timeout/2)
		if w.want.OwnServer {
			grace = w.want.Timeout * 9 / 10
		}
		if w.soaking || w.want.APIOptional && w.process.Age() >= grace {
			// Without the API server the kubelet gets no pods, and their statuses are stale.
			w.unverified, seen.cluster, seen.admission, seen.pods = seen.cluster.String(), wait{}, wait{}, nil
		}
	}
	static, ordinary, watching := w.pods.judge(now, *seen, cmp.Or(seen.healthz, seen.cluster) == wait{})
	w.waiting = cmp.Or(seen.healthz, seen.cluster, static, seen.admission, ordinary, seen.tls)
	if seen.cluster.away { // a static pod that is down may be the cause
		w.waiting = cmp.Or(seen.healthz, static, seen.cluster)
	}
	if w.process.Age() < service.StableAfter {
		return fmt.Sprintf("it to stay up for %s", service.StableAfter)
	}
	return watching
}

// harm returns the failure for damage that waiting can't repair, or nil.
func (w *watcher) harm() *Failure {
	expect := w.want.Expect
	if w.want.ReportHarm || expect.Pods == nil {
		return nil
	}
	if harmed := w.pods.harmed(false); len(harmed) > 0 {
		return w.harmedPods(harmed)
	}
	pressure := slices.DeleteFunc(slices.Clone(w.seen.node.Pressure), func(c string) bool { return slices.Contains(expect.Pressure, c) })
	if len(pressure) == 0 || slices.Contains(expect.Tolerated, finding.Eviction) {
		return nil
	}
	f := w.failure("put the Node under " + strings.Join(pressure, " and ") + ", in which it evicts pods")
	f.Harmful, f.Explained = true, true
	return f
}

func (w *watcher) harmedPods(harmed []state.Harmed) *Failure {
	f := w.failure("harmed pods that were healthy: " + state.Describe(harmed))
	f.Summary, f.Harmful, f.Explained = w.failure("harmed pods that were healthy").Summary, true, true
	return f
}

// expired returns the failure for a condition that was not met in time.
func (w *watcher) expired(now time.Time) *Failure {
	if harmed := w.pods.harmed(true); w.waiting.harm && len(harmed) > 0 {
		f := w.harmedPods(harmed)
		f.TimedOut = true
		return f
	}
	f := w.timedOut()
	if w.soaking {
		f = w.stillWaiting(fmt.Sprintf("did not stay healthy for %s: waiting for ", w.want.Soak))
	}
	switch {
	case w.waiting.down != "":
		f.Down, f.Explained = "the static pod "+w.waiting.down+" is down: "+w.whyDown(w.waiting.down), true
		f.Reason += "; " + f.Down
	case w.waiting == w.seen.tls:
		f.Harmful, f.Explained = true, true
		f.Reason += "; kubectl logs and exec need that port. With serverTLSBootstrap, its certificate request must be approved"
	case w.waiting == w.seen.cluster:
		f.Explained = w.waiting.explained
		// A kubelet needs some time to report once the API server is back.
		if now.Sub(w.lastAway) < apiGrace && (w.seen.cluster.away || w.lastAway.Sub(w.started) > apiGrace) {
			f.Fault = state.OutsideFault
		}
	}
	return f
}

// whyDown uses both the pod's status and the kubelet's log. The pod may be the API server itself, and its status may show
// only the back-off that follows the fault.
func (w *watcher) whyDown(pod string) string {
	var reasons []string
	if why := whyOf(w.seen.pods[pod]); why != "" {
		reasons = append(reasons, why)
	}
	if logged := w.WhyDown(pod, w.status.Invocation); logged != "" {
		reasons = append(reasons, "the kubelet's last error on it: "+logged)
	}
	return cmp.Or(strings.Join(reasons, "; "), "see journalctl -u kubelet")
}
