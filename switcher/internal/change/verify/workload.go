package verify

import (
	"path"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/sys/cri"
)

// workload follows the containers while one kubelet process runs.
//
// The runtime lists a container that the kubelet is stopping as running, just like one that it keeps. So an old container
// counts as kept only after its grace period has passed.
type workload struct {
	want    Want
	started time.Time
	// healthySince is the time since which the kubelet has been healthy and no static pod has been missing.
	healthySince time.Time
	// margin is the time that the kubelet gets to act. A loaded node, which was slow to become healthy, gets more.
	margin time.Duration
	// firstSeen is keyed by container id, and firstMissed by container name.
	firstSeen, firstMissed map[string]time.Time
	// inherited has the ids in the runtime's first listing. Creation times can't identify them, as the clock may jump.
	inherited map[string]bool
}

func newWorkload(want Want, started time.Time) *workload {
	return &workload{want: want, started: started, firstSeen: map[string]time.Time{}, firstMissed: map[string]time.Time{}}
}

// judge returns what is wrong with the static pods, and what is still worth watching.
func (w *workload) judge(now time.Time, seen observation, kubeletHealthy bool) (wrong wait, watching string) {
	if w.inherited == nil && seen.containers != nil {
		w.inherited = map[string]bool{}
		for _, c := range seen.containers {
			w.inherited[c.ID] = true
		}
	}
	running := map[string]cri.Container{}
	for _, c := range seen.containers {
		running[c.Name] = c
		if w.firstSeen[c.ID].IsZero() {
			w.firstSeen[c.ID] = now
		}
	}
	if !kubeletHealthy || w.healthySince.IsZero() {
		w.healthySince, w.margin = now, min(max(now.Sub(w.started), service.StableAfter), time.Minute)
	}
	wrong = w.staticPods(now, seen, running)
	for _, name := range w.want.Expect.StaticContainers {
		// A different minor version often recreates the static pods, and may begin only once it has reached the API server.
		if now.Sub(w.healthySince) < service.StableAfter || w.mayBeStopping(now, running[name]) {
			return wrong, "the static pods to stay up"
		}
	}
	if seen.containers != nil && w.restarting(now, running) {
		return wrong, "the pods to restart"
	}
	return wrong, ""
}

func (w *workload) staticPods(now time.Time, seen observation, running map[string]cri.Container) wait {
	const what = "the static pods"
	var missing []string
	var young string
	for _, name := range w.want.Expect.StaticContainers {
		c, runs := running[name]
		if !runs {
			missing, w.healthySince = append(missing, name), now
		} else if !w.inherited[c.ID] && now.Sub(w.firstSeen[c.ID]) < service.StableAfter {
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

func (w *workload) mayBeStopping(now time.Time, c cri.Container) bool {
	return (c.ID == "" || w.inherited[c.ID]) && now.Sub(w.healthySince) < min(c.Grace, w.want.Timeout)+w.margin
}

// restarting reports whether it is too early to know what happened to a non-static pod. A pod that keeps running and is
// not expected to restart causes no wait.
func (w *workload) restarting(now time.Time, running map[string]cri.Container) (early bool) {
	for _, before := range w.want.Expect.Containers {
		c, runs := running[before.Name]
		if !runs && w.firstMissed[before.Name].IsZero() {
			w.firstMissed[before.Name] = now
		}
		// A busy kubelet may take minutes to do what the rehearsal predicted.
		recreated, predictedStops := w.want.Expect.PredictedStops[before.Name]
		switch {
		case !runs && recreated:
			early = early || now.Sub(w.firstMissed[before.Name]) < w.want.Timeout
		case !runs:
			early = early || now.Sub(w.firstMissed[before.Name]) < w.margin
		case predictedStops && c.ID == before.ID:
			early = early || now.Sub(w.healthySince) < min(c.Grace, w.want.Timeout)+w.want.Timeout
		case slices.Contains(w.want.Expect.Replaced, path.Dir(before.Name)):
			early = early || w.mayBeStopping(now, c)
		}
	}
	return early
}
