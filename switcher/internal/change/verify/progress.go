package verify

import (
	"fmt"
	"path"
	"time"

	"kubelet-switch/switcher/internal/sys/staticpod"
)

const (
	// startAllowance is how long a recreated API server or etcd counts as starting. kubeadm's startup probes allow 250 s.
	startAllowance = 5 * time.Minute
	// countedRuns is how many runs of a static container count as progress. An API server may exit while its etcd starts,
	// and the controllers exit while the API is away. More runs than these are a crash loop.
	countedRuns = 3
)

// progresses reports whether the node has come closer to being healthy. There are only so many milestones, so a node that
// goes round in circles still runs out of time.
func (w *watcher) progresses(now time.Time) (progress bool) {
	reach := func(milestone string) {
		progress = progress || !w.reached[milestone]
		w.reached[milestone] = true
	}
	reach("waiting for " + w.waiting.what)
	var controlPlaneStarts bool
	for _, p := range w.pods.pods {
		if p.fate.kind == restarted {
			reach("ready " + p.name)
		}
		for _, c := range p.containers {
			current, runs := w.pods.running[c.name]
			isNew := runs && current.ID != c.ids[0] && len(c.ids) <= 1+countedRuns
			switch {
			case !p.static:
			case isNew:
				reach(fmt.Sprint("run ", len(c.ids), " of ", c.name))
				component := path.Base(c.name)
				controlPlaneStarts = controlPlaneStarts || (component == staticpod.APIServer || component == staticpod.Etcd) && now.Sub(w.pods.firstSeen[current.ID]) < startAllowance
			case !runs:
				reach("stopped " + c.name)
			}
		}
	}
	return progress || controlPlaneStarts && w.seen.cluster.away
}
