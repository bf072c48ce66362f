// Package verify proves that a restart brought up the wanted kubelet, and that it works. A restart that
// succeeds, an active unit and a Ready Node prove nothing: all three hold for a while with a dead kubelet.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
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

// Node is where the proof comes from.
type Node struct {
	Status func() (service.Status, error)
	// Watch is nil if the cluster is not to be asked.
	Watch func(ctx context.Context, seen func(apiserver.Node)) error
	// Static lists the running containers of static pods.
	Static   func(ctx context.Context) ([]string, error)
	Version  string // the wanted kubelet's, as its binary says
	Progress func(step string)
}

// Kubelet returns a *Failure, or another error if it could not tell.
func Kubelet(ctx context.Context, n Node, want Want) error {
	return prove(ctx, n, want, func(p service.Process) process { return p })
}

// process is the seam to the kernel's process table and its clock.
type process interface {
	Alive() bool
	Age() time.Duration
}

func prove(ctx context.Context, n Node, want Want, follow func(service.Process) process) error {
	limited, cancel := context.WithTimeout(ctx, want.Timeout)
	var probes sync.WaitGroup
	defer probes.Wait()
	defer cancel()
	p := proof{Node: n, want: want, waiting: "its process"}
	err := p.find(limited)
	if err == nil {
		err = p.await(limited, follow(p.status.Process), &probes)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && limited.Err() != nil {
		return &Failure{p.status.Invocation, fmt.Sprintf("kubelet %s was not well after %s: still waiting for %s", want.Minor, want.Timeout, p.waiting), true}
	}
	return err
}

type proof struct {
	Node
	want    Want
	status  service.Status
	age     func() time.Duration
	waiting string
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
func (p *proof) await(ctx context.Context, process process, wg *sync.WaitGroup) error {
	p.age = process.Age
	start := func(run func(context.Context, *lack), first string) *lack {
		l := &lack{text: first}
		wg.Go(func() { run(ctx, l) })
		return l
	}
	healthz, cluster, static := start(p.healthz, "healthz"), start(p.cluster, "the API server"), start(p.staticPods, "the static pods")
	for lacked := process.Age(); ; {
		if !process.Alive() {
			return p.failure(fmt.Sprintf("died %s after its start", process.Age().Round(service.Poll)))
		}
		lacks := []string{healthz.get(), cluster.get(), static.get()}
		if p.want.APIMayBeAway && strings.HasPrefix(lacks[1], "the API server") && process.Age() >= min(apiGrace, p.want.Timeout/2) {
			lacks[1] = ""
		}
		switch lack := cmp.Or(lacks...); {
		case lack != "":
			p.waiting, lacked = lack, process.Age()
		case process.Age() < service.Settle:
			p.waiting = fmt.Sprintf("it to stay up for %s", service.Settle)
		// Another minor often makes its static pods anew, and may begin that only once it has reached the API server.
		case len(p.want.Expect.StaticContainers) > 0 && process.Age() < lacked+service.Settle:
			p.waiting = fmt.Sprintf("the static pods to stay up for %s", service.Settle)
		default:
			return nil
		}
		step, _, _ := strings.Cut(p.waiting, " (")
		p.Progress(fmt.Sprintf("kubelet %s runs; waiting for %s", p.want.Minor, step))
		if err := pause(ctx, service.Poll); err != nil {
			return err
		}
	}
}

// lack is what one probe is still waiting for.
type lack struct {
	mu   sync.Mutex
	text string
}

func (l *lack) set(text string) { l.mu.Lock(); defer l.mu.Unlock(); l.text = text }

func (l *lack) get() string { l.mu.Lock(); defer l.mu.Unlock(); return l.text }

func (p *proof) healthz(ctx context.Context, l *lack) {
	if p.want.Expect.Healthz == "" {
		l.set("")
		return
	}
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{}} // no proxy
	defer client.CloseIdleConnections()
	ask := func() error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.want.Expect.Healthz, nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	}
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		if err := ask(); err == nil {
			l.set("")
		} else if ctx.Err() == nil {
			l.set("healthz (" + err.Error() + ")")
		}
	}
}

// cluster watches again after a break: the API server may be one of this node's pods.
func (p *proof) cluster(ctx context.Context, l *lack) {
	if p.Watch == nil {
		l.set("")
		return
	}
	const longestPause = 5 * time.Second
	for wait := time.Second / 2; ctx.Err() == nil; wait = min(2*wait, longestPause) {
		err := p.Watch(ctx, func(n apiserver.Node) {
			l.set(nodeLacks(n, p.Version, p.want.Expect, time.Now().Add(-p.age())))
		})
		if ctx.Err() == nil {
			l.set(fmt.Sprintf("the API server (%v)", err))
		}
		_ = pause(ctx, wait)
	}
}

// nodeLacks counts from the process's start, since the outgoing kubelet may post after the restart was asked for.
func nodeLacks(n apiserver.Node, version string, expect state.Expect, started time.Time) string {
	switch {
	case n.Version != version:
		return fmt.Sprintf("the Node to show %s (it shows %s)", version, n.Version)
	case !expect.Ready:
		return ""
	case !n.Ready:
		return "the Node to be Ready (" + n.Message + ")"
	// A heartbeat has whole seconds, and the next one after a quick start may be minutes away.
	case n.Heartbeat.Before(started.Truncate(time.Second)) || n.Heartbeat.Equal(expect.Heartbeat):
		return "the Node to be Ready (its heartbeat is from before the start)"
	}
	return ""
}

func (p *proof) staticPods(ctx context.Context, l *lack) {
	wanted := p.want.Expect.StaticContainers
	if len(wanted) == 0 {
		l.set("")
		return
	}
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		running, err := p.Static(ctx)
		missing := slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(running, name) })
		switch {
		case ctx.Err() != nil:
		case err != nil:
			l.set("the static pods (" + err.Error() + ")")
		case len(missing) > 0:
			l.set("the static pods (not running: " + strings.Join(missing, ", ") + ")")
		default:
			l.set("")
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
