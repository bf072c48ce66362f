package engine

import (
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
)

// KeepGood saves the files that the kubelet started with as its last good configuration. Call it just after that kubelet
// was verified. atBoot means that the boot started it.
func (e *Engine) KeepGood(atBoot bool) {
	if n, err := e.Observer.Node(&state.State{}); err == nil {
		e.keepGood(n, atBoot)
	}
}

// noteGood saves the last good configuration of a kubelet that kubelet-switch did not start, if it appears healthy.
func (e *Engine) noteGood(n facts.Node) {
	ready := n.Cluster.Node == nil || n.Cluster.Node.Ready
	if ready && n.Unit.Process.Stable && n.Unit.Restarts < 2 {
		e.keepGood(n, false)
	}
}

func (e *Engine) keepGood(n facts.Node, atBoot bool) {
	good, known := e.Observer.StartedWith(n, atBoot)
	if !known {
		return
	}
	e.Store.NoteStart(state.Start{Invocation: n.Unit.Invocation, Membership: good.Membership, Files: good.Files})
	if err := e.Store.KeepGood(good); err != nil {
		e.Progress("the last good configuration could not be kept: " + err.Error())
	}
}

func (k kubelet) LastGood() []state.Change {
	n, err := k.Observer.Node(&state.State{})
	if err != nil {
		return nil
	}
	k.Observer.ReadGood(&n)
	return plan.LastGoodChanges(n)
}
