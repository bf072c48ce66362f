// Package verify proves that a restart brought up the wanted kubelet, and that it works. A restart that
// succeeds, an active unit and a Ready Node prove nothing: all three hold for a while with a dead kubelet.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// apiGrace is how long a kubelet runs well without an API server before it passes, where it may.
const apiGrace = 30 * time.Second

// Want is what must be true.
type Want struct {
	Minor kubever.Minor
	// Not is an invocation of the unit that doesn't count.
	Not     string
	Expect  state.Expect
	Timeout time.Duration
	// APIMayBeAway passes a kubelet that is well as far as the node itself can tell.
	APIMayBeAway bool
}

// Failure is a kubelet that did not prove itself.
type Failure struct {
	Invocation string
	Reason     string
	TimedOut   bool
}

func (f *Failure) Error() string { return f.Reason }

// Probes are where the proof comes from.
type Probes struct {
	Status func() (service.Status, error)
	// Follow looks into the kernel's process table.
	Follow  func(service.Process) Process
	Healthz func(ctx context.Context, url string) error
	// Watch is nil if the cluster is not to be asked.
	Watch func(ctx context.Context, seen func(apiserver.NodeStatus)) error
	// Static lists the running containers of static pods.
	Static   func(ctx context.Context) ([]string, error)
	Version  string // the wanted kubelet's, as its binary says
	Progress func(step string)
}

// Process is a kubelet's process.
type Process interface {
	Alive() bool
	Age() time.Duration
}

// Kubelet returns a *Failure, or another error if it could not tell.
func Kubelet(ctx context.Context, probes Probes, want Want) error {
	limited, cancel := context.WithTimeout(ctx, want.Timeout)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	p := proof{Probes: probes, want: want, waiting: wait{what: "its process"}}
	err := p.find(limited)
	if err == nil {
		err = p.await(limited, p.Follow(p.status.Process), &wg)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && limited.Err() != nil {
		return &Failure{p.status.Invocation, fmt.Sprintf("kubelet %s was not well after %s: still waiting for %s", want.Minor, want.Timeout, p.waiting), true}
	}
	return err
}

type proof struct {
	Probes
	want    Want
	status  service.Status
	age     func() time.Duration
	waiting wait
}

func (p *proof) failure(what string) error {
	return &Failure{Invocation: p.status.Invocation, Reason: fmt.Sprintf("kubelet %s %s", p.want.Minor, what)}
}

// find waits for the wanted binary to run in a new invocation of the unit.
func (p *proof) find(ctx context.Context) (err error) {
	for {
		if p.status, err = p.Status(); err != nil {
			return err
		}
		switch s := p.status; {
		case s.Starting:
		case s.Invocation == p.want.Not || s.State == service.Stopped:
			p.status.Invocation = ""
			return p.failure("was not started by systemd: see systemctl status kubelet")
		case s.Process.PID == 0:
			return p.failure("died on start (" + s.Exit + ")")
		case s.Process.Minor != p.want.Minor || s.Process.Replaced:
			return p.failure("is not what the unit started: it runs another binary, of " + s.Process.Minor.String())
		default:
			return nil
		}
		if err := pause(ctx, service.Poll); err != nil {
			return err
		}
	}
}

// await watches the process, while probes of their own do whatever could block.
func (p *proof) await(ctx context.Context, process Process, wg *sync.WaitGroup) error {
	p.age = process.Age
	start := func(run func(context.Context, *pending), first wait) *pending {
		l := &pending{wait: first}
		wg.Go(func() { run(ctx, l) })
		return l
	}
	healthz, cluster, static := start(p.healthz, wait{what: "healthz"}), start(p.cluster, wait{what: "the API server", away: true}), start(p.staticPods, wait{what: "the static pods"})
	for lastWait := process.Age(); ; {
		if !process.Alive() {
			return p.failure(fmt.Sprintf("died %s after its start", process.Age().Round(service.Poll)))
		}
		fromCluster := cluster.get()
		if fromCluster.away && p.want.APIMayBeAway && process.Age() >= min(apiGrace, p.want.Timeout/2) {
			fromCluster = wait{}
		}
		first := cmp.Or(healthz.get(), fromCluster, static.get())
		switch {
		case first != wait{}:
			p.waiting, lastWait = first, process.Age()
		case process.Age() < service.StableAfter:
			p.waiting = wait{what: fmt.Sprintf("it to stay up for %s", service.StableAfter)}
		// Another minor often makes its static pods anew, and may begin that only once it has reached the API server.
		case len(p.want.Expect.StaticContainers) > 0 && process.Age() < lastWait+service.StableAfter:
			p.waiting = wait{what: fmt.Sprintf("the static pods to stay up for %s", service.StableAfter)}
		default:
			return nil
		}
		p.Progress(fmt.Sprintf("kubelet %s runs; waiting for %s", p.want.Minor, p.waiting.what))
		if err := pause(ctx, service.Poll); err != nil {
			return err
		}
	}
}

// wait is what a probe is waiting for. The zero value means nothing.
type wait struct {
	what, why string
	// away means that the API server does not answer.
	away bool
}

func (w wait) String() string {
	if w.why == "" {
		return w.what
	}
	return w.what + " (" + w.why + ")"
}

// pending passes a probe's wait to the loop.
type pending struct {
	mu   sync.Mutex
	wait wait
}

func (l *pending) set(w wait) { l.mu.Lock(); defer l.mu.Unlock(); l.wait = w }

func (l *pending) get() wait { l.mu.Lock(); defer l.mu.Unlock(); return l.wait }

func (p *proof) healthz(ctx context.Context, l *pending) {
	if p.want.Expect.Healthz == "" {
		l.set(wait{})
		return
	}
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		if err := p.Healthz(ctx, p.want.Expect.Healthz); err == nil {
			l.set(wait{})
		} else if ctx.Err() == nil {
			l.set(wait{what: "healthz", why: err.Error()})
		}
	}
}

// cluster watches again after a break: the API server may be one of this node's pods.
func (p *proof) cluster(ctx context.Context, l *pending) {
	if p.Watch == nil {
		l.set(wait{})
		return
	}
	const longestPause = 5 * time.Second
	for delay := time.Second / 2; ctx.Err() == nil; delay = min(2*delay, longestPause) {
		err := p.Watch(ctx, func(n apiserver.NodeStatus) {
			l.set(nodeWait(n, p.Version, p.want.Expect, time.Now().Add(-p.age())))
		})
		if ctx.Err() == nil {
			l.set(wait{what: "the API server", why: err.Error(), away: true})
		}
		_ = pause(ctx, delay)
	}
}

// nodeWait counts from the process's start, since the outgoing kubelet may post after the restart was asked for.
func nodeWait(n apiserver.NodeStatus, version string, expect state.Expect, started time.Time) wait {
	switch {
	case n.Version != version:
		return wait{what: "the Node to show " + version, why: "it shows " + n.Version}
	case !expect.Ready:
		return wait{}
	case !n.Ready:
		return wait{what: "the Node to be Ready", why: n.Message}
	// A heartbeat has whole seconds, and the next one after a quick start may be minutes away.
	case n.Heartbeat.Before(started.Truncate(time.Second)) || n.Heartbeat.Equal(expect.Heartbeat):
		return wait{what: "the Node to be Ready", why: "its heartbeat is from before the start"}
	}
	return wait{}
}

func (p *proof) staticPods(ctx context.Context, l *pending) {
	wanted := p.want.Expect.StaticContainers
	if len(wanted) == 0 {
		l.set(wait{})
		return
	}
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		running, err := p.Static(ctx)
		missing := slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(running, name) })
		switch {
		case ctx.Err() != nil:
		case err != nil:
			l.set(wait{what: "the static pods", why: err.Error()})
		case len(missing) > 0:
			l.set(wait{what: "the static pods", why: "not running: " + strings.Join(missing, ", ")})
		default:
			l.set(wait{})
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
