package verify

import (
	"context"
	"errors"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/kubever"
)

// wait is something that is not yet as it should be. The zero value means nothing.
type wait struct {
	what, why string
	// away means that the cluster gives no word on the Node.
	away bool
	// down is the first static pod that doesn't run.
	down string
}

func (w wait) String() string {
	if w.why == "" {
		return w.what
	}
	return w.what + " (" + w.why + ")"
}

// sight is the last that each probe has seen.
type sight struct {
	healthz, cluster wait
	allocatable      map[string]string
	// containers is nil until the runtime has answered, and while runtimeErr is set.
	containers []cri.Container
	runtimeErr error
}

// probing is the probes of one process.
type probing struct {
	mu     sync.Mutex
	seen   sight
	wg     sync.WaitGroup
	cancel func()
}

func (r *probing) note(change func(*sight)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.seen)
}

func (r *probing) look() sight {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen
}

func (r *probing) stop() {
	r.cancel()
	r.wg.Wait()
}

func (v *verifier) startProbes(ctx context.Context, started time.Time) *probing {
	r, expect := &probing{}, v.want.Expect
	ctx, r.cancel = context.WithCancel(ctx)
	var probes []func()
	if expect.Healthz != "" {
		r.seen.healthz = wait{what: "healthz"}
		probes = append(probes, func() { v.probeHealthz(ctx, r) })
	}
	if v.Watch != nil {
		r.seen.cluster = wait{what: "the API server", away: true}
		probes = append(probes, func() { v.probeCluster(ctx, r, started) })
	}
	if len(expect.StaticContainers)+len(expect.Containers) > 0 {
		probes = append(probes, func() { v.probeRuntime(ctx, r) })
	}
	for _, probe := range probes {
		r.wg.Go(probe)
	}
	return r
}

func (v *verifier) probeHealthz(ctx context.Context, r *probing) {
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		var w wait
		if err := v.Healthz(ctx, v.want.Expect.Healthz); err != nil {
			w = wait{what: "healthz", why: err.Error()}
		}
		r.note(func(s *sight) { s.healthz = w })
	}
}

func (v *verifier) probeRuntime(ctx context.Context, r *probing) {
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		containers, err := v.Containers(ctx)
		r.note(func(s *sight) { s.containers, s.runtimeErr = containers, err })
	}
}

// probeCluster watches again after a break: the API server may be one of this node's pods.
func (v *verifier) probeCluster(ctx context.Context, r *probing, started time.Time) {
	const longestPause = 5 * time.Second
	for delay := time.Second / 2; ctx.Err() == nil; delay = min(2*delay, longestPause) {
		err := v.Watch(ctx, func(n apiserver.NodeStatus) {
			r.note(func(s *sight) { s.cluster, s.allocatable = v.nodeWait(n, started), n.Allocatable })
		})
		w := wait{what: "the API server", why: err.Error(), away: true}
		if errors.Is(err, apiserver.ErrNoNode) {
			w.what = "the Node"
		}
		r.note(func(s *sight) { s.cluster, s.allocatable = w, nil })
		_ = pause(ctx, delay)
	}
}

// nodeWait counts from the process's start, since the outgoing kubelet may post after the restart was asked for.
func (v *verifier) nodeWait(n apiserver.NodeStatus, started time.Time) wait {
	shown, _ := kubever.Parse(n.Version)
	expect := v.want.Expect
	switch {
	case v.Version != "" && n.Version != v.Version:
		return wait{what: "the Node to show " + v.Version, why: "it shows " + n.Version}
	case shown.Minor != v.want.Minor:
		return wait{what: "the Node to show " + v.want.Minor.String(), why: "it shows " + n.Version}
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
