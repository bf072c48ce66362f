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
	"kubelet-switch/switcher/internal/sys/paths"
)

// RetryID is the id of the worker that a timer starts until the cluster has been updated. It has no request file.
const RetryID = "retry"

// CleanUp removes what a switch leaves behind, even if the state does not list it, and updates the Node. If the cluster
// can't be updated now, a systemd timer retries. The caller holds the lock.
func (e *Engine) CleanUp(ctx context.Context, st *state.State) { e.cleanUp(ctx, st, st.Cordoned) }

// CleanUpAfterBoot is like CleanUp, but also looks for a cordon that the state does not record.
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
	// If the node can't be read, it would appear to have no cluster and no cordon, so try again later.
	if err != nil || !e.catchUp(context.WithoutCancel(ctx), st, n, mayBeCordoned) {
		e.RetryLater()
	}
}

func (e *Engine) sweep(n facts.Node) {
	checkpoint := path.Join(n.Launch.KubeletDir(), edits.DeviceCheckpoint)
	for _, file := range append(facts.Inputs(n), n.Layout.SelectionFile(), checkpoint, path.Dir(checkpoint)) {
		e.Observer.Disk().Sweep(file)
	}
}

// catchUp releases kubelet-switch's cordon, which an annotation on the Node identifies, and publishes the status. It
// returns false if either must be retried.
func (e *Engine) catchUp(ctx context.Context, st *state.State, n facts.Node, mayBeCordoned bool) (done bool) {
	kubeconfig := e.Observer.Credential(n.Launch, n.Joined)
	lifted := !mayBeCordoned || kubeconfig == "" || cluster{e, kubeconfig}.releaseCordon(ctx, st.NeedsRepair()) == nil
	if lifted && st.Cordoned {
		st.Cordoned = false
		_ = e.Store.Save(st) // at worst the cordon is released again
	}
	// A reboot stops the retry timer, so the resume unit must stay while the node is still cordoned.
	if !st.Cordoned {
		_ = units.Remove(e.Observer.Disk(), units.Resume) // if the unit stays, its next run only retries this removal
	}
	return e.Report.Publish() && lifted
}

// RetryLater starts the timer that updates the Node once the cluster can be reached.
func (e *Engine) RetryLater() {
	program, err := e.placeWorker()
	if err == nil {
		err = e.Systemd.StartRetries([]string{program, "hook", "worker", RetryID})
	}
	if err != nil {
		e.Progress("the Node is not updated until the next switch or boot: " + err.Error())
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
		if _, err := client.Node(ctx); apiserver.Retryable(err) {
			return nil
		}
	}
	unlock, err := e.Lock(ctx, NewJob(Options{}, plan.Goal{}, state.CleanUp), false)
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
	e.Wake() // a kubelet may have been held back for lack of an API server
	return e.Systemd.StopRetries()
}

// Wake has systemd run the reconciler, after its current run if it has one.
func (e *Engine) Wake() {
	_ = e.Observer.Disk().Write(paths.Wake, nil, 0o600) // its timer does so too
}
