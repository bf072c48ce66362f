package verify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/record/state"
)

// tally reports what became of each pod. It returns nil if the pods were not listed before the switch. hadTime means that
// the pods have had their time, so one that is not Ready counts as harmed.
func (w *workload) tally(seen observation, hadTime bool) (*state.Pods, []finding.Finding) {
	if w.want.Expect.Containers == nil {
		return nil, nil
	}
	if len(w.pods) > 0 && seen.runtimeErr != nil {
		return nil, []finding.Finding{finding.Unverified.Warning("the state of the pods is not known: " + seen.runtimeErr.Error())}
	}
	pods := state.NoPods()
	var found []finding.Finding
	var notes []string
	for _, p := range w.pods {
		f := p.fate
		if p.isHarmed(hadTime) {
			pods.Harmed = append(pods.Harmed, p.harm())
		}
		switch {
		case f.kind == kept:
			pods.Kept++
		case f.kind == restarted, f.kind == excused && w.runsAgain(p):
			pods.Restarted = append(pods.Restarted, p.name)
		case f.kind == rejected:
			pods.Rejected = append(pods.Rejected, p.name)
			found = append(found, finding.Workload.Warning("the kubelet rejected the pod "+p.name+": "+f.reason+": "+log.Short(f.message)))
		case !p.isHarmed(hadTime):
			pods.Unjudged = append(pods.Unjudged, p.name)
		}
		switch {
		case f.kind == down && f.message != "" && !p.static:
			found = append(found, finding.Workload.Warning("the pod "+p.name+" is down: "+log.Short(f.message)))
		case f.kind == evicted && !p.before.Healthy:
			found = append(found, finding.Workload.Warning("the kubelet evicted the pod "+p.name+": "+log.Short(f.message)))
		case f.kind == excused, f.kind == unknown:
			notes = append(notes, p.name+" ("+cmp.Or(f.message, "it was not observed")+")")
		case f.kind == kept && seen.log.MountStillFails(p.uid):
			found = append(found, finding.Workload.Warning("the pod "+p.name+" keeps running, but a volume of it can no longer be mounted: "+log.Short(seen.log.MountError(p.uid))).
				WithHint("fix the cause before the pod next restarts; see: kubectl describe pod"))
		}
	}
	if len(notes) > 0 {
		found = append(found, finding.Workload.Info("these pods don't count for or against the switch: "+finding.Names(notes)))
	}
	if len(w.pods) > 0 && seen.pods == nil && seen.podsErr != nil {
		found = append(found, finding.Unverified.Warning("the pods' statuses can't be read: "+seen.podsErr.Error()))
	}
	return pods, append(found, w.overcommitted(seen)...)
}

// overcommitted warns of pods that were admitted against the previous allocatable, and don't fit the new one. Without a full
// rehearsal nothing has predicted that. It causes no undo, because the undo's restart could be the one that rejects them.
func (w *workload) overcommitted(seen observation) (found []finding.Finding) {
	changes := changed(w.want.Expect.Allocatable, seen.node.Allocatable)
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		var requested float64
		for _, p := range seen.pods {
			if !p.Finished && !p.Terminating {
				requested += p.Requests[name]
			}
		}
		allocatable, err := resource.ParseQuantity(changes[name].To)
		// A device plugin's resource is 0 until the plugin has registered again.
		if err == nil && !strings.Contains(name, "/") && requested > allocatable.AsApproximateFloat64()+1e-6 {
			found = append(found, finding.PodRejected.Warning(fmt.Sprintf("the pods no longer fit the Node's allocatable %s (%s), so the kubelet's next restart will reject some", name, changes[name].To)).
				WithHint("move pods away before any restart of the kubelet, including a rollback"))
		}
	}
	return found
}

// runsAgain reports whether all of a pod's containers run, and one of them is new.
func (w *workload) runsAgain(p *pod) bool {
	return !slices.ContainsFunc(p.containers, func(c *container) bool { return !c.downSince.IsZero() }) &&
		slices.ContainsFunc(p.containers, func(c *container) bool { return len(c.ids) > 1 })
}

// AfterUndo combines what the target did to the pods with how they are after the undo. Either may be nil.
func AfterUndo(target, undo *state.Pods) *state.Pods {
	if undo == nil {
		return target
	}
	var harmed []state.Harmed
	if target != nil {
		harmed = target.Harmed
	}
	pods := *undo
	pods.Harmed = []state.Harmed{}
	for _, h := range slices.Concat(harmed, undo.Harmed) {
		samePod := func(other state.Harmed) bool { return other.Pod == h.Pod }
		h.Recovered = new(!slices.ContainsFunc(undo.Harmed, samePod) && !slices.Contains(undo.Unjudged, h.Pod))
		if !slices.ContainsFunc(pods.Harmed, samePod) {
			pods.Harmed = append(pods.Harmed, h)
		}
	}
	return &pods
}
