package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/phases"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// serverPatience is how long a boot waits for a remote API server before it starts the verified kubelet.
const serverPatience = 15 * time.Second

// switchTo checks a generation, and switches to it or rejects it. At a start of the unit, the switch is left pending for systemd
// and the reconciler. The caller holds the lock.
func (g Runner) switchTo(ctx context.Context, n facts.Node, s rule.Situation, wanted rule.Generation, trigger string) error {
	j := g.job(n, wanted.Goal, trigger)
	j.Generation = wanted.ID
	if wanted.Selected {
		j.Choice.Wanted = wanted.Kubelet.Build()
	}
	if s.AtStart && wanted.Kubelet.Build() == n.Selection() && !wanted.Arguments { // in case the checks never end
		if err := g.stay(n); err != nil {
			return err
		}
	}
	if !s.AtStart {
		g.KeepRollbackTarget(ctx, n.State) // the checks warn of a switch that can't be undone
	}
	rules := engine.Rules(g.Options)
	rules.Acts, rules.Scripts = true, wanted.AtOnce && !s.AtStart
	g.Observer.Passed = g.memory().Passed == wanted.ID && wanted.Rejection == nil
	observed, p, why, err := g.check(ctx, n, wanted, rules, s.AtStart, s.AtStart || s.Asked && !wanted.AtOnce)
	switch {
	case s.AtStart && ctx.Err() != nil:
		g.Reporter.Log(false, fmt.Sprintf("the checks of kubelet %s need more than %s, so they go on beside the verified kubelet", wanted.Kubelet.Build(), gateLimit))
		return nil //nolint:nilerr // the reconciler goes on with the checks
	case err != nil || observed.Idle():
		return err
	case why.ID != finding.APIUnreachable:
		g.answer()
	}
	if why.ID == "" {
		_, err = g.Execute(context.WithoutCancel(ctx), j, observed, p)
		if err == nil || errors.Is(err, phases.ErrStartPending) || observed.State.Last == p.Record { // the last has its own record
			return nil
		}
		why = finding.Start.Error("the switch could not begin: " + err.Error()).Publicly("the switch could not begin")
	}
	g.reject(j, observed, wanted, why)
	return nil
}

// checkAhead checks a generation while the verified kubelet runs, and remembers the result for the next start.
func (g Runner) checkAhead(ctx context.Context, n facts.Node, s rule.Situation, a rule.Action) error {
	var observed facts.Node
	var p plan.Plan
	var why finding.Finding
	var err error
	overtaken := g.unlessLocked(ctx, func(ctx context.Context) {
		observed, p, why, err = g.check(ctx, n, a.Generation, engine.Rules(g.Options), false, true)
	})
	if overtaken != nil || err != nil {
		return cmp.Or(overtaken, err)
	}
	return g.locked(ctx, state.CleanUp, s, a, func(now facts.Node) error {
		if observed.State = now.State; why.ID != "" {
			g.reject(g.job(now, a.Goal, state.UpdateTrigger), observed, a.Generation, why)
			return nil
		}
		if len(p.Record.Fixes) == 0 { // the gate must find the fixes again
			g.remember(func(m *memory) { m.Passed = a.ID })
		}
		_ = g.StoreSystem(now, p.Pin) // this only saves the gate's time
		if a.Rejection == nil {
			return nil
		}
		now.State.Forgive(a.ID)
		return g.Store.Save(now.State)
	})
}

// check returns the plan of a generation, or the fault that holds it back. forStart means that the unit is restarted anyway,
// whichever kubelet that starts. A fault that the verified kubelet shares is then no reason to stay on it, and nor is an API server
// whose answer would make no difference.
func (g Runner) check(ctx context.Context, n facts.Node, wanted rule.Generation, rules plan.Rules, atStart, forStart bool) (facts.Node, plan.Plan, finding.Finding, error) {
	defer func() { g.Servers, g.Observer.Passed = nil, false }()
	rules.AtStart, rules.Excused = atStart, []finding.Finding{{ID: finding.FailedBefore}} // the rule has decided on that
	if forStart {
		rules = g.startRules(ctx, n, wanted, rules)
	}
	for {
		observed, p, err := g.Plan(ctx, n.State, wanted.Goal, rules)
		first, _ := finding.FirstError(p.Findings)
		if err != nil || p.OK || !forStart || slices.Contains(rules.Excused, first) {
			return observed, p, first, err
		}
		g.Observer.Passed = false
		likewise := rules
		if p.Rehearsal != plan.FullRehearsal && !plan.HasError(p, finding.Rehearsal) { // only as far as the target was rehearsed
			likewise.Rehearsal = plan.ConfigRehearsal
		}
		var previous plan.Plan
		if first.ID.Ignorable() && first.ID != finding.APIUnreachable {
			_, previous, _ = g.Plan(ctx, n.State, plan.Goal{Exact: observed.RollbackTarget(), Restart: true, KeepArguments: true}, likewise) // without a plan, it shares nothing
		}
		if why, own := plan.OwnFault(observed, p, previous); own {
			return observed, p, why, ctx.Err()
		}
		// The checks are repeated, since a shared fault may have hidden others.
		rules.Excused = append(rules.Excused, slices.DeleteFunc(p.Findings, func(f finding.Finding) bool { return f.Severity != finding.Error })...)
	}
}

// startRules returns the rules for a start of the unit. A boot waits briefly for a remote API server, but never for one that
// this very kubelet has to start: the version of that one is in its manifest.
func (g Runner) startRules(ctx context.Context, n facts.Node, wanted rule.Generation, rules plan.Rules) plan.Rules {
	rules.Drain, rules.OwnServer, n.AtStart = false, true, rules.AtStart
	needsServer := wanted.Kubelet.Minor != n.Selected && !wanted.Selected
	for deadline := time.Now().Add(serverPatience); ; time.Sleep(time.Second) {
		g.Observer.Ask(ctx, &n, facts.Questions{})
		if n.Cluster.Unreachable == "" {
			return rules
		}
		if n.Cluster.Manifest != nil || !needsServer || !n.Booting() || ctx.Err() != nil || time.Now().After(deadline) {
			break
		}
		g.Progress("waiting for the API server")
	}
	// A full rehearsal would only wait for the API server too.
	rules.Rehearsal, rules.Excused = plan.ConfigRehearsal, append(rules.Excused, finding.Finding{ID: finding.Unverified})
	if n.Cluster.Manifest != nil {
		g.Servers = []version.Server{*n.Cluster.Manifest}
	} else if !needsServer {
		rules.Excused = append(rules.Excused, finding.Finding{ID: finding.APIUnreachable})
	}
	return rules
}

// stay selects the verified kubelet in place of the selected one, which is still wanted.
func (g Runner) stay(n facts.Node) error {
	back, _ := rule.Fallback(n)
	c := n.Choice()
	c.Selected, c.Wanted = back, n.Selection()
	g.SaveChoice(c)
	return g.Select(back)
}

// reject records why a generation does not start. The caller holds the lock.
func (g Runner) reject(j engine.Job, n facts.Node, wanted rule.Generation, why finding.Finding) {
	entry := state.Entry{Time: n.Now.UTC().Truncate(time.Second), From: n.Current(), FromPin: n.CurrentBuild().Pin, To: wanted.Kubelet.Minor, Pin: wanted.Kubelet.Pin, Ignored: []finding.ID{}}
	g.Refuse(j, &state.Record{Entry: entry}, g.recordRejection(n, wanted, why))
}

// recordRejection returns the cause with its credentials hidden.
func (g Runner) recordRejection(n facts.Node, wanted rule.Generation, why finding.Finding) finding.Finding {
	why = finding.Hide([]finding.Finding{why}, g.Observer.Hide)[0]
	n.State.Reject(state.Rejection{
		Generation: wanted.ID, Kubelet: wanted.Kubelet.Version, Time: n.Now.UTC().Truncate(time.Second), Cause: why, Public: why.Public(),
		Servers: rule.Servers(n), Boot: g.Observer.Host.BootID(),
	})
	if err := g.Store.Save(n.State); err != nil {
		g.Reporter.Log(true, "status will not report the refusal: "+err.Error())
	}
	return why
}
