package rule

import (
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Generation is everything that a kubelet starts from: its binary, its arguments and its configuration.
type Generation struct {
	ID      string
	Kubelet binaries.Kubelet
	Goal    plan.Goal
	// Selected means that the selection names it, or did so until it was held back.
	Selected bool
	// AtOnce means that the policy follow does not wait for the next start.
	AtOnce bool
	// Arguments means that only the unit's own arguments are new.
	Arguments bool
	Rejection *state.Rejection
}

func generation(n facts.Node, k binaries.Kubelet) Generation {
	g := Generation{ID: plan.Fingerprint(n, k.Build(), n.Launch), Kubelet: k, Goal: plan.Goal{Exact: k.Build(), System: k.Source == binaries.FromSystem}}
	if n.Control.Renewed != nil {
		g.ID = n.Launch.Digest([]string{g.ID, string(n.Control.Renewed)})
	}
	g.Rejection = n.State.Rejection(g.ID)
	if old := n.State.Rejection(""); g.Rejection == nil && old != nil && (old.Kubelet == k.Version || old.Kubelet == "" && k.Build() == n.Selection()) {
		g.Rejection = old
	}
	return g
}

// Wanted returns the generations that should replace the verified one, the most wanted first.
func Wanted(n facts.Node) (all []Generation) {
	if n.Policy == policy.Off || !n.Joined || n.Selected.IsZero() || n.Control.Own {
		return nil
	}
	follows, verified := n.Policy == policy.Follow, n.State.Verified
	if follows {
		for _, k := range n.Newer() {
			g := generation(n, k)
			g.AtOnce = true
			all = append(all, g)
		}
	}
	selected, installed := n.Kubelets.Get(n.Selection())
	heldBack, isHeldBack := n.Kubelets.Get(n.Choice().Wanted)
	update, isUpdate := n.Update()
	add := func(k binaries.Kubelet, wasSelected bool) {
		g := generation(n, k)
		g.Selected, g.AtOnce = wasSelected, follows && k.Source != binaries.FromStore && (k.Minor == verified.Minor || !wasSelected)
		all = append(all, g)
	}
	switch {
	case installed && !verified.Minor.IsZero() && !n.IsVerified(n.Selection()) && !isAccepted(n, selected):
		add(selected, true)
	case isHeldBack && n.Kubelets.PinOf(heldBack) != n.Kubelets.PinOf(selected):
		add(heldBack, true)
	case isUpdate && (n.Policy != policy.Notify || update.Source == binaries.FromPackage):
		add(update, false)
	}
	if installed && n.Control.Renewed != nil && !slices.ContainsFunc(all, func(g Generation) bool { return g.Kubelet.Build() == n.Selection() }) {
		g := generation(n, selected)
		g.Arguments = true
		all = append(all, g)
	}
	return all
}

// isAccepted reports whether a switch has checked the selected kubelet, and left its start for later.
func isAccepted(n facts.Node, k binaries.Kubelet) bool {
	last := n.State.Last
	return last != nil && last.Outcome == state.Selected && last.Target() == k.Build() && last.Version == k.Version
}

// HeldBack returns the most wanted generation that was rejected. One of several packages that is merely too new does not count,
// since follow wants only what the version skew allows.
func HeldBack(n facts.Node) (Generation, bool) {
	for _, g := range Wanted(n) {
		isAhead := g.AtOnce && g.Kubelet.Source == binaries.FromPackage && g.Kubelet.Minor != n.Selected
		if g.Rejection != nil && (!isAhead || g.Rejection.Cause.ID != finding.Skew) {
			return g, true
		}
	}
	return Generation{}, false
}

// Fallback returns the verified kubelet, if it can start in place of the selected one.
func Fallback(n facts.Node) (version.Build, bool) {
	back := n.VerifiedBuild()
	return back, back != n.Selection() && n.Kubelets.Has(back) && (back.Pin == "" || n.Control.Pins)
}

// Unusable says why the selected kubelet can't be started at all, or returns the zero Finding.
func Unusable(n facts.Node) finding.Finding {
	if n.Selected.IsZero() {
		return n.Unselected
	}
	selected, _ := n.Kubelets.Find(n.Selected)
	if n.Kubelets.Usable(n.Selected) || selected.NoAnswer { // slow is not broken
		return finding.Finding{}
	}
	name := "kubelet " + n.Selected.String()
	if selected.Problem == "" {
		return finding.NotInstalled.Error(name + " is not installed").Plain()
	}
	return finding.Binary.Error(name + " " + selected.Problem).Publicly(name + " can't be run")
}

// Servers names the versions of the API servers that have answered.
func Servers(n facts.Node) string {
	var versions []string
	for _, s := range n.Cluster.Servers {
		versions = append(versions, s.String())
	}
	slices.Sort(versions)
	return fmt.Sprint(slices.Compact(versions), len(n.Cluster.Unasked))
}
