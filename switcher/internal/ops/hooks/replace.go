package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// replaceSelected finds a kubelet in place of a selected one that is gone. The caller holds the lock.
func (g Runner) replaceSelected(ctx context.Context, n facts.Node, s rule.Situation, node rule.Generation, trigger string) error {
	if restored, err := g.RestoreCopy(ctx, n); restored || err != nil {
		return err
	}
	_ = g.KeepRollbackTarget(ctx, n.State) // CleanUp reports a copy that can't be made
	why := rule.Unusable(n)
	if why.ID == finding.NotInstalled && !s.Booted && n.Pin == "" && n.IsKnownSelection() {
		why = removed(n.Selected)
	}
	err := g.fallBack(ctx, n, why, trigger)
	if errors.Is(err, ErrNoKubelet) {
		g.Observer.Ask(ctx, &n, facts.Questions{})
		g.recordRejection(n, node, why)
	}
	return err
}

func removed(m version.Minor) finding.Finding {
	return finding.NotInstalled.Error(fmt.Sprintf("an update removed kubelet %s", m)).Plain()
}

// fallBack switches to the kubelet that is nearest to the verified one. why says what is wrong with the selected kubelet.
func (g Runner) fallBack(ctx context.Context, n facts.Node, why finding.Finding, trigger string) error {
	anchor := cmp.Or(n.Running(), n.State.Verified.Minor, n.Selected)
	if anchor.IsZero() {
		return fmt.Errorf("%w: %s", ErrNoKubelet, why.Summary())
	}
	candidates := policy.Nearest(anchor, n.Kubelets.Minors())
	if other, ok := n.Kubelets.Pick(anchor.String()); ok && other.Problem == "" && other.Build() != n.Selection() {
		candidates = slices.Insert(candidates, 0, anchor)
	}
	return g.replace(ctx, anchor, candidates, why, g.switching(ctx, n, trigger))
}

// replace selects a kubelet in place of one that can't be started. The node stays on the kubelet that it was running
// if that, or a copy of it, can be started. Only otherwise does it move, to the first candidate that passes.
func (g Runner) replace(ctx context.Context, gone version.Minor, candidates []version.Minor, cause finding.Finding, try attempt) error {
	n, err := g.Observer.Node(g.Store.Peek())
	if err != nil {
		return err
	}
	if same, ok := stillStartable(n, gone); ok {
		if done, err := succeeded(try(same, g.unchecked(n.RunsBuild(same)), cause)); done || err != nil {
			return err
		}
	}
	g.Observer.Ask(ctx, &n, facts.Questions{Versions: []version.Minor{gone}})
	o := g.Options
	o.Drain, o.Soak = false, 0
	blind := n.Cluster.Unreachable != "" || len(n.Cluster.Unasked) > 0
	if blind {
		o.Ignore = []string{string(finding.APIUnreachable)}
	}
	for _, c := range g.rank(ctx, n, gone, withStored(n, gone, candidates), o, blind) {
		o := o
		if c.harm.Lost > 0 && !n.Down() {
			// Leave the running kubelet running, since it keeps the pods alive. Only select an
			// installed one for the next start.
			o.NoRestart, o.Ignore = true, slices.Concat(o.Ignore, harmToPods)
		}
		outcome, err := try(version.Build{Minor: c.minor}, o, cause)
		if last := g.Store.Peek().Last; err == nil && outcome == state.Failed && last != nil && last.Fault == state.OutsideFault { // the candidate was not to blame
			outcome, err = try(version.Build{Minor: c.minor}, o, cause)
		}
		if done, err := succeeded(outcome, err); done || err != nil {
			return err
		}
	}
	when := map[bool]string{false: " after the next restart"}[n.Down()]
	return fmt.Errorf("%w%s: %s, and none of the others (%s) passes the checks; see: kubelet-switch history", ErrNoKubelet, when, cause.Summary(), version.Join(candidates))
}

func succeeded(outcome state.Outcome, err error) (bool, error) {
	return err == nil && (outcome == state.Switched || outcome == state.Selected || outcome == state.Unchanged), err
}

// unchecked returns the options for selecting the kubelet that the node has been running, which no check may block.
func (g Runner) unchecked(runs bool) engine.Options {
	o := g.Options
	o.Force, o.Drain, o.Fix, o.Soak, o.NoRestart = true, false, false, 0, runs
	o.Rehearsal = string(plan.ConfigRehearsal)
	return o
}

// stillStartable returns the running kubelet or, if none runs, the stored copy of the last verified one. The bool reports
// whether the loader can start it.
func stillStartable(n facts.Node, gone version.Minor) (version.Build, bool) {
	same := n.RollbackTarget()
	if n.RunsBuild(same) && !same.IsZero() {
		return same, same.Pin == "" || n.Control.Pins
	}
	return same, n.Running().IsZero() && n.Control.Pins && same.Minor == gone && same.Pin != ""
}

// withStored adds the store's kubelets to the candidates. Another build of the same minor comes first.
func withStored(n facts.Node, gone version.Minor, candidates []version.Minor) []version.Minor {
	for _, m := range policy.Nearest(gone, n.Kubelets.Minors()) {
		if !slices.Contains(candidates, m) {
			candidates = append(candidates, m)
		}
	}
	if k, ok := n.Kubelets.Pick(gone.String()); ok && k.Pin != "" && n.Control.Pins && !slices.Contains(candidates, gone) {
		return slices.Insert(candidates, 0, gone)
	}
	return candidates
}

// harmToPods are the ids of the errors that harm pods, but don't stop a kubelet from running.
var harmToPods = []string{string(finding.PodRejected), string(finding.PodRestart), string(finding.NewPod), string(finding.Eviction)}

type candidate struct {
	minor version.Minor
	harm  plan.Harm
}

// rank rehearses the candidates until one harms no pod, and puts the least harmful first. If the API servers' versions
// are unknown, older kubelets come before all others, because they can't be too new.
func (g Runner) rank(ctx context.Context, n facts.Node, gone version.Minor, minors []version.Minor, o engine.Options, blind bool) []candidate {
	risk := func(m version.Minor) int {
		if blind && gone.Before(m) {
			return 1
		}
		return 0
	}
	minors = slices.SortedStableFunc(slices.Values(minors), func(a, b version.Minor) int { return risk(a) - risk(b) })
	o.Ignore = slices.Concat(o.Ignore, harmToPods)
	var passed, others []candidate
	for _, m := range minors {
		// A single candidate needs no rehearsal here, unless its harm decides whether to leave a running kubelet alone.
		isDecided := len(minors) == 1 && n.Down() || slices.ContainsFunc(passed, func(c candidate) bool { return c.harm == plan.Harm{} })
		if !isDecided {
			if _, p, err := g.Plan(ctx, n.State, plan.Goal{Version: m.String()}, engine.Rules(o)); err == nil && p.OK {
				passed = append(passed, candidate{m, p.Harm})
				continue
			}
		}
		others = append(others, candidate{minor: m})
	}
	slices.SortStableFunc(passed, func(a, b candidate) int {
		return cmp.Or(risk(a.minor)-risk(b.minor), a.harm.Lost-b.harm.Lost, a.harm.Restarted-b.harm.Restarted)
	})
	return append(passed, others...)
}
