package hooks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// holdFile exists from the start of a package transaction until its end has been handled, even across a power cut. While
// it exists, systemd calls Hold before each start of the kubelet.
const holdFile = paths.Transaction

// hold is the node's state at the start of the transaction.
type hold struct {
	policy.Transaction
	Overwriters distro.Overwriters
}

func (g Runner) readHold() (h hold, ok bool) {
	data, _ := g.Observer.Roots.Read(holdFile)
	ok = json.Unmarshal(data, &h) == nil
	return h, ok
}

func (g Runner) writeHold(h hold) {
	if h.Policy == policy.Off || h.Before.Selected.IsZero() {
		_ = g.Observer.Disk().Remove(holdFile) // a leftover file only reverts a package's selection
		return
	}
	data, err := json.Marshal(h)
	if err == nil {
		err = g.Observer.Disk().Write(holdFile, data, 0o600)
	}
	if err != nil {
		g.Reporter.Log(true, "the selection is not held during this update: "+err.Error())
	}
}

// Hold restores a selection that a package has overwritten, before any loader reads it. It runs no kubelet and waits for
// nothing, because a switch may be waiting for this start.
func (g Runner) Hold(ctx context.Context) error {
	h, ok := g.readHold()
	if !ok {
		return nil
	}
	_, err := g.reselect(ctx, h, g.Store.InTransaction())
	return err
}

// reselect restores an overwritten selection, and returns the updated transaction. If no process watched the transaction
// to its end, an operator may have edited the file since, so only a package's write is reverted.
func (g Runner) reselect(ctx context.Context, h hold, watched bool) (policy.Transaction, error) {
	st, t := g.Store.Peek(), h.Transaction
	t.Before.Selected, t.LastSwitch = chosen(t, st), lastSwitch(st)
	selected, _ := g.Observer.Selected()
	switch {
	case t.Policy == policy.Off, t.Before.Selected.IsZero(), selected == t.Before.Selected:
		return t, nil
	case st.Current != nil && selected == st.Current.To, st.Current != nil && selected == st.Current.Back:
		return t, nil
	case !watched && !g.overwriters().Wrote(selected, h.Overwriters):
		t.Before.Selected = selected
		return t, nil
	}
	t.Overwritten = selected
	if err := g.write(t.Before.Selected); err != nil {
		return t, fmt.Errorf("an update selected kubelet %s, and that could not be reverted: %w", selected, err)
	}
	g.Reporter.Log(false, fmt.Sprintf("an update overwrote the selection with %s; %s is selected again", cmp.Or(selected.String(), "none"), t.Before.Selected))
	g.recordReselection(ctx, t.Before.Selected)
	return t, nil
}

// recordReselection reports a restored selection. It skips the history if a switch holds the lock.
func (g Runner) recordReselection(ctx context.Context, selected version.Minor) {
	j := engine.NewJob(g.Options, plan.Goal{}, "update")
	r := &state.Record{Entry: state.Entry{
		ID: j.ID, Time: time.Now().UTC().Truncate(time.Second), User: j.User, Trigger: j.Trigger,
		From: selected, To: selected, Outcome: state.Selected, Ignored: []finding.ID{},
	}}
	g.Reporter.Announce(r)
	if unlock, err := g.Lock(ctx, j, false); err == nil {
		defer unlock()
		_ = g.Store.Append(r.Entry) // the journal has it too
	}
}

// chosen returns the operator's selection: the one from before the transaction, or the one of a switch during it.
func chosen(t policy.Transaction, st *state.State) version.Minor {
	selected := t.Before.Selected
	if st.Last != nil && st.Last.ID != t.LastSwitch {
		selected = cmp.Or(selectedBy(st.Last), selected)
	}
	if st.Current != nil {
		selected = cmp.Or(selectedBy(st.Current), selected)
	}
	return selected
}

// selectedBy is what a switch has selected so far, if that is known.
func selectedBy(r *state.Record) version.Minor {
	switch {
	case r.Outcome == state.Switched, r.Outcome == state.Selected, r.Phase == state.Written, r.Phase == state.Verifying:
		return r.To
	case r.Outcome == state.RolledBack:
		return r.Runs.Minor
	case r.Phase.IsUndo():
		return r.Back
	}
	return version.Minor{}
}

func lastSwitch(st *state.State) string {
	if st.Last == nil {
		return ""
	}
	return st.Last.ID
}

// HoldFromScript holds the selection from a package script when no plugin does: under plain rpm, or while kubelet-switch
// itself is being installed. EndAbandoned ends the hold.
func (g Runner) HoldFromScript(ctx context.Context) {
	if g.Store.InTransaction() {
		return
	}
	u := g.BeginUpdate(ctx)
	defer u.release()
	// The package is already unpacked, but has not written the selection yet.
	u.found.Overwriters = nil
	g.writeHold(u.found)
}

// EndAbandoned finishes a transaction that no plugin is watching, as the plugin would have done.
func (g Runner) EndAbandoned(ctx context.Context) error {
	if !g.Observer.Disk().Has(holdFile) {
		return nil
	}
	release, err := g.Store.LockTransaction(ctx)
	if err != nil {
		return err
	}
	defer release()
	h, ok := g.readHold()
	if !ok {
		return g.Observer.Disk().Remove(holdFile)
	}
	g.awaitInstaller(ctx)
	t, err := g.reselect(ctx, h, false)
	return errors.Join(err, g.HandOver(ctx, t), g.Observer.Disk().Remove(holdFile))
}

func (g Runner) awaitInstaller(ctx context.Context) {
	for ctx.Err() == nil && distro.Installing(g.Observer.Roots) {
		time.Sleep(service.Poll)
	}
}
