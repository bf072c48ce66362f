package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// SnapshotUpdate is the state of a snapshot at the start of a package transaction in it.
type SnapshotUpdate struct {
	before policy.Disk
	chosen bool
}

// BeginUpdateInSnapshot notes what is installed, and what is meant to be selected.
func (g Runner) BeginUpdateInSnapshot() SnapshotUpdate {
	before, meant := g.packaged(), g.intent()
	before.Selected = meant.Selected
	return SnapshotUpdate{before, meant.Chosen}
}

// EndUpdateInSnapshot applies the policy to a transaction in this snapshot.
func (g Runner) EndUpdateInSnapshot(ctx context.Context, u SnapshotUpdate) error {
	return g.reactInSnapshot(ctx, u)
}

// FinalizeSnapshot applies the policy to a snapshot that is being closed, based on how it differs from the running system.
func (g Runner) FinalizeSnapshot(ctx context.Context, live Runner, veto bool) error {
	before, after, meant := live.packaged(), g.packaged(), g.intent()
	u := SnapshotUpdate{before: before}
	if after.Has(meant.Selected) || !after.Has(before.Selected) {
		u.before.Selected, u.chosen = meant.Selected, meant.Chosen
	}
	// A disabled unit is intentional, unless a package was installed or removed without the plugin seeing it.
	u.before.Enabled = before.Enabled && !maps.Equal(g.lastIntent().Overwriters, meant.Overwriters)
	err := g.reactInSnapshot(ctx, u)
	var vetoed error
	n, lookErr := live.look()
	if veto && lookErr == nil && n.Joined && !maps.Equal(before.Kubelets, after.Kubelets) {
		vetoed = g.veto(ctx, g.packaged())
	}
	live.reportVeto(ctx, vetoed)
	return cmp.Or(vetoed, err) // a veto takes precedence; the other error is already in the journal
}

// reactInSnapshot applies the policy. It writes only to the snapshot and restarts nothing: /var belongs to the running
// system, and the boot verifies later. The quick steps come first, in case the rest is interrupted.
func (g Runner) reactInSnapshot(ctx context.Context, u SnapshotUpdate) error {
	if g.Policy == policy.Off {
		return nil
	}
	was := u.before.Selected
	var errs []error
	// Restore the selection even if its kubelet is gone: the boot then checks a replacement before it starts one.
	if selected, _ := g.Observer.Selected(); !was.IsZero() && selected != was {
		errs = append(errs, g.selectedInSnapshot(was, u.chosen, g.write(was)))
	} else {
		errs = append(errs, g.noteIntent(selected, u.chosen))
	}
	r := policy.React(g.Policy, u.before, g.packaged())
	if r.Enable {
		errs = append(errs, units.Enable(g.Observer.Disk(), launch.UnitName))
	}
	if r.Gone {
		errs = append(errs, g.replace(ctx, was, r.Replacements, removed(was), g.selecting(ctx)))
	}
	if r.Follow && (r.Gone || !u.chosen) {
		errs = append(errs, g.followInSnapshot(ctx))
	}
	err := errors.Join(errs...)
	if err != nil {
		g.Reporter.Log(true, "in the new snapshot: "+err.Error())
	}
	return err
}

// followInSnapshot selects the most wanted of the distribution's kubelets that passes the checks.
func (g Runner) followInSnapshot(ctx context.Context) error {
	n, err := g.Observer.Node(g.Store.Peek())
	if err != nil {
		return err
	}
	for _, wanted := range rule.Wanted(n) {
		if !wanted.AtOnce || wanted.Kubelet.Build() == n.Selection() {
			continue
		}
		if outcome, err := g.selecting(ctx)(wanted.Kubelet.Build(), g.Options, finding.Finding{}); err != nil || outcome != state.Refused {
			return err
		}
	}
	return nil
}

// selecting returns an attempt that only checks and selects, instead of making a switch.
func (g Runner) selecting(ctx context.Context) attempt {
	return func(target version.Build, o engine.Options, _ finding.Finding) (state.Outcome, error) {
		build, why, err := g.judge(ctx, goalOf(target, o), o)
		if err != nil {
			return state.Refused, fmt.Errorf("kubelet %s was not checked: %w", target, err)
		}
		if why.ID != "" {
			g.Reporter.Log(true, fmt.Sprintf("the new snapshot does not select kubelet %s: %s", target, why.Summary()))
			return state.Refused, nil
		}
		c := g.Store.Choice()
		c.Selected, c.Wanted = build, version.Build{}
		g.SaveChoice(c)
		return state.Selected, g.selectedInSnapshot(target.Minor, false, g.Select(build))
	}
}

// refusal returns the first error that the checks find with a kubelet, or nothing.
func (g Runner) refusal(ctx context.Context, target version.Minor, o engine.Options) (finding.Finding, error) {
	_, why, err := g.judge(ctx, plan.Goal{Version: target.String(), AsWritten: true}, o)
	return why, err
}

// judge is like refusal, but takes any goal and also returns the build that it resolves to.
func (g Runner) judge(ctx context.Context, goal plan.Goal, o engine.Options) (version.Build, finding.Finding, error) {
	o.Drain, o.Fix = false, false
	_, p, err := g.Plan(ctx, g.Store.Peek(), goal, engine.Rules(o))
	first, _ := finding.FirstError(p.Findings)
	return version.Build{Minor: p.Target, Pin: p.Pin}, first, err
}

// selectedInSnapshot logs a selection and records it as the intent, unless err says that writing it failed.
func (g Runner) selectedInSnapshot(target version.Minor, chosen bool, err error) error {
	if err != nil {
		return err
	}
	g.Reporter.Log(false, fmt.Sprintf("the new snapshot selects kubelet %s", target))
	return g.noteIntent(target, chosen)
}

// UseInSnapshot checks and selects a kubelet for an operator, and later updates keep that choice. Nothing is recorded on
// the running system, because the snapshot may still be discarded.
func (g Runner) UseInSnapshot(ctx context.Context, goal plan.Goal) (engine.Result, error) {
	n, p, err := g.Plan(ctx, g.Store.Peek(), goal, engine.Rules(g.Options))
	if err != nil {
		return engine.Result{}, err
	}
	result := engine.Result{Verdict: p.Verdict, Outcome: state.Unchanged, Evicted: []string{}}
	result.Pods = nil // a result reports what happened to the pods, not a prediction
	if first, refused := finding.FirstError(p.Findings); refused {
		result.Outcome, result.Reason = state.Refused, string(first.ID)+": "+first.Summary()
		return result, nil
	}
	changes := slices.DeleteFunc(p.Record.Changes, func(c state.Change) bool { return edits.Same(c.Before, c.After) })
	for _, c := range changes {
		own, _ := g.Observer.Roots.Resolve(c.Path)
		if live, _ := g.liveRoots().Resolve(c.Path); own == live {
			return engine.Result{}, fmt.Errorf("this would change %s, which a new snapshot shares with the running system; nothing was changed: make this switch after the reboot", c.Path)
		}
	}
	for _, c := range changes {
		if err := g.Observer.Disk().Apply(c); err != nil {
			return engine.Result{}, err
		}
	}
	if p.Changed {
		p.Record.Outcome = state.Selected
		result.Outcome, result.Findings = state.Selected, p.Record.FinalFindings()
	}
	g.SaveChoice(n.Choosing(p.Record.Target()))
	return result, g.noteIntent(p.Target, true)
}
