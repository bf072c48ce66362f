package engine

import (
	"cmp"
	"context"
	"errors"
	"path"

	"kubelet-switch/switcher/internal/change/phases"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
	"kubelet-switch/systemd"
)

// Run saves the record of a switch to disk, and runs the switch until it has an outcome. The caller holds the lock.
func (e *Engine) Run(ctx context.Context, st *state.State, r *state.Record) error {
	st.Current, r.Boot = r, e.Observer.Host.BootID()
	var err error
	if r.Restart {
		err = cmp.Or(e.Store.Reserve(), e.armBoot())
	}
	if err == nil {
		err = e.Store.Save(st)
	}
	if err != nil {
		st.Current = nil
		return err
	}
	state.LogTransition(e.Observer.Log, state.Checking, r.Phase)
	return e.advance(ctx, st, false)
}

// advance runs st.Current until it has an outcome. The command, the worker, the boot and the hooks all use it.
func (e *Engine) advance(ctx context.Context, st *state.State, resumed bool) error {
	o := e.Observer
	defer e.unpauseLoader()
	s := phases.Switch{
		State: st, Store: e.Store, Disk: o.Disk(), Kubelet: kubelet{e}, Cluster: cluster{e, st.Current.Kubeconfig}, Site: site{e, st},
		Workload: o.Workload, Announce: e.conclude, Hide: o.Hide, Progress: e.Progress, Log: o.Log, Boot: o.Host.BootID(), Resumed: resumed,
	}
	e.reload = st.Current.Reload
	r, err := s.Advance(ctx)
	if e.reload && (errors.Is(err, phases.ErrStartPending) || r != nil && !r.Restart) {
		err = errors.Join(err, e.Systemd.Reload())
	}
	e.reload = false
	if err != nil {
		return err
	}
	if r.Runs.Version != "" && r.Outcome != state.Failed {
		if booted := o.Host.BootedSnapshot(); booted > st.Snapshot {
			st.Snapshot = booted
			_ = e.Store.Save(st) // if this fails, the next boot detects the snapshot again
		}
		e.KeepGood(r.Started || r.Boot != s.Boot || r.AtStart)
	}
	e.Report.ReviseNotice(context.WithoutCancel(ctx))
	return nil
}

// conclude stores the choice of a switch that has ended, and announces it. After a crash, the resumed switch does so again.
func (e *Engine) conclude(r *state.Record) {
	succeeded := r.Outcome == state.Switched || r.Outcome == state.Selected
	if selected, err := e.Observer.Selection(); err == nil && r.Choice != nil && (succeeded || r.Automatic) {
		c := *r.Choice
		if c.Selected = selected; c.Wanted == selected || succeeded && r.Origin() != r.Target() {
			c.Wanted = version.Build{}
		}
		e.SaveChoice(c)
	}
	e.Report.Announce(r)
}

// armBoot makes sure that the boot unit runs after a power cut during the switch. systemd needs no reload for that.
func (e *Engine) armBoot() error {
	disk := e.Observer.Disk()
	if units.Enabled(disk, units.Boot) || !disk.Has(paths.Worker) {
		return nil
	}
	if err := disk.Write(path.Join(paths.AdminUnits, units.Resume), systemd.Unit(units.Boot, paths.Worker), 0o644); err != nil {
		return err
	}
	return units.Enable(disk, units.Resume)
}
