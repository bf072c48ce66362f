package hooks

import (
	"context"
	"errors"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// settle does what needs no check on a node with one kubelet, and returns the node as it is afterwards. A node that was
// reset forgets its cluster. A fresh node, on which no kubelet has run since, takes the distribution's kubelet and
// arguments as they are: it has no pod to protect, and no kubelet that is known to be better. The caller holds the lock.
func (g Runner) settle(ctx context.Context) (n facts.Node, fresh bool, err error) {
	st, err := g.Load()
	if err == nil {
		n, err = g.Observer.Node(st)
	}
	if err != nil {
		return n, false, err
	}
	n.Kubelets.Remember(g.Observer.Roots)
	fresh, reset := g.Observer.Fresh(n)
	if reset {
		g.Reporter.ForgetCluster()
		if err := g.Store.ForgetCluster(st); err != nil {
			return n, fresh, err
		}
	}
	before := n.Selection()
	if fresh {
		if n, err = g.takeDistribution(ctx, n); err != nil {
			return n, fresh, err
		}
	}
	if reset || n.Selection() != before {
		g.recordFreshStart(before, n)
	}
	if n.Decided() != st.Distribution && st.Current == nil {
		st.Distribution = n.Decided()
		err = g.Store.Save(st)
	}
	return n, fresh, err
}

func (g Runner) takeDistribution(ctx context.Context, n facts.Node) (facts.Node, error) {
	if n.Control.Renewed != nil {
		if err := errors.Join(g.Observer.Disk().Write(n.Control.DropIn, n.Control.Renewed, 0o644), g.Systemd.Reload()); err != nil {
			return n, err
		}
	}
	if !n.Offered() || n.System.Problem != "" {
		return n, nil
	}
	if err := g.StoreSystem(n, n.System.Pin); err != nil {
		return n, err
	}
	if err := g.Select(n.System.Build()); err != nil {
		return n, err
	}
	g.KeepRollbackTarget(ctx, n.State) // removes the copy that was selected
	return g.Observer.Node(n.State)
}

// recordFreshStart writes the history and the journal, but no Event: the next cluster has no use for it.
func (g Runner) recordFreshStart(from version.Build, n facts.Node) {
	j := engine.NewJob(g.Options, plan.Goal{}, state.ResetTrigger)
	_ = g.Store.Append(state.Entry{ // the journal has it too
		ID: j.ID, Time: time.Now().UTC().Truncate(time.Second), User: j.User, Trigger: j.Trigger,
		From: from.Minor, FromPin: from.Pin, To: n.Selected, Pin: n.Pin, Outcome: state.Selected, Ignored: []finding.ID{},
	})
	g.Reporter.Log(false, "the node is new or was reset, so kubelet "+n.Selection().String()+" is selected")
}
