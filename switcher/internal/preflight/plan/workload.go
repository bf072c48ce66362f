package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

// pods returns the first few names, and the count, of the running pods that match.
func pods(n facts.Node, match func(apiserver.Pod) bool) (names string, count int) {
	var all []string
	for _, p := range n.Cluster.Pods {
		if !p.Finished && match(p) {
			all = append(all, p.String())
		}
	}
	return finding.Names(all), len(all)
}

// Workload warns of pods that would stay on the node during a change of minor.
func Workload(n facts.Node, target version.Minor, drainAsked bool) []finding.Finding {
	names, count := pods(n, apiserver.Pod.Evictable)
	if count == 0 || target == n.Current() {
		return nil
	}
	hint := "add --drain, or run kubectl drain first"
	if drainAsked {
		hint = "there is no restart, and so no drain; run kubectl drain before the kubelet starts"
	}
	return []finding.Finding{finding.Workload.Warning(fmt.Sprintf("pods running here: %d (%s); Kubernetes asks for a drain before a change of minor", count, names)).Plain().WithHint(hint)}
}

// Drain refuses a drain that would lose a pod or its data, and warns of one that a budget would block.
func Drain(n facts.Node) []finding.Finding {
	if why := cmp.Or(n.Cluster.Unreachable, n.Cluster.PodsUnknown); why != "" || n.Cluster.Node == nil {
		return []finding.Finding{finding.Drain.Error("the node can't be drained: " + cmp.Or(why, n.Cluster.NodeUnknown, "the node has no cluster")).WithHint("leave out --drain")}
	}
	var found []finding.Finding
	if names, count := pods(n, func(p apiserver.Pod) bool { return p.Evictable() && p.Controller == "" }); count > 0 {
		found = append(found, finding.UnmanagedPod.Error("no controller would recreate these pods after the drain: "+names).Plain().WithHint("to accept the loss, add --ignore unmanaged-pod"))
	}
	if names, count := pods(n, func(p apiserver.Pod) bool { return p.LocalData }); count > 0 {
		found = append(found, finding.LocalData.Error("the drain would delete the emptyDir data of these pods: "+names).Plain().WithHint("to accept the loss, add --ignore local-data; or give such a pod the annotation cluster-autoscaler.kubernetes.io/safe-to-evict=true"))
	}
	blocked := map[string][]string{}
	for _, p := range n.Cluster.Pods {
		if p.Budget != "" {
			blocked[p.Budget] = append(blocked[p.Budget], p.String())
		}
	}
	for _, budget := range slices.Sorted(maps.Keys(blocked)) {
		found = append(found, finding.BlockedByBudget(budget, blocked[budget]))
	}
	return found
}

// addUndisturbed refuses a switch that is not shown to leave each pod alone. Static pods are left out, since no drain moves them.
func (d *draft) addUndisturbed() {
	const hint = "leave out --no-drain"
	names, count := pods(d.node, func(p apiserver.Pod) bool {
		return !p.Mirror && !p.Spared && (d.Pods == nil || slices.Contains(d.Pods.Restarted, p.String()) || slices.Contains(d.Pods.Unjudged, p.String()))
	})
	if count > 0 {
		d.addHarm(finding.Workload.Error("no drain is allowed, and the rehearsal does not show that these pods keep running: " + names).Plain().WithHint(hint))
	}
}

// Labels warns of pods that depend on a deprecated or dropped node label. dropped are the labels that a fix removes.
func Labels(n facts.Node, dropped []string) []finding.Finding {
	var found []finding.Finding
	check := func(label, why, hint string) {
		if names, count := pods(n, func(p apiserver.Pod) bool { return slices.Contains(p.NodeLabels, label) }); count > 0 {
			found = append(found, finding.Label.Warning(fmt.Sprintf("these pods choose their node by %s, which %s: %s", label, why, names)).WithHint(hint))
		}
	}
	for _, name := range []string{"kubernetes.io/os", "kubernetes.io/arch"} {
		check("beta."+name, "is deprecated", "have them use "+name)
	}
	for _, label := range dropped {
		check(label, "--fix drops from --node-labels", "the Node keeps the label until it registers again; set it then with kubectl label")
	}
	return found
}
