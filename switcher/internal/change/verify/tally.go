package verify

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
)

// Tally compares the containers before and after a switch by id. pods are the node's pods now, or nil if the cluster
// can't be queried. The findings name the pods that the kubelet rejected or that are still down.
func Tally(before []state.Container, after []cri.Container, pods []apiserver.Pod) (state.Pods, []finding.Finding) {
	idOf := map[string]string{}
	for _, c := range after {
		idOf[c.Name] = c.ID
	}
	type fate struct{ changed, missing bool }
	fates := map[string]fate{}
	for _, c := range before {
		f := fates[path.Dir(c.Name)]
		fates[path.Dir(c.Name)] = fate{f.changed || idOf[c.Name] != c.ID, f.missing || idOf[c.Name] == ""}
	}
	shown := map[string]apiserver.Pod{}
	for _, p := range pods {
		shown[p.String()] = p
	}
	tally := state.Pods{Restarted: []string{}, Rejected: []string{}, Unjudged: []string{}}
	var found []finding.Finding
	for _, name := range slices.Sorted(maps.Keys(fates)) {
		f, pod := fates[name], shown[name]
		switch {
		case pod.Phase == "Failed" && pod.Reason != "":
			tally.Rejected = append(tally.Rejected, name)
			found = append(found, finding.Workload.Warning("the kubelet rejected the pod "+name+": "+Why(pod)))
		case f.missing:
			// The pod may have finished, or have been deleted.
			tally.Unjudged = append(tally.Unjudged, name)
			if pod.Waiting != "" && !pod.Mirror {
				found = append(found, finding.Workload.Warning("the pod "+name+" is down: "+Why(pod)))
			}
		case f.changed:
			tally.Restarted = append(tally.Restarted, name)
		default:
			tally.Kept++
		}
	}
	return tally, found
}

// Why returns the reason that a pod's status gives for not running.
func Why(p apiserver.Pod) string {
	return cmp.Or(p.Waiting, strings.Trim(p.Reason+": "+p.Message, ": "))
}
