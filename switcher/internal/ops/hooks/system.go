package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
)

// SystemUpdate wakes the reconciler if any tool has changed the distribution's single kubelet since the last call, and returns a
// line for the tool's output.
func (g Runner) SystemUpdate(ctx context.Context) (string, error) {
	if g.Policy == policy.Off || g.Observer.Layout.Hooks() != nil {
		return "", nil
	}
	s := rule.Situation{Done: map[rule.Key]bool{}}
	n, next, err := g.decide(ctx, &s)
	if err == nil && next.Kind == rule.Reset { // kubeadm may ask the kubelet for its version next
		if err = g.take(ctx, n, s, next); err == nil || errors.Is(err, errOvertaken) {
			n, _, err = g.decide(ctx, &s)
		}
	}
	if err != nil || !n.Control.Pins || !g.NoteSystem(n) {
		return "", err
	}
	defer g.Wake()
	if !s.Fresh && n.System.Pin == n.Pin && n.Control.Renewed == nil && n.State.Current == nil && !g.Reporter.HasNotice() {
		return "", nil // a start has followed the change
	}
	now := cmp.Or(n.System.Version, "gone, or can't run")
	if n.System.NoAnswer {
		now = "another kubelet, whose version is not known yet"
	}
	return fmt.Sprintf("kubelet-switch: %s is now %s. %s. See: kubelet-switch status", n.Layout.Path(n.Selected), now, g.outlook(ctx, n, s.Fresh)), nil
}

// outlook says what becomes of the distribution's kubelet.
func (g Runner) outlook(ctx context.Context, n facts.Node, fresh bool) string {
	stays, wanted := "kubelet "+n.Selection().String(), rule.Wanted(n)
	switch {
	case fresh:
		return "The node has not joined a cluster, and will start " + stays
	case n.State.Current != nil && n.State.Current.AtStart:
		return "It has passed the checks and was started; if it is not healthy, the switch is undone"
	case n.System.Pin == n.Pin:
		return "That is the selected kubelet"
	case wanted == nil || wanted[0].Arguments:
		return "The node stays on " + stays
	case wanted[0].AtOnce:
		return "The node follows if the checks pass"
	}
	rules := engine.Rules(g.Options)
	rules.Rehearsal = plan.ConfigRehearsal
	if _, _, why, _ := g.check(ctx, n, wanted[0], rules, false, true); why.ID != "" { // the reconciler repeats checks that did not finish
		return "As the node is now, a restart of the kubelet stays on " + stays + ", because " + why.Summary()
	}
	return "The next restart of the kubelet runs it, after the full checks, and is undone if it fails"
}
