// Package hooks keeps a node's kubelet working when no operator is present. The gate runs before each start of the unit, and the
// reconciler after it and after any other change; both do what package rule says. The hooks of package managers only mark a
// transaction and wake the reconciler, except in an OS snapshot that is not booted yet.
package hooks

import (
	"cmp"
	"context"
	"errors"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// ErrNoKubelet means that no kubelet could be brought up.
var ErrNoKubelet = errors.New("no kubelet runs")

// Runner runs the hooks for the running system, or for one of its snapshots.
type Runner struct {
	*engine.Engine
	Reporter status.Reporter
	Policy   policy.Policy
	// Options apply to each switch that a hook makes.
	Options engine.Options
	// Connect connects the engine to systemd and the running system, unless it is connected.
	Connect func()
}

// attempt tries one switch. cause is set if it moves the node off a kubelet that can't run.
type attempt func(target version.Build, o engine.Options, cause finding.Finding) (state.Outcome, error)

// job returns one that no operator has asked for, and that keeps their choice.
func (g Runner) job(n facts.Node, goal plan.Goal, trigger string) engine.Job {
	j := engine.NewJob(g.Options, goal, trigger)
	j.Choice = new(n.Choice())
	return j
}

// switching returns an attempt that makes a real switch. The caller holds the lock.
func (g Runner) switching(ctx context.Context, n facts.Node, trigger string) attempt {
	return func(target version.Build, o engine.Options, cause finding.Finding) (state.Outcome, error) {
		j := g.job(n, goalOf(target, o), trigger)
		j.Options, j.Cause, j.PublicCause = o, cause.Summary(), cause.Public()
		result, err := g.Use(ctx, j)
		return result.Outcome, err
	}
}

// goalOf returns the goal for a target. Only a restored selection is forced, and it must not move to another patch.
func goalOf(target version.Build, o engine.Options) plan.Goal {
	return plan.Goal{Version: target.String(), AsWritten: o.Force && target.Pin == "", KeepArguments: true}
}

// look observes the node's files and unit without loading the saved state.
func (g Runner) look() (facts.Node, error) { return g.Observer.Node(&state.State{}) }

// write selects a minor version, with the pin that the file has for it, and does nothing else.
func (g Runner) write(target version.Minor) error {
	n, err := g.look()
	if err != nil {
		return err
	}
	return g.Select(plan.AsWritten(n, target))
}

func (g Runner) overwriters() distro.Overwriters {
	return g.Observer.Layout.Overwriters(g.Observer.Roots)
}

// postNotice writes the findings of status to the login notice and the journal.
func (g Runner) postNotice(ctx context.Context) {
	for _, f := range g.Reporter.PostNotice(ctx) {
		g.Reporter.Log(f.Severity == finding.Error, f.Summary()+"; "+cmp.Or(f.Hint, "see: kubelet-switch status"))
	}
}
