package hooks

import (
	"cmp"
	"context"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// reset selects the distribution's kubelet and arguments as they are, since a node on which no kubelet has run has no pod to
// protect, and no kubelet that is known to be better. forget means that it has left a cluster. The caller holds the lock.
func (g Runner) reset(ctx context.Context, n facts.Node, forget bool) error {
	if n.Control.Renewed != nil {
		if err := cmp.Or(g.Observer.Disk().Write(n.Control.DropIn, n.Control.Renewed, 0o644), g.Systemd.Reload()); err != nil {
			return err
		}
	}
	k, isUpdate := n.Update()
	if forget {
		k, isUpdate = n.Distributions(n.Selection())
	}
	before, after := n.Selection(), n.Selection()
	if isUpdate && k.Problem == "" && n.Control.Pins && g.Policy != policy.Off {
		after = k.Build()
		if err := g.StoreSystem(n, k.Pin); err != nil {
			return err
		}
		if err := g.Select(after); err != nil {
			return err
		}
	}
	if !forget && after == before {
		return nil
	}
	g.SaveChoice(state.Choice{Selected: after})
	if forget { // last, since the rest is repeated only as long as the old cluster is known
		g.Reporter.ForgetCluster()
		if err := g.Store.ForgetCluster(n.State); err != nil {
			return err
		}
	}
	g.recordFreshStart(before, after)
	g.KeepRollbackTarget(ctx, n.State) // removes the copy that was selected
	return nil
}

// recordFreshStart writes the history and the journal, but no Event: the next cluster has no use for it.
func (g Runner) recordFreshStart(from, to version.Build) {
	j := engine.NewJob(g.Options, plan.Goal{}, state.ResetTrigger)
	_ = g.Store.Append(state.Entry{ // the journal has it too
		ID: j.ID, Time: time.Now().UTC().Truncate(time.Second), User: j.User, Trigger: j.Trigger,
		From: from.Minor, FromPin: from.Pin, To: to.Minor, Pin: to.Pin, Outcome: state.Selected, Ignored: []finding.ID{},
	})
	g.Reporter.Log(false, "the node is new or was reset, so kubelet "+to.String()+" is selected")
}
