package hooks

import (
	"context"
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
	"kubelet-switch/switcher/internal/ops/upgrade"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Update is a package transaction on the running system, whose selection is held until Close.
type Update struct {
	runner  Runner
	found   hold
	release func()
}

// BeginUpdate notes what is installed and selected. It runs no kubelet, and asks neither systemd nor the cluster.
func (g Runner) BeginUpdate(ctx context.Context) *Update {
	const patience = 10 * time.Second // time for EndAbandoned to finish, well within the package manager's timeout
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	u := &Update{runner: g, release: func() {}}
	// Without the lock the hold counts as abandoned, which still reverts a package's selection.
	if release, err := g.Store.LockTransaction(limited); err == nil {
		u.release = release
	}
	disk := g.Observer.Disk()
	_ = disk.Remove(paths.Unguarded)
	t := policy.Transaction{Before: g.packaged(), Active: units.Active(disk, launch.UnitName), LastSwitch: lastSwitch(g.Store.Peek())}
	// An earlier transaction that never ended becomes part of this one.
	if earlier, ok := g.readHold(); ok {
		var err error
		if t, err = g.reselect(ctx, earlier, false); err != nil {
			g.Reporter.Log(true, err.Error())
		}
	}
	t.Policy = g.Policy
	u.found = hold{t, g.overwriters()}
	g.writeHold(u.found)
	return u
}

// End restores the selection and returns the transaction. concerns reports whether the policy must be applied to it. End
// is as cheap as BeginUpdate.
func (u *Update) End(ctx context.Context) (t policy.Transaction, concerns bool, err error) {
	g := u.runner
	g.awaitInstaller(ctx)
	concerns = u.found.Policy != policy.Off && !g.packaged().Equal(u.found.Before)
	t, err = g.reselect(ctx, u.found, true)
	return t, concerns, err
}

// Close ends the hold.
func (u *Update) Close() {
	_ = u.runner.Observer.Disk().Remove(holdFile) // a leftover file counts as an abandoned hold
	u.release()
}

// HandOver gives a transaction that has ended to a worker, and doesn't wait. Without systemd it does the work itself.
func (g Runner) HandOver(ctx context.Context, t policy.Transaction) error {
	j := engine.NewJob(g.Options, plan.Goal{}, "update")
	j.Update = &t
	if g.Systemd.Present() != nil {
		return g.AfterUpdate(ctx, j)
	}
	err := g.Submit(j)
	if err != nil {
		g.Reporter.Log(true, "the kubelets were updated, and the update policy could not be applied: "+err.Error())
	}
	return err
}

// Work does the job of a worker.
func (g Runner) Work(ctx context.Context, j engine.Job) (engine.Result, error) {
	switch {
	case j.Trigger == state.UpgradeTrigger:
		return upgrade.Run(ctx, g.Engine, j)
	case j.AfterStart:
		return engine.Result{}, g.afterStart(ctx, j)
	case j.Update != nil:
		g.Policy = j.Update.Policy
		return engine.Result{}, g.AfterUpdate(ctx, j)
	}
	return g.Use(ctx, j)
}

// AfterUpdate applies the policy to the running system. Nobody waits for it, so a failure goes to the journal too.
func (g Runner) AfterUpdate(ctx context.Context, j engine.Job) error {
	err := g.react(ctx, j)
	if err != nil {
		g.Reporter.Log(true, "after the update: "+err.Error())
	}
	return err
}

func (g Runner) react(ctx context.Context, j engine.Job) error {
	unlock, err := g.Lock(ctx, j, true)
	if err != nil {
		return err
	}
	defer unlock()
	st, err := g.Recover(ctx, j.ID)
	if err != nil {
		return err
	}
	t := *j.Update
	t.Before.Selected = chosen(t, st)
	r := policy.React(t.Policy, t.Before, g.packaged())
	update := state.Updates.Track(g.Observer.Log, state.UpdateEnded)
	// try returns an attempt that enters the state next once a switch has passed its checks.
	try := func(next state.Update) attempt {
		return func(target version.Build, o engine.Options, cause finding.Finding) (state.Outcome, error) {
			outcome, err := g.switching(ctx, "update")(target, o, cause)
			if err == nil && outcome != state.Refused {
				update.Enter(next)
			}
			return outcome, err
		}
	}
	if r.Gone {
		_ = g.KeepRollbackTarget(ctx, st) // CleanUp reports a copy that can't be made
	}
	var errs []error
	if r.Enable {
		errs = append(errs, units.Enable(g.Observer.Disk(), launch.UnitName), g.Systemd.Reload())
	}
	errs = append(errs, g.restore(r, t, try(state.UpdateReselected)), g.replaceGone(ctx, r, t.Before.Selected, try(state.UpdateReplaced)))
	if errors.Is(errors.Join(errs...), ErrNoKubelet) {
		update.Enter(state.UpdateNoKubelet)
	}
	if r.Enable && t.Active {
		errs = append(errs, g.Systemd.Start(launch.UnitName))
	}
	if r.Follow {
		errs = append(errs, g.follow(try(state.UpdateFollowed)))
	}
	if update.Now == state.UpdateEnded {
		update.Enter(state.UpdateUnchanged)
	}
	g.postNotice(ctx)
	if n, err := g.Observer.Node(st); err == nil && st.Verified.Minor.IsZero() {
		g.NoteVerified(st, n)
	}
	g.CleanUp(ctx, st)
	return errors.Join(errs...)
}

// restore switches back if the hold has failed: a package's selection is still in place, or its kubelet was started.
func (g Runner) restore(r policy.Reaction, t policy.Transaction, try attempt) error {
	n, err := g.look()
	if err != nil {
		return err
	}
	started := !t.Overwritten.IsZero() && (n.Unit.Process.Minor == t.Overwritten || n.Unit.State == service.Failing)
	if r.Reselect.IsZero() && (!started || !n.Kubelets.Usable(t.Before.Selected)) {
		return nil
	}
	_, err = try(version.Build{Minor: t.Before.Selected}, g.unchecked(n.Runs(t.Before.Selected)), finding.Finding{})
	return err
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
