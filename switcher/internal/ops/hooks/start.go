package hooks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/phases"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// startPatience is how long a start of the kubelet waits for the lock, and for a remote API server after a boot.
const startPatience = 30 * time.Second

// BeforeStart decides what the unit's queued start runs, on a node with one kubelet: the distribution's new kubelet and
// the unit's new arguments if they pass the checks, and otherwise the previous ones. It never waits for that start, which
// waits for this process. A worker verifies it.
func (g Runner) BeforeStart(ctx context.Context) error {
	// The mark comes before the look, so that a change in between removes it again.
	disk := g.Observer.Disk()
	_ = disk.Write(paths.Checked, nil, 0o644) // without it, the next start looks again
	n, err := g.Observer.Node(g.Store.Peek())
	if err == nil && !g.needsDecision(n) {
		return nil
	}
	if err := errors.Join(err, disk.Remove(paths.Checked)); err != nil {
		return err
	}
	j := engine.NewJob(g.Options, plan.Goal{}, state.StartTrigger)
	unlock, err := g.lockUnlessSwitching(ctx, j)
	if unlock == nil {
		return err
	}
	defer unlock()
	n, fresh, err := g.settle(ctx)
	if fresh && n.Joined {
		g.RetryLater() // the Node may have annotations from before the reset
	}
	if err != nil || fresh || n.State.Current != nil || !n.Joined || startGoals(n) == nil {
		return err
	}
	// The worker comes first, and waits for the lock: no kubelet may start that nothing would verify.
	j.AfterStart = true
	if err := g.Submit(j); err != nil {
		g.holdBack(j, n, startGoals(n)[0], finding.Unverified.Error("its start could not be verified: "+err.Error()))
		g.postNotice(ctx)
		return nil
	}
	return g.decideStart(ctx, n)
}

// needsDecision reports whether anything has changed that the unit's next start must look at.
func (g Runner) needsDecision(n facts.Node) bool {
	if g.Policy == policy.Off || n.Control.DropIn == "" {
		return false
	}
	fresh, _ := g.Observer.Fresh(n)
	return fresh || startGoals(n) != nil || n.Decided() != n.State.Distribution
}

// lockUnlessSwitching returns no unlock if a switch is under way, since that may be waiting for this very start.
func (g Runner) lockUnlessSwitching(ctx context.Context, j engine.Job) (unlock func(), err error) {
	for deadline := time.Now().Add(startPatience); ; {
		unlock, err = g.Lock(ctx, j, false) // pauses if the lock is held
		if _, locked := errors.AsType[*state.LockedError](err); !locked || time.Now().After(deadline) {
			return unlock, err
		}
		if g.Store.Peek().Current != nil {
			return nil, nil
		}
	}
}

// startGoals returns what the next start should run, in order of preference. If none passes, it runs what it ran before.
func startGoals(n facts.Node) (goals []plan.Goal) {
	if n.Guarded && n.Offered() {
		goals = append(goals, plan.Goal{System: true, Restart: true})
	}
	if n.Control.Renewed != nil {
		goals = append(goals, plan.Goal{Restart: true})
	}
	return goals
}

func (g Runner) decideStart(ctx context.Context, n facts.Node) error {
	limited, cancel := context.WithTimeout(ctx, g.timeout())
	defer cancel()
	rules := g.startRules(limited, n)
	for i, goal := range startGoals(n) {
		j := engine.NewJob(g.Options, goal, state.StartTrigger)
		observed, p, why := g.planStart(limited, n.State, goal, rules)
		if why.ID == "" {
			_, err := g.Carry(ctx, j, observed, p)
			if errors.Is(err, phases.ErrStartPending) {
				return nil
			}
			why = finding.Start.Error(fmt.Sprint("the switch could not begin: ", err)).Publicly("the switch could not begin")
		}
		if i == 0 {
			g.holdBack(j, n, goal, why)
		}
	}
	return nil
}

// startRules returns the rules for a start of the unit. It waits briefly for a remote API server, but never for one that
// this very kubelet has to start: the version of that one is in its manifest.
func (g Runner) startRules(ctx context.Context, n facts.Node) plan.Rules {
	rules := engine.Rules(g.Options)
	rules.AtStart, rules.Acts, rules.Drain = true, true, false
	sameMinor := !n.Offered() || n.System.Minor == n.Selected
	for deadline := time.Now().Add(startPatience); ; time.Sleep(time.Second) {
		g.Observer.Ask(ctx, &n, facts.Questions{})
		if n.Cluster.Unreachable == "" {
			return rules
		}
		if n.Cluster.Manifest != nil || sameMinor || ctx.Err() != nil || time.Now().After(deadline) {
			break
		}
		g.Progress("waiting for the API server")
	}
	// A full rehearsal would only wait for the API server too.
	rules.Rehearsal, rules.Waived = plan.ConfigRehearsal, []finding.ID{finding.Unverified}
	if n.Cluster.Manifest != nil {
		g.Servers = []version.Server{*n.Cluster.Manifest}
	} else if sameMinor {
		rules.Waived = append(rules.Waived, finding.APIUnreachable)
	}
	return rules
}

// planStart returns the plan of a goal, or the fault that holds it back. A fault that the previous kubelet shares is waived,
// and the checks are repeated, since it may have hidden others.
func (g Runner) planStart(ctx context.Context, st *state.State, goal plan.Goal, rules plan.Rules) (facts.Node, plan.Plan, finding.Finding) {
	for {
		n, p, err := g.Plan(ctx, st, goal, rules)
		if err != nil {
			return n, p, finding.Unverified.Error("the checks did not finish: " + err.Error()).Publicly("the checks did not finish").
				WithHint("if the node is slow, raise KUBELET_SWITCH_TIMEOUT in " + paths.Settings)
		}
		if p.OK {
			return n, p, finding.Finding{}
		}
		// The previous kubelet is rehearsed only as far as the target was.
		likewise := rules
		if p.Rehearsal != plan.FullRehearsal && !plan.HasError(p, finding.Rehearsal) {
			likewise.Rehearsal = plan.ConfigRehearsal
		}
		_, previous, _ := g.Plan(ctx, st, plan.Goal{Restart: true, KeepArguments: true}, likewise) // without a plan, it shares nothing
		if why, own := plan.OwnFault(n, p, previous); own {
			return n, p, why
		}
		for _, f := range p.Findings {
			if f.Severity == finding.Error {
				rules.Waived = append(rules.Waived, f.ID)
			}
		}
	}
}

// holdBack records why a start stays as it was. A kubelet that keeps exiting does not repeat the announcement.
func (g Runner) holdBack(j engine.Job, n facts.Node, goal plan.Goal, why finding.Finding) {
	why = finding.Hide([]finding.Finding{why}, g.Observer.Hide)[0]
	held := &state.HeldBack{Time: n.Now.UTC().Truncate(time.Second), Cause: why, Public: why.Public()}
	target := n.Selection()
	if goal.System {
		held.Kubelet, target = n.SystemName(), n.System.Build()
	}
	if old := n.State.HeldBack; old != nil && old.Kubelet == held.Kubelet && (old.Cause.Summary() == why.Summary() || why.ID == finding.FailedBefore) {
		return
	}
	n.State.HeldBack = held
	if err := g.Store.Save(n.State); err != nil {
		g.Reporter.Log(true, "status will not report the refusal: "+err.Error())
	}
	entry := state.Entry{Time: held.Time, From: n.Selected, FromPin: n.Pin, To: target.Minor, Pin: target.Pin, Ignored: []finding.ID{}}
	g.Refuse(j, &state.Record{Entry: entry}, why)
}

// afterStart verifies what BeforeStart has chosen. If that is the previous kubelet, the files may have been rewritten for
// the new one, so it is verified as after a boot.
func (g Runner) afterStart(ctx context.Context, j engine.Job) error {
	unlock, err := g.Lock(ctx, j, true)
	if err != nil {
		return err
	}
	defer unlock()
	switching := g.Store.Peek().Current != nil
	st, err := g.Recover(ctx, j.ID)
	if err != nil {
		return err
	}
	if !switching && !st.NeedsRepair() {
		g.Reporter.PostNotice(ctx) // the verification takes a while
		g.Reporter.Publish()
		err = g.verifyStart(ctx, state.Boots.Track(g.Observer.Log, state.BootChecking), st, state.StartTrigger, false)
	}
	if err != nil {
		g.Reporter.Log(true, "after the kubelet's start: "+err.Error())
	}
	g.postNotice(ctx)
	g.CleanUp(ctx, st)
	return err
}
