package guard

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/policy"
)

// SystemUpdate applies the policy if the distribution has changed its one kubelet since the last look, by
// whatever tool. It doesn't wait for that, and returns a line for the tool's output.
func (g Guard) SystemUpdate(ctx context.Context) (string, error) {
	if g.Policy == policy.Off || g.Observer.Layout.Watchers() == nil {
		return "", nil
	}
	n, err := g.look()
	if err != nil || !n.Control.Pins {
		return "", err
	}
	n.Kubelets.Remember(g.Observer.Roots)
	if !g.NoteSystem(n) {
		return "", nil
	}
	t := policy.Transaction{Policy: g.Policy, Before: g.packaged(), LastSwitch: lastSwitch(g.Store.Peek())}
	t.Before.Kubelets = nil
	next := "The node stays on kubelet " + n.Selection().String()
	if g.Policy == policy.Follow {
		next = "The node follows if the checks pass"
	}
	now := cmp.Or(n.System.Version, "gone, or can't run")
	return fmt.Sprintf("kubelet-switch: %s is now %s. %s. See: kubelet-switch status", n.Layout.Path(n.Selected), now, next), g.HandOver(ctx, t)
}

// distributed returns the minors that the distribution has brought.
func distributed(n observe.Node) []kubever.Minor {
	return slices.DeleteFunc(slices.Clone(n.Kubelets), func(k inventory.Kubelet) bool { return k.Source == inventory.Store }).Minors()
}

// withStored adds the store's kubelets to those that may replace one. Another build of the same minor comes
// first. But if that minor was removed on purpose, the copy that we kept of it is only the last resort.
func withStored(n observe.Node, gone kubever.Minor, candidates []kubever.Minor) []kubever.Minor {
	for _, m := range policy.Nearest(gone, n.Kubelets.Minors()) {
		if !slices.Contains(candidates, m) {
			candidates = append(candidates, m)
		}
	}
	k, ok := n.Kubelets.Pick(gone.String())
	switch {
	case !ok || k.Pin == "" || slices.Contains(candidates, gone):
		return candidates
	case k.Kept && !slices.Contains(distributed(n), gone):
		return append(candidates, gone)
	}
	return slices.Insert(candidates, 0, gone)
}
