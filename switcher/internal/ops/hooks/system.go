package hooks

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// SystemUpdate applies the policy if any tool has changed the distribution's single kubelet since the last call, or has
// reset the node. It doesn't wait for a switch, and returns a line for the tool's output.
func (g Runner) SystemUpdate(ctx context.Context) (string, error) {
	if g.Policy == policy.Off || g.Observer.Layout.Watchers() == nil {
		return "", nil
	}
	n, err := g.Observer.Node(g.Store.Peek())
	if err != nil || !n.Control.Pins {
		return "", err
	}
	n.Kubelets.Remember(g.Observer.Roots)
	n, fresh, err := g.settleIfNeeded(ctx, n)
	if err != nil || !g.NoteSystem(n) {
		return "", err
	}
	if !fresh && n.Guarded && n.System.Pin == n.Pin && n.Control.Renewed == nil && n.State.Current == nil && !g.Observer.Roots.Exists(paths.Notice) {
		return "", nil // a start has followed the change, and a worker would only lock an operator out
	}
	now := cmp.Or(n.System.Version, "gone, or can't run")
	if n.System.Silent {
		now = "another kubelet, whose version is not known yet"
	}
	line := fmt.Sprintf("kubelet-switch: %s is now %s. %s. See: kubelet-switch status", n.Layout.Path(n.Selected), now, g.outlook(ctx, n, fresh))
	if fresh {
		return line, nil
	}
	t := policy.Transaction{Policy: g.Policy, Before: g.packaged(), LastSwitch: lastSwitch(g.Store.Peek())}
	t.Before.Kubelets = nil
	return line, g.HandOver(ctx, t)
}

// settleIfNeeded is settle for a caller that does not hold the lock. It also has the unit's next start checked, in case the
// path unit has missed a change.
func (g Runner) settleIfNeeded(ctx context.Context, n facts.Node) (_ facts.Node, fresh bool, err error) {
	unverified := n.State.Verified.Minor.IsZero() && n.Runs(n.Selected)
	if !g.needsDecision(n) && !unverified {
		return n, false, nil
	}
	_ = g.Observer.Disk().Remove(paths.Checked) // the timer tries again
	unlock, _ := g.lockUnlessSwitching(ctx, engine.NewJob(g.Options, plan.Goal{}, state.Chore))
	if unlock == nil { // the unit's next start settles it
		return n, false, nil
	}
	defer unlock()
	n, fresh, err = g.settle(ctx)
	if err == nil && unverified && n.State.Current == nil { // the node has joined since, and needs a rollback target
		g.Observer.Probe(ctx, &n, n.Selected)
		g.NoteVerified(n.State, n)
	}
	return n, fresh, err
}

// outlook says what becomes of the distribution's kubelet.
func (g Runner) outlook(ctx context.Context, n facts.Node, fresh bool) string {
	stays := "kubelet " + n.Selection().String()
	switch {
	case fresh:
		return "The node has not joined a cluster, and will start " + stays
	case n.State.Current != nil && n.State.Current.AtStart:
		return "It has passed the checks and was started; if it is not healthy, the switch is undone"
	case g.Policy == policy.Follow:
		return "The node follows if the checks pass"
	case n.Guarded && n.System.Pin == n.Pin:
		return "That is the selected kubelet"
	case !n.Guarded || !n.Offered():
		return "The node stays on " + stays
	}
	rules := engine.Rules(g.Options)
	rules.Rehearsal, rules.Drain = plan.ConfigRehearsal, false
	if _, _, why := g.planStart(ctx, n.State, startGoals(n)[0], rules); why.ID != "" {
		return "As the node is now, a restart of the kubelet stays on " + stays + ", because " + why.Summary()
	}
	return "The next restart of the kubelet runs it, after the full checks, and is undone if it fails"
}

// distributed returns the minor versions that the distribution has installed.
func distributed(n facts.Node) []version.Minor {
	return slices.DeleteFunc(slices.Clone(n.Kubelets), func(k binaries.Kubelet) bool { return k.Source == binaries.FromStore }).Minors()
}
