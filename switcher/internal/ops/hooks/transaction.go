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
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// transaction is the node at the start of a package transaction. It is stored until the end of that has been handled, even across a
// power cut.
type transaction struct {
	Policy policy.Policy
	Before policy.Disk
	// Active means that the kubelet's unit was started.
	Active bool
	// LastSwitch is the ID of the last switch. It distinguishes a switch during the transaction from a package script's edit.
	LastSwitch  string
	Overwriters distro.Overwriters
}

func (g Runner) openTransaction() (t transaction, ok bool) {
	data, _ := g.Observer.Roots.Read(paths.Transaction)
	ok = json.Unmarshal(data, &t) == nil
	return t, ok
}

func (g Runner) mark(t transaction) {
	if t.Policy == policy.Off || t.Before.Selected.IsZero() {
		_ = g.Observer.Disk().Remove(paths.Transaction) // a leftover file only reverts a package's selection
		return
	}
	data, err := json.Marshal(t)
	if err == nil {
		err = g.Store.WithReserve(func() error { return g.Observer.Disk().Write(paths.Transaction, data, 0o600) })
	}
	if err != nil {
		g.Reporter.Log(true, "the selection is not protected during this update: "+err.Error())
	}
}

// Update is a package transaction on the running system.
type Update struct {
	runner  Runner
	found   transaction
	release func()
}

// BeginUpdate notes what is installed and selected. It runs no kubelet, and asks neither systemd nor the cluster.
func (g Runner) BeginUpdate(ctx context.Context) *Update {
	const limit = 10 * time.Second // time for endAbandoned to finish, well within the package manager's timeout
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	u := &Update{runner: g, release: func() {}}
	// Without the lock the transaction counts as abandoned, which still reverts a package's selection.
	if release, err := g.Store.LockTransaction(limited); err == nil {
		u.release = release
	}
	disk := g.Observer.Disk()
	_ = disk.Remove(paths.Unguarded)
	t := transaction{Before: g.packaged(), Active: units.Active(disk, launch.UnitName), LastSwitch: lastSwitch(g.Store.Peek())}
	// An earlier transaction that never ended becomes part of this one.
	if earlier, ok := g.openTransaction(); ok {
		var err error
		if t, err = g.reselect(ctx, earlier, false); err != nil {
			g.Reporter.Log(true, err.Error())
		}
	}
	t.Policy, t.Overwriters = g.Policy, g.overwriters()
	u.found = t
	g.mark(t)
	return u
}

// End reverts what the packages' scripts have done to the selection and the unit, and wakes the reconciler. Where no systemd
// could run that, End does its work.
func (u *Update) End(ctx context.Context) error {
	g := u.runner
	err := g.endTransaction(ctx, u.found, true)
	u.release()
	if u.found.Policy == policy.Off {
		return err
	}
	g.Wake()
	if g.packaged().Equal(u.found.Before) {
		return err
	}
	g.Connect()
	if g.Systemd.Present() != nil {
		err = errors.Join(err, g.Reconcile(ctx))
	}
	return err
}

// MarkFromScript marks a transaction from a package script when no plugin does: under plain rpm, or while kubelet-switch
// itself is being installed. The reconciler ends it.
func (g Runner) MarkFromScript(ctx context.Context) {
	if g.Store.InTransaction() {
		return
	}
	u := g.BeginUpdate(ctx)
	defer g.Wake()
	defer u.release()
	// The package is already unpacked, but has not written the selection yet.
	u.found.Overwriters = nil
	g.mark(u.found)
}

// endAbandoned ends a transaction that no plugin is watching, as the plugin would have done.
func (g Runner) endAbandoned(ctx context.Context) error {
	if !g.Observer.Disk().Has(paths.Transaction) || g.Store.InTransaction() {
		return nil
	}
	release, err := g.Store.LockTransaction(ctx)
	if err != nil {
		return err
	}
	defer release()
	t, _ := g.openTransaction()                                 // a damaged one has nothing to revert
	t.Active = t.Active || !g.Observer.Roots.Exists(memoryFile) // a boot would have started a unit that was enabled
	return g.endTransaction(ctx, t, false)
}

// endTransaction deletes the record last, so that whatever fails or is interrupted is done again.
func (g Runner) endTransaction(ctx context.Context, t transaction, watched bool) error {
	for ctx.Err() == nil && distro.Installing(g.Observer.Roots) {
		time.Sleep(service.Poll)
	}
	_, err := g.reselect(ctx, t, watched)
	if policy.React(t.Policy, t.Before, g.packaged()).Enable {
		g.Connect()
		var startErr error
		if t.Active {
			startErr = cmp.Or(g.Systemd.Reload(), g.Systemd.Start(launch.UnitName))
		}
		if err = errors.Join(err, startErr); startErr == nil { // a unit that is enabled would not be started at the next try
			err = errors.Join(err, units.Enable(g.Observer.Disk(), launch.UnitName))
		}
	}
	if err != nil {
		return err
	}
	return g.Observer.Disk().Remove(paths.Transaction)
}

func (g Runner) isInstalling() bool {
	return g.Store.InTransaction() || distro.Installing(g.Observer.Roots)
}

// Reselect restores a selection that a package has overwritten, before any loader reads it. It runs no kubelet and waits for
// nothing, because a switch may be waiting for this start.
func (g Runner) Reselect(ctx context.Context) error {
	t, ok := g.openTransaction()
	if !ok {
		return nil
	}
	_, err := g.reselect(ctx, t, g.Store.InTransaction())
	return err
}

// reselect restores an overwritten selection, and returns the updated transaction. If no process watched the transaction
// to its end, an operator may have edited the file since, so only a package's write is reverted.
func (g Runner) reselect(ctx context.Context, t transaction, watched bool) (transaction, error) {
	st := g.Store.Peek()
	t.Before.Selected, t.LastSwitch = chosen(t, st), lastSwitch(st)
	selected, _ := g.Observer.Selected()
	c := g.Store.Choice()
	switch {
	case t.Policy == policy.Off, t.Before.Selected.IsZero(), selected == t.Before.Selected:
		return t, nil
	case st.Current != nil && selected == st.Current.To, st.Current != nil && selected == st.Current.Back:
		return t, nil
	case c.Wanted.Minor == t.Before.Selected && selected == c.Selected.Minor: // the gate has held it back
		return t, nil
	case !watched && !g.overwriters().Wrote(selected, t.Overwriters):
		t.Before.Selected = selected
		return t, nil
	}
	if err := g.write(t.Before.Selected); err != nil {
		return t, fmt.Errorf("an update selected kubelet %s, and that could not be reverted: %w", selected, err)
	}
	g.Reporter.Log(false, fmt.Sprintf("an update overwrote the selection with %s; %s is selected again", cmp.Or(selected.String(), "none"), t.Before.Selected))
	g.recordReselection(ctx, t.Before.Selected)
	return t, nil
}

// recordReselection reports a restored selection. It skips the history if a switch holds the lock.
func (g Runner) recordReselection(ctx context.Context, selected version.Minor) {
	j := engine.NewJob(g.Options, plan.Goal{}, state.UpdateTrigger)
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
func chosen(t transaction, st *state.State) version.Minor {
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

// packaged reads all that a package can change. It leaves out device numbers, since each snapshot has its own.
func (g Runner) packaged() policy.Disk {
	o := g.Observer
	d := policy.Disk{Kubelets: map[version.Minor]binaries.FileID{}, Enabled: units.Enabled(o.Disk(), launch.UnitName)}
	kubelets, _, _ := o.Kubelets()
	selection, _ := o.Disk().Read(o.Layout.SelectionFile())
	for _, k := range kubelets {
		// Of the kubelets in the store, only the pinned build represents its minor version.
		_, taken := d.Kubelets[k.Minor]
		if k.Source != binaries.FromStore || !taken && k.Build() == distro.Pin(selection) && o.Control().Pins {
			k.ID.Device = 0
			d.Kubelets[k.Minor] = k.ID
		}
	}
	d.Selected, _ = o.Selected()
	if info, err := o.Disk().Entry(o.Layout.Loader()); err == nil {
		d.Loader = binaries.IDOf(info)
		d.Loader.Device = 0
	}
	return d
}

// UpdateHint returns a line for the package manager's output when a kubelet is installed. It may be empty.
func (g Runner) UpdateHint() string {
	d := g.packaged()
	if g.Policy == policy.Off || d.Selected.IsZero() {
		return ""
	}
	next := "The node stays on its kubelet until you run: kubelet-switch use VERSION"
	if g.Policy == policy.Follow {
		next = "The node follows if the checks pass. See: kubelet-switch status"
	}
	return fmt.Sprintf("kubelet-switch: installed kubelets: %s. %s", version.Join(d.Minors()), next)
}
