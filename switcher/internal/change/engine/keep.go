package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// RunningFile returns the binary of the running kubelet, even if an update has replaced it on disk. If there is no such
// binary, the result's Problem says so.
func (e *Engine) RunningFile(ctx context.Context, n facts.Node) binaries.Kubelet {
	p := n.Unit.Process
	k, installed := n.Kubelets.Get(p.Build())
	if !installed || p.Replaced {
		k = binaries.Open(p.Minor, p.Exe)
	}
	file := binaries.Kubelets{k}
	file.Probe(ctx, e.Observer.Version, p.Minor)
	return file[0]
}

// keepRunning copies the running kubelet to the store if it is stable, so that an update which replaces or removes it can
// be undone. This requires a loader that can start the copy.
func (e *Engine) keepRunning(ctx context.Context, n facts.Node) error {
	p := n.Unit.Process
	if !n.Control.Pins || n.Unit.State != service.Running || !p.Stable || p.Pin != "" || p.Minor.IsZero() {
		return nil
	}
	k := e.RunningFile(ctx, n)
	if k.Unasked != "" {
		return errors.New("it " + k.Unasked)
	}
	if k.Problem != "" || k.Version == "" {
		return nil
	}
	e.Progress("keeping a copy of kubelet " + k.Version)
	pin := n.Kubelets.PinOf(k)
	if v := n.State.Verified; !n.Kubelets.Has(v.Stored()) && v.Version == k.Version && v.Modified == k.Modified.Unix() {
		pin = v.Stored().Pin // its copy was deleted, and an undo looks for that name
	}
	return e.Observer.Store().Keep(k, pin)
}

// RestoreCopy puts a selected kubelet back that is missing from the store, from the running process or from the distribution's
// kubelet of that version. It reports whether there was one. The caller holds the lock.
func (e *Engine) RestoreCopy(ctx context.Context, n facts.Node) (bool, error) {
	own, _ := n.Distributions(n.Selection())
	sources := binaries.Kubelets{own}
	if n.Running() == n.Selected {
		sources = binaries.Kubelets{e.RunningFile(ctx, n), own}
	}
	for _, k := range sources {
		if n.Pin != "" && k.Source != binaries.FromStore && k.Problem == "" && k.Version == version.Reported(n.Pin) {
			e.Report.Log(true, "the selected kubelet "+n.Selection().String()+" is missing from the store or damaged, so it is copied there again")
			return true, e.Observer.Store().Keep(k, n.Pin)
		}
	}
	return false, nil
}

// KeepRollbackTarget copies the running kubelet to the store, and removes the copies that are no longer needed. If the
// copy fails, a finding says why. The caller holds the lock.
func (e *Engine) KeepRollbackTarget(ctx context.Context, st *state.State) (found []finding.Finding) {
	if !e.Observer.Control().Pins {
		return nil
	}
	n, err := e.Observer.Node(st)
	if err != nil || st.Current != nil {
		return nil
	}
	e.Observer.Store().Sweep()
	for _, k := range n.Kubelets {
		if k.Automatic && plan.Needed(n, k.Pin) == "" {
			_ = e.Observer.Store().Remove(k.Pin) // the next switch tries again
		}
	}
	if err := e.keepRunning(ctx, n); err != nil {
		found = append(found, finding.Rollback.Warning("no copy of the running kubelet is kept, so an update that replaces or removes it can't be undone: "+err.Error()).
			WithHint("fix the cause, and run: kubelet-switch install"))
	}
	return found
}

// StoreSystem copies the distribution's kubelet to the store, for the loader, if it is one of the needed versions.
func (e *Engine) StoreSystem(n facts.Node, needed ...string) error {
	k, _ := n.Kubelets.Get(n.System.Build())
	if k.Source != binaries.FromSystem || !n.Control.Pins || !slices.Contains(needed, k.Pin) {
		return nil
	}
	e.Progress("copying " + k.Path + " to the store")
	if err := e.Observer.Store().Keep(k, k.Pin); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return nil
}

// NoteSystem records the distribution's single kubelet and its ExecStart, and reports whether they have changed.
func (e *Engine) NoteSystem(n facts.Node) (changed bool) {
	k, disk := n.System, e.Observer.Disk()
	now := fmt.Appendln(nil, k.Path, k.Version, k.ID.Size, k.Modified.Unix(), n.Control.Stale.Source)
	announced, _ := disk.Read(paths.Announced)
	if slices.Equal(announced, now) {
		return false
	}
	_ = disk.Write(paths.Announced, now, 0o644) // at worst it is announced again
	return true
}
