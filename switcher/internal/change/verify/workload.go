package verify

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/cri"
)

// workload follows the pods that ran before the switch, under one kubelet process.
type workload struct {
	want    Want
	started time.Time
	pods    []*pod
	// running has the runtime's containers by name, and firstSeen says by id when each was first listed.
	running   map[string]cri.Container
	firstSeen map[string]time.Time
	// inherited has the ids in the runtime's first listing. Their creation times would mislead after a step of the clock.
	inherited map[string]bool
	// healthySince is since when the kubelet has been healthy with no static pod missing.
	healthySince time.Time
	// admittedAt is when the kubelet was seen to have admitted the pods.
	admittedAt time.Time
	// margin is the time that the kubelet gets to act where there is no evidence. A node that started slowly gets more.
	margin          time.Duration
	manifestRemoved func(pod string) bool
	// removed are the static pods whose manifests are gone.
	removed map[string]bool
}

func newWorkload(want Want, started time.Time, manifestRemoved func(string) bool) *workload {
	w := &workload{want: want, started: started, firstSeen: map[string]time.Time{}, manifestRemoved: manifestRemoved, removed: map[string]bool{}}
	byName := map[string]*pod{}
	for _, c := range want.Expect.Containers {
		name := path.Dir(c.Name)
		if byName[name] == nil {
			byName[name] = &pod{name: name, uid: c.PodUID, static: c.Static, before: want.Expect.Pods[name]}
			w.pods = append(w.pods, byName[name])
		}
		byName[name].containers = append(byName[name].containers, &container{name: c.Name, ids: []string{c.ID}})
	}
	slices.SortFunc(w.pods, func(a, b *pod) int { return strings.Compare(a.name, b.name) })
	return w
}

// judge returns what is wrong with the static pods and with the others, and what is still worth watching.
func (w *workload) judge(now time.Time, seen observation, kubeletHealthy bool) (static, ordinary wait, watching string) {
	w.update(now, seen, kubeletHealthy)
	static = w.staticPods(now, seen)
	if slices.ContainsFunc(w.want.Expect.StaticContainers, func(name string) bool { return w.mayStillStop(now, seen, name) }) {
		watching = "the static pods to stay up"
	}
	if seen.containers == nil {
		if len(w.pods) > 0 && w.want.Expect.Pods != nil {
			ordinary = wait{what: "the runtime to list the containers", harm: true}
		}
		return static, ordinary, watching
	}
	var unhealthy []string
	for _, p := range w.pods {
		p.fate = w.fateOf(now, seen, p)
		if p.fate.kind == unready {
			unhealthy = append(unhealthy, p.name)
		}
		// Watching never fails a switch, so it needs a limit of its own. Nothing can be seen while the API is away.
		if min(now.Sub(w.admittedAt), now.Sub(w.healthySince)) < w.want.Timeout+p.fate.extra {
			watching = cmp.Or(watching, p.fate.watch)
		}
	}
	if len(unhealthy) > 0 {
		ordinary = wait{what: "the pods to be Ready", why: finding.Names(unhealthy), harm: true}
	}
	return static, ordinary, watching
}

func (w *workload) update(now time.Time, seen observation, kubeletHealthy bool) {
	first := w.inherited == nil && seen.containers != nil
	if first {
		w.inherited = map[string]bool{}
	}
	w.running = map[string]cri.Container{}
	for _, c := range seen.containers {
		w.running[c.Name], w.firstSeen[c.ID] = c, cmp.Or(w.firstSeen[c.ID], now)
		w.inherited[c.ID] = w.inherited[c.ID] || first
	}
	if !kubeletHealthy || w.healthySince.IsZero() {
		w.healthySince, w.margin = now, min(max(now.Sub(w.started), service.StableAfter), time.Minute)
	}
	if seen.admitted {
		w.admittedAt = cmp.Or(w.admittedAt, now)
	}
}

func (w *workload) staticPods(now time.Time, seen observation) wait {
	const what = "the static pods"
	var missing []string
	var young string
	for _, name := range w.want.Expect.StaticContainers {
		c, runs := w.running[name]
		pod := path.Dir(name)
		if !runs && seen.containers != nil && !w.removed[pod] {
			w.removed[pod] = w.manifestRemoved(pod)
		}
		switch {
		case !runs && w.removed[pod]:
		case !runs:
			missing, w.healthySince = append(missing, name), now
		case !w.inherited[c.ID] && now.Sub(w.firstSeen[c.ID]) < service.StableAfter:
			young = name
		}
	}
	switch {
	case missing != nil && seen.runtimeErr != nil:
		return wait{what: what, why: seen.runtimeErr.Error()}
	case missing != nil:
		return wait{what: what, why: "not running: " + strings.Join(missing, ", "), down: path.Dir(missing[0])}
	case young != "":
		return wait{what: what, why: young + " has just started", down: path.Dir(young)}
	}
	return wait{}
}

// mayStillStop reports whether a static pod's container may be about to go. A runtime lists a container as running until
// it has exited, so without the kubelet's admission and the runtime's log, it must outlive its grace period.
func (w *workload) mayStillStop(now time.Time, seen observation, name string) bool {
	if seen.admitted && seen.log.LogsStops() || w.removed[path.Dir(name)] {
		return false
	}
	return now.Sub(w.healthySince) < service.StableAfter || w.withinGrace(now, w.running[name])
}

func (w *workload) withinGrace(now time.Time, c cri.Container) bool {
	return (c.ID == "" || w.inherited[c.ID]) && now.Sub(w.healthySince) < min(c.Grace, w.want.Timeout)+w.margin
}

// harmed returns the healthy pods that are lost for good, and with orUnready also those that are not Ready now. It leaves out
// the harm that the operator has accepted.
func (w *workload) harmed(orUnready bool) (harmed []state.Harmed) {
	for _, p := range w.pods {
		if p.isHarmed(orUnready) && !slices.Contains(w.want.Expect.Tolerated, p.fate.finding()) {
			harmed = append(harmed, p.harm())
		}
	}
	return harmed
}
