// Package guard is what runs with nobody there: at boot, after a package update, and on a new OS snapshot.
// It changes the minor only if the operator chose follow, or the selected kubelet can't run.
package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/layout"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/report"
	"kubelet-switch/switcher/internal/state"
)

// ErrNoKubelet means that no kubelet could be brought up.
var ErrNoKubelet = errors.New("no kubelet runs")

// Guard looks after the running system, or one of its snapshots.
type Guard struct {
	*engine.Engine
	Reporter report.Reporter
	Policy   policy.Policy
	// Options are those of each switch that it makes.
	Options engine.Options
}

// attempt tries one switch. cause is set if it moves the node off a kubelet that can't run.
type attempt func(target kubever.Minor, o engine.Options, cause string) (state.Outcome, error)

// switching makes real switches. The caller holds the lock.
func (g Guard) switching(ctx context.Context, trigger string) attempt {
	return func(target kubever.Minor, o engine.Options, cause string) (state.Outcome, error) {
		// Only a selection that is put back is forced, and that must not move to another patch.
		j := engine.NewJob(o, plan.Goal{Version: target.String(), AsWritten: o.Force}, trigger)
		j.Cause = cause
		result, err := g.Use(ctx, j)
		return result.Outcome, err
	}
}

// look reads the files and the unit, for a decision that needs no record.
func (g Guard) look() (observe.Node, error) { return g.Observer.Node(&state.State{}) }

// write puts a minor back, with the pin that the file has for it, and does nothing else.
func (g Guard) write(target kubever.Minor) error {
	n, err := g.look()
	if err != nil {
		return err
	}
	return g.writeBuild(plan.AsWritten(n, target))
}

func (g Guard) writeBuild(target kubever.Build) error {
	n, err := g.look()
	if err != nil {
		return err
	}
	change, why := plan.Selection(n, target)
	if change == nil {
		return errors.New(why.Summary())
	}
	return g.Observer.Disk().Apply(*change)
}

func (g Guard) overwriters() layout.Overwriters {
	return g.Observer.Layout.Overwriters(g.Observer.Roots)
}

// tell has the journal and the notice at login say what status says.
func (g Guard) tell(ctx context.Context) {
	for _, f := range g.Reporter.PostNotice(ctx) {
		g.Reporter.Log(f.Severity == finding.Error, f.Summary()+"; "+cmp.Or(f.Hint, "see: kubelet-switch status"))
	}
}

// replaceGone finds a kubelet in place of the selected one, which was this, if a transaction has removed it.
func (g Guard) replaceGone(ctx context.Context, r policy.Reaction, was kubever.Minor, try attempt) error {
	if !r.Gone {
		return nil
	}
	done, err := g.replace(ctx, was, r.Replacements, fmt.Sprintf("an update removed kubelet %s", was), try)
	if done || err != nil {
		return err
	}
	return fmt.Errorf("%w after the next restart: the selected kubelet %s was removed, and none of the others (%s) passes the checks; see: kubelet-switch history", ErrNoKubelet, was, kubever.Join(r.Replacements))
}

// replace switches to the first candidate that passes. If it must do without the word of an API server,
// it takes the older ones first: those can't be too new.
func (g Guard) replace(ctx context.Context, gone kubever.Minor, candidates []kubever.Minor, cause string, try attempt) (done bool, err error) {
	n, err := g.look()
	if err != nil {
		return false, err
	}
	g.Observer.Ask(ctx, &n, observe.Questions{Versions: []kubever.Minor{gone}})
	o := g.Options
	o.Drain, o.Soak = false, 0
	if n.Cluster.Unreachable != "" || len(n.Cluster.Unasked) > 0 {
		o.Ignore = []string{string(finding.APIUnreachable)}
		newer := func(k kubever.Minor) int { return max(0, k.Compare(gone)) }
		candidates = slices.SortedStableFunc(slices.Values(candidates), func(a, b kubever.Minor) int { return newer(a) - newer(b) })
	}
	for _, k := range withStored(n, gone, candidates) {
		outcome, err := try(k, o, cause)
		if err != nil || outcome == state.Switched || outcome == state.Selected || outcome == state.Unchanged {
			return err == nil, err
		}
	}
	return false, nil
}

// follow moves to the newest kubelet that passes, else restarts on a patch update of the running one.
func (g Guard) follow(try attempt) error {
	n, err := g.look()
	if err != nil || n.Selected.IsZero() || !n.Joined {
		return err
	}
	for _, k := range slices.Backward(distributed(n)) {
		if n.Selected.Before(k) || k == n.Selected && (n.Unit.Process.Replaced || n.Pin != "") {
			if outcome, err := try(k, g.Options, ""); err != nil || outcome != state.Refused {
				return err
			}
		}
	}
	return nil
}
