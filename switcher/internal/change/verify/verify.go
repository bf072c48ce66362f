// Package verify checks that a restart brought up the wanted kubelet, and that it is healthy. A successful restart, an
// active unit and a Ready Node are not enough: all three can be true for a while with a dead kubelet.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/version"
)

const (
	// apiGrace is how long a kubelet must run before it passes without an API server, if Want.APIOptional allows that.
	apiGrace = 30 * time.Second
	// soakTolerance is the total time for which checks may fail during a soak.
	soakTolerance = 30 * time.Second
)

// Want describes the kubelet to verify, and the conditions that it must meet.
type Want struct {
	Minor version.Minor
	Pin   string
	// Not is a systemd invocation id to disregard, such as the one from before the restart.
	Not    string
	Expect state.Expect
	// Timeout is the time for which checks may fail without progress. Time spent only watching a healthy kubelet does not count.
	Timeout time.Duration
	Soak    time.Duration
	// APIOptional lets a kubelet pass on the node's local checks alone if the API server is unreachable.
	APIOptional bool
	// OwnServer means that the kubelet has yet to start this node's API server, so it gets nearly all of the timeout for that.
	OwnServer bool
	// ReportHarm means that harm to ordinary pods, pressure and the TLS port are only reported. It is for a start that has
	// no better alternative, such as an undo.
	ReportHarm bool
}

func (w Want) Build() version.Build { return version.Build{Minor: w.Minor, Pin: w.Pin} }

// Evidence is what was observed of a healthy kubelet.
type Evidence struct {
	Version string
	// Binary identifies its file. The caller fills it in.
	Binary state.Verified
	// Unverified names what could not be queried.
	Unverified string
	// Allocatable holds the Node's resources that have changed.
	Allocatable map[string]state.Amounts
	// Pods says what became of the pods, and Findings explain it. They are also set for a kubelet that ran and then failed.
	Pods     *state.Pods
	Findings []finding.Finding
}

// Failure is the error for a kubelet that failed verification.
type Failure struct {
	Invocation string
	Reason     string
	TimedOut   bool
	// Fault is OutsideFault if something other than the kubelet kept it from being verified.
	Fault state.Fault
	// Down names the static pod that is down and why, if the kubelet itself is healthy.
	Down string
	// Harmful means that the kubelet itself is healthy, and Reason says what it did to the pods or the Node.
	Harmful bool
	// Explained means that Reason has the cause, to which the kubelet's last error would add nothing.
	Explained bool
	// Summary is Reason without any text from a kubelet, the runtime or the cluster.
	Summary string
}

func (f *Failure) Error() string { return f.Reason }

// Probes are the functions through which verification observes the node and the cluster.
type Probes struct {
	Status func() (service.Status, error)
	// Follow tracks a process in the kernel's process table.
	Follow  func(service.Process) service.Followed
	Healthz func(ctx context.Context, url string) error
	// Watch watches the Node. It is nil if the cluster must not be queried.
	Watch      func(ctx context.Context, seen func(apiserver.NodeStatus)) error
	Containers func(context.Context) ([]cri.Container, error)
	// WatchPods is set if Watch is.
	WatchPods func(ctx context.Context, seen func([]apiserver.Pod)) error
	// FollowLog passes on the lines of a kubelet's log and of the runtime's, until ctx ends.
	FollowLog func(ctx context.Context, invocation string, each func(line string))
	// AwaitHousekeeping returns once the kubelet has next cleaned up its pods' folders.
	AwaitHousekeeping func(context.Context) error
	Handshake         func(ctx context.Context, address string) error
	// ManifestRemoved reports whether a static pod no longer has a manifest.
	ManifestRemoved func(pod string) bool
	// WhyDown returns the kubelet's last error about a pod, or "".
	WhyDown func(pod, invocation string) string
	// Lease returns a text that changes with each renewal of the Node's Lease.
	Lease func(context.Context) (string, error)
	// Missing returns what the kubelet needs and the node lacks right now. Misconfigured reports whether the node has all
	// that the last good configuration needs, which means that the current settings are at fault.
	Missing       func(context.Context) host.Missing
	Misconfigured func(context.Context) bool
	Restart       func() error
	// Version is the full version that the wanted binary reports. If it is empty, only the minor version is compared.
	Version  string
	Progress func(step string)
}

// errRestarted means that someone else has restarted the unit.
var errRestarted = errors.New("restarted")

// Kubelet verifies the wanted kubelet. It returns a *Failure if that is not healthy, or another error if its health can't
// be determined. A kubelet that fails while its runtime or network is missing is tried again once that is back.
func Kubelet(ctx context.Context, probes Probes, want Want) (Evidence, error) {
	const retries = 5 // a runtime that keeps failing must not block the switch for ever
	v := &verifier{Probes: probes, want: want, tolerance: soakTolerance, reached: map[string]bool{}}
	for retry := 0; ; retry++ {
		evidence, err := v.attempt(ctx)
		failure, failed := errors.AsType[*Failure](err)
		if !failed || failure.Fault == state.OutsideFault || failure.Harmful && !failure.TimedOut {
			return evidence, err
		}
		missing := v.Missing(ctx)
		if missing.What == "" && !v.startedEarly.Swap(false) || missing.What != "" && v.Misconfigured(ctx) {
			return evidence, err
		}
		if retry == retries {
			return Evidence{}, v.outsideFailure("could not be verified, since its container runtime or its network is repeatedly unavailable")
		}
		if err := v.await(ctx, missing); err != nil {
			return Evidence{}, err
		}
		if !failure.TimedOut {
			v.want.Not = failure.Invocation
			if err := v.Restart(); err != nil {
				return Evidence{}, err
			}
		}
	}
}

// attempt follows the unit until its kubelet has passed or failed.
func (v *verifier) attempt(ctx context.Context) (Evidence, error) {
	v.left, v.waiting = v.want.Timeout, wait{what: "its process"}
	for {
		if err := v.find(ctx); err != nil {
			return Evidence{}, err
		}
		evidence, err := v.watch(ctx, v.Follow(v.status.Process))
		if !errors.Is(err, errRestarted) {
			return evidence, err
		}
	}
}

// await waits until the runtime and the network are available, for at most the timeout.
func (v *verifier) await(ctx context.Context, missing host.Missing) error {
	for deadline := time.Now().Add(v.want.Timeout); missing.What != ""; missing = v.Missing(ctx) {
		if time.Now().After(deadline) {
			f := v.outsideFailure(fmt.Sprintf("could not be verified, since %s was still missing after %s", missing.What, v.want.Timeout))
			f.Reason += " (" + missing.Why + ")"
			return f
		}
		v.Progress("waiting for " + missing.What)
		if err := pause(ctx, time.Second); err != nil {
			return err
		}
	}
	v.startedEarly.Store(false)
	return nil
}

type verifier struct {
	Probes
	want   Want
	status service.Status
	// waiting is the condition that is not met yet, and left is the time that remains for it.
	waiting wait
	left    time.Duration
	// reached holds the milestones so far. Each restarts the timeout once.
	reached map[string]bool
	// soakBegan and tolerance are kept if someone else restarts the kubelet.
	soakBegan time.Time
	tolerance time.Duration
	// startedEarly means that the process started while something that it needs was missing.
	startedEarly atomic.Bool
}

func (v *verifier) failure(what string) *Failure {
	reason := fmt.Sprintf("kubelet %s %s", v.want.Build(), what)
	return &Failure{Invocation: v.status.Invocation, Reason: reason, Summary: reason}
}

func (v *verifier) outsideFailure(what string) *Failure {
	f := v.failure(what)
	f.Fault = state.OutsideFault
	return f
}

func (v *verifier) timedOut() *Failure {
	return v.stillWaiting(fmt.Sprintf("made no progress for %s: still waiting for ", v.want.Timeout))
}

func (v *verifier) stillWaiting(lead string) *Failure {
	f := v.failure(lead + v.waiting.String())
	f.Summary, f.TimedOut = v.failure(lead+v.waiting.what).Summary, true
	return f
}

// spend pauses for one poll interval, and subtracts the elapsed time from v.left.
func (v *verifier) spend(ctx context.Context, since time.Time) error {
	err := pause(ctx, service.Poll)
	v.left -= time.Since(since)
	return err
}

// find waits for the wanted binary to run in a new invocation of the unit.
func (v *verifier) find(ctx context.Context) (err error) {
	for v.left > 0 {
		asked := time.Now()
		if v.status, err = v.Status(); err != nil {
			return err
		}
		s := v.status
		switch {
		case s.Starting:
		case s.Invocation == v.want.Not || s.State == service.Stopped:
			v.status.Invocation = ""
			return v.outsideFailure("was not started by systemd, or was stopped at once: see systemctl status kubelet")
		case s.Process.PID == 0:
			return v.failure("exited at startup (" + s.Exit + ")")
		case !s.Process.Is(v.want.Build()):
			return v.outsideFailure("is not what the unit started: it runs another binary, of " + cmp.Or(s.Process.Build().String(), "an unknown version"))
		default:
			return nil
		}
		if err := v.spend(ctx, asked); err != nil {
			return err
		}
	}
	return v.timedOut()
}

// ended asks systemd whether a process that is gone has died, or was stopped or restarted by someone else.
func (v *verifier) ended(ctx context.Context, age time.Duration) error {
	for {
		asked := time.Now()
		s, err := v.Status()
		switch {
		case err != nil:
			return err
		case s.Starting && v.left > 0:
		case s.State == service.Stopped:
			return v.outsideFailure(fmt.Sprintf("was stopped by someone else, %s after its start", age))
		case s.Invocation != v.status.Invocation && s.State == service.Running && s.Restarts == 0 && v.left > 0:
			return errRestarted
		default:
			return v.failure(fmt.Sprintf("died %s after its start", age))
		}
		if err := v.spend(ctx, asked); err != nil {
			return err
		}
	}
}

// changed returns the resources whose amounts differ, or nil if either side is not known.
func changed(before, after map[string]string) map[string]state.Amounts {
	if before == nil || after == nil {
		return nil
	}
	changes := map[string]state.Amounts{}
	for _, side := range []map[string]string{before, after} {
		for name := range side {
			if before[name] != after[name] {
				changes[name] = state.Amounts{From: before[name], To: after[name]}
			}
		}
	}
	return changes
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
