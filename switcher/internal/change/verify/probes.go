package verify

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/version"
)

// longestPause is the longest time between two attempts to watch.
const longestPause = 5 * time.Second

// wait is a condition that is not met yet. The zero value means that there is nothing to wait for.
type wait struct {
	what, why string
	// away means that the Node can't be read from the API server.
	away bool
	// down is the first static pod that doesn't run.
	down string
	// harm means that the kubelet is healthy, and only its pods or its TLS port are not.
	harm bool
	// explained means that why is the kubelet's own explanation.
	explained bool
}

func (w wait) String() string {
	if w.why == "" {
		return w.what
	}
	return w.what + " (" + w.why + ")"
}

// observation holds the latest result of each probe.
type observation struct {
	healthz, cluster wait
	node             apiserver.NodeStatus
	// posted means that this kubelet process was seen to update its Node status or its Lease.
	posted bool
	// containers is nil until the runtime has answered, and while runtimeErr is set.
	containers     []cri.Container
	runtimeErr     error
	tls, admission wait
	// admitted means that the kubelet has admitted or rejected every pod, and has acted on that.
	admitted bool
	// pods are keyed by namespace/name. It is nil until the cluster has listed them, and podsErr may say why.
	pods    map[string]apiserver.Pod
	podsErr error
	log     *log.Pods
}

// probing holds the probes that run for one kubelet process.
type probing struct {
	mu     sync.Mutex
	seen   observation
	wg     sync.WaitGroup
	cancel func()
}

func (r *probing) note(change func(*observation)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.seen)
}

func (r *probing) look() observation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen
}

func (r *probing) stop() {
	r.cancel()
	r.wg.Wait()
}

func (v *verifier) startProbes(ctx context.Context, process service.Followed) *probing {
	r, expect := &probing{seen: observation{log: &log.Pods{}}}, v.want.Expect
	ctx, r.cancel = context.WithCancel(ctx)
	probes := []func(){func() {
		if v.Missing(ctx).What != "" && ctx.Err() == nil {
			v.startedEarly.Store(true)
		}
	}}
	if expect.Healthz != "" {
		r.seen.healthz = wait{what: "healthz"}
		probes = append(probes, func() { v.probeHealthz(ctx, r) })
	}
	if v.Watch != nil {
		r.seen.cluster = wait{what: "the API server", away: true}
		probes = append(probes, func() { v.probeCluster(ctx, r) })
	}
	if v.Watch != nil && expect.Ready {
		probes = append(probes, func() { v.probeLease(ctx, r, process) })
	}
	if len(expect.StaticContainers)+len(expect.Containers) > 0 {
		probes = append(probes, func() { v.probeRuntime(ctx, r) })
	}
	if len(expect.Containers) > 0 {
		if expect.Admits {
			r.seen.admission = wait{what: "it to admit the pods"}
		}
		invocation, podLog := v.status.Invocation, r.seen.log
		probes = append(probes, func() { v.probeAdmission(ctx, r) }, func() { v.FollowLog(ctx, invocation, podLog.Add) })
	}
	if len(expect.Containers) > 0 && v.WatchPods != nil {
		probes = append(probes, func() { v.probePods(ctx, r) })
	}
	if expect.TLS != "" {
		r.seen.tls = wait{what: "its TLS port", harm: true}
		probes = append(probes, func() { v.probeTLS(ctx, r) })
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
		r.note(func(s *observation) { s.healthz = w })
	}
}

// probeTLS ends after the first handshake that succeeds.
func (v *verifier) probeTLS(ctx context.Context, r *probing) {
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		err := v.Handshake(ctx, v.want.Expect.TLS)
		if err == nil {
			r.note(func(s *observation) { s.tls = wait{} })
			return
		}
		r.note(func(s *observation) { s.tls.why = err.Error() })
	}
}

// probeAdmission counts the kubelet's housekeeping passes, which come every two seconds. The first comes only after it has
// admitted or rejected the pods of all sources, and begins to stop the rejected ones. They get two seconds to exit.
func (v *verifier) probeAdmission(ctx context.Context, r *probing) {
	const passes = 3
	for range passes {
		if v.AwaitHousekeeping(ctx) != nil { // as on a full disk: that is no fault of the kubelet's, and the pods stay unjudged
			r.note(func(s *observation) { s.admission = wait{} })
			return
		}
	}
	r.note(func(s *observation) { s.admission, s.admitted = wait{}, true })
}

// probePods remembers each pod that has ended, since its controller may delete it at once.
func (v *verifier) probePods(ctx context.Context, r *probing) {
	ended := map[string]apiserver.Pod{}
	for delay := time.Second / 2; ctx.Err() == nil; delay = min(2*delay, longestPause) {
		err := v.WatchPods(ctx, func(all []apiserver.Pod) {
			pods := map[string]apiserver.Pod{}
			for _, p := range all {
				pods[p.String()] = p
				if p.Finished && !p.Terminating && !p.Mirror && p.UID == v.want.Expect.Pods[p.String()].UID {
					ended[p.String()] = p
				}
			}
			maps.Copy(pods, ended)
			r.note(func(s *observation) { s.pods, s.podsErr = pods, nil })
		})
		r.note(func(s *observation) { s.podsErr = err })
		_ = pause(ctx, delay)
	}
}

func (v *verifier) probeRuntime(ctx context.Context, r *probing) {
	for ; ctx.Err() == nil; _ = pause(ctx, time.Second) {
		containers, err := v.Containers(ctx)
		r.note(func(s *observation) { s.containers, s.runtimeErr = containers, err })
	}
}

// probeCluster watches the Node, and reconnects if the watch breaks: the API server may be one of this node's pods.
func (v *verifier) probeCluster(ctx context.Context, r *probing) {
	var first *time.Time
	for delay := time.Second / 2; ctx.Err() == nil; delay = min(2*delay, longestPause) {
		err := v.Watch(ctx, func(n apiserver.NodeStatus) {
			first = cmp.Or(first, &n.Heartbeat)
			r.note(func(s *observation) {
				s.cluster, s.node, s.posted = v.nodeWait(n), n, s.posted || !n.Heartbeat.Equal(*first)
			})
		})
		w := wait{what: "the API server", why: err.Error(), away: true}
		if errors.Is(err, apiserver.ErrNoNode) {
			w.what = "the Node"
		}
		r.note(func(s *observation) { s.cluster, s.node = w, apiserver.NodeStatus{} })
		_ = pause(ctx, delay)
	}
}

// probeLease detects a kubelet that posted its status before the watch began, and will not post again for minutes. Such a
// kubelet still renews its Lease every 10 seconds.
func (v *verifier) probeLease(ctx context.Context, r *probing, process service.Followed) {
	var first string
	for ; ctx.Err() == nil; _ = pause(ctx, 2*time.Second) {
		seen := r.look()
		if seen.posted {
			return
		}
		if seen.cluster != (wait{}) || process.Age() < service.StableAfter {
			continue
		}
		renewal, _ := v.Lease(ctx) // an unreadable Lease counts as not renewed
		first = cmp.Or(first, renewal)
		if renewal != "" && renewal != first {
			r.note(func(s *observation) { s.posted = true })
		}
	}
}

func (v *verifier) nodeWait(n apiserver.NodeStatus) wait {
	shown, _ := version.Parse(n.Version)
	switch {
	case v.Version != "" && n.Version != v.Version:
		return wait{what: "the Node to show " + v.Version, why: "it shows " + n.Version}
	case shown.Minor != v.want.Minor:
		return wait{what: "the Node to show " + v.want.Minor.String(), why: "it shows " + n.Version}
	case v.want.Expect.Ready && !n.Ready:
		return wait{what: "the Node to be Ready", why: n.Message, explained: n.Message != ""}
	}
	return wait{}
}

// oldHeartbeat waits while the Node's Ready condition may still be the previous kubelet's. It compares the cluster's
// timestamps only with each other, never with the local clock, which may jump.
func (v *verifier) oldHeartbeat(seen observation) wait {
	expect := v.want.Expect
	if v.Watch != nil && expect.Ready && (!seen.posted || seen.node.Heartbeat.Equal(expect.Heartbeat)) {
		return wait{what: "the Node to be Ready", why: "its heartbeat is from before the start"}
	}
	return wait{}
}
