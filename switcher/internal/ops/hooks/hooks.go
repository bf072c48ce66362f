// Package hooks keeps a node's kubelet working when no operator is present: at boot, around a package update, before
// a start of the unit, and on a new OS snapshot. It changes the minor version only if the policy asks for that, or if the
// selected kubelet can't run.
package hooks

import (
	"cmp"
	"context"
	"errors"
	"slices"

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
}

// attempt tries one switch. cause is set if it moves the node off a kubelet that can't run.
type attempt func(target version.Build, o engine.Options, cause finding.Finding) (state.Outcome, error)

// switching returns an attempt that makes a real switch. The caller holds the lock.
func (g Runner) switching(ctx context.Context, trigger string) attempt {
	return func(target version.Build, o engine.Options, cause finding.Finding) (state.Outcome, error) {
		j := engine.NewJob(o, goalOf(target, o), trigger)
		j.Cause, j.PublicCause = cause.Summary(), cause.Public()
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

// follow switches to the newest kubelet that passes the checks, or else to a patch update of the running one.
func (g Runner) follow(try attempt) error {
	n, err := g.look()
	if err != nil || n.Selected.IsZero() || !n.Joined {
		return err
	}
	for _, k := range slices.Backward(distributed(n)) {
		if n.Selected.Before(k) || k == n.Selected && (n.Unit.Process.Replaced || n.Pin != "") {
			if outcome, err := try(version.Build{Minor: k}, g.Options, finding.Finding{}); err != nil || outcome != state.Refused {
				return err
			}
		}
	}
	return nil
}
