package engine

import (
	"context"
	"errors"
	"path"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// RetryID is the worker that a timer starts until the cluster has been told. It has no job on file.
const RetryID = "retry"

// CleanUp clears what a switch leaves behind, whether or not the state tells of it, and brings the Node up to
// date. What the cluster does not take now, systemd has us try again. The caller holds the lock.
func (e *Engine) CleanUp(ctx context.Context, st *state.State) { e.cleanUp(ctx, st, st.Cordoned) }

// CleanUpAfterBoot also looks for a cordon that no state tells of.
func (e *Engine) CleanUpAfterBoot(ctx context.Context, st *state.State) { e.cleanUp(ctx, st, true) }

func (e *Engine) cleanUp(ctx context.Context, st *state.State, mayBeCordoned bool) {
	if st.Current != nil {
		return
	}
	n, err := e.Observer.Node(st)
	if err == nil {
		e.sweep(n)
	}
	for _, f := range e.KeepRollbackTarget(context.WithoutCancel(ctx), st) {
		e.Report.Log(true, f.Message)
	}
	if e.Systemd.Present() != nil {
		e.Report.Publish()
		return
	}
	// A node that can't be read would seem to have no cluster, and so no cordon.
	if err != nil || !e.catchUp(context.WithoutCancel(ctx), st, n, mayBeCordoned) {
		e.retryLater()
	}
}

func (e *Engine) sweep(n facts.Node) {
	checkpoint := path.Join(n.Launch.KubeletDir(), edits.DeviceCheckpoint)
	for _, file := range append(facts.Inputs(n), n.Layout.SelectionFile(), checkpoint, path.Dir(checkpoint)) {
		e.Observer.Disk().Sweep(file)
	}
}

// catchUp is false if the cluster is yet to be told. The mark on the Node says whether a cordon is ours.
func (e *Engine) catchUp(ctx context.Context, st *state.State, n facts.Node, mayBeCordoned bool) (done bool) {
	kubeconfig := e.Observer.Credential(n.Launch, n.Joined)
	lifted := !mayBeCordoned || kubeconfig == "" || cluster{e, kubeconfig}.releaseCordon(ctx, st.NeedsRepair()) == nil
	if lifted && st.Cordoned {
		st.Cordoned = false
		_ = e.Store.Save(st) // at worst it is lifted again
	}
	// After a reboot, which ends the timer, a cordon that stands needs the boot unit.
	if !st.Cordoned {
		_ = units.Remove(e.Observer.Disk(), units.Resume) // one that stays finds nothing to do, and tries again
	}
	return e.Report.Publish() && lifted
}

func (e *Engine) retryLater() {
	program, err := e.placeWorker()
	if err == nil {
		err = e.Systemd.StartRetries([]string{program, "hook", "worker", RetryID})
	}
	if err != nil {
		e.Progress("the cluster is not told until the next switch or boot: " + err.Error())
	}
}

// Retry is one run of the timer. It takes the lock only once the API server answers.
func (e *Engine) Retry(ctx context.Context) error {
	n, err := e.Observer.Node(&state.State{})
	if err != nil {
		return err
	}
	if kubeconfig := e.Observer.Credential(n.Launch, n.Joined); kubeconfig != "" {
		client, err := e.Observer.Client(n.Launch, kubeconfig)
		if err != nil {
			return err
		}
		if _, err := client.Node(ctx); apiserver.MayPass(err) {
			return nil
		}
	}
	unlock, err := e.Lock(ctx, NewJob(Options{}, plan.Goal{}, RetryID), false)
	if _, locked := errors.AsType[*state.LockedError](err); locked {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	st := e.Store.Peek()
	if st.Current != nil || !e.catchUp(ctx, st, n, true) {
		return nil
	}
	e.Report.ReviseNotice(ctx)
	return e.Systemd.StopRetries()
}
