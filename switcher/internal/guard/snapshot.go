package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/units"
)

// ErrVeto means that nobody should reboot into a snapshot. It comes only if the settings ask for it.
var ErrVeto = errors.New("the new snapshot has no usable kubelet")

// EndUpdateInSnapshot applies the policy to a transaction in this snapshot.
func (g Guard) EndUpdateInSnapshot(ctx context.Context, t policy.Transaction) error {
	return g.reactInSnapshot(ctx, policy.React(t.Policy, t.Before, g.packaged()), t.Before.Selected)
}

// FinalizeSnapshot applies the policy to this snapshot as it is closed, by how it differs from the running system.
func (g Guard) FinalizeSnapshot(ctx context.Context, live Guard, veto bool) error {
	before, after := live.packaged(), g.packaged()
	was := before.Selected
	// Only a package overwrites the selection, or disables the unit. Any other difference is meant.
	byPackage := !maps.Equal(live.overwriters(), g.overwriters())
	_, kept := after.Kubelets[after.Selected]
	if kept && !byPackage {
		before.Selected = after.Selected
	}
	before.Enabled = before.Enabled && byPackage
	err := g.reactInSnapshot(ctx, policy.React(g.Policy, before, after), was)
	n, lookErr := live.look()
	if !veto || lookErr != nil || !n.Joined || maps.Equal(before.Kubelets, after.Kubelets) {
		return err
	}
	return errors.Join(err, g.veto(ctx, after))
}

func (g Guard) overwriters() map[string]int64 { return g.Observer.Layout.Overwriters(g.Observer.Roots) }

// reactInSnapshot writes nothing but the snapshot's selection, and restarts nothing: /var belongs to the
// running system, and the boot unit verifies.
func (g Guard) reactInSnapshot(ctx context.Context, r policy.Reaction, was kubever.Minor) error {
	var errs []error
	if r.Enable {
		errs = append(errs, units.Enable(g.Observer.Disk(), launch.UnitName))
	}
	errs = append(errs, g.repair(ctx, r, was, g.selecting(ctx)))
	if r.Follow {
		errs = append(errs, g.follow(g.selecting(ctx)))
	}
	err := errors.Join(errs...)
	if err != nil {
		g.Reporter.Log(true, "in the new snapshot: "+err.Error())
	}
	return err
}

// selecting checks and selects, in place of a switch.
func (g Guard) selecting(ctx context.Context) attempt {
	return func(target kubever.Minor, o engine.Options, _ string) (state.Outcome, error) {
		// What is forced needs no checks, and so no time.
		if !o.Force {
			why, err := g.refusal(ctx, target, o)
			if err != nil || why != "" {
				g.Reporter.Log(true, fmt.Sprintf("the new snapshot does not select kubelet %s: %s", target, why))
				return state.Refused, err
			}
		}
		return state.Selected, g.selectInSnapshot(target)
	}
}

// refusal returns the first error that the checks find with a kubelet, or nothing.
func (g Guard) refusal(ctx context.Context, target kubever.Minor, o engine.Options) (string, error) {
	o.Drain, o.Fix = false, false
	_, p, err := g.Plan(ctx, g.Store.Peek(), plan.Goal{Version: target.String()}, engine.Rules(o))
	first, _ := finding.FirstError(p.Findings)
	return first.Summary(), err
}

func (g Guard) selectInSnapshot(target kubever.Minor) error {
	n, err := g.look()
	if err != nil {
		return err
	}
	change, why := plan.Selection(n, target)
	if change == nil {
		return errors.New(why.Summary())
	}
	if err := g.Observer.Disk().Apply(*change); err != nil {
		return err
	}
	g.Reporter.Log(false, fmt.Sprintf("the new snapshot selects kubelet %s", target))
	return nil
}

// veto fails a snapshot in which no kubelet passes. What can't be judged counts as passing, and
// so does a kubelet that runs but harms a pod.
func (g Guard) veto(ctx context.Context, d policy.Disk) error {
	if _, err := g.look(); err != nil {
		return err
	}
	lenient := g.Options
	lenient.Ignore = []string{string(finding.APIUnreachable), string(finding.Rehearsal), string(finding.PodRejected), string(finding.PodRestart), string(finding.NewPod)}
	var reasons []string
	for _, k := range slices.Backward(d.Minors()) {
		why, err := g.refusal(ctx, k, lenient)
		if err != nil || why == "" {
			return err
		}
		reasons = append(reasons, why)
	}
	return fmt.Errorf("%w: %s", ErrVeto, cmp.Or(strings.Join(reasons, "; "), "none is installed"))
}
