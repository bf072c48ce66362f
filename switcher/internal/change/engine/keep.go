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

// RunningFile is the binary of the running kubelet, even if an update has replaced it. Its Problem says if there is none.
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

// keepRunning copies a kubelet that runs well to the store, so that an update which replaces or removes it
// can be undone. That takes a loader which can start the copy.
func (e *Engine) keepRunning(ctx context.Context, n facts.Node) error {
	p := n.Unit.Process
	if !n.Control.Pins || n.Unit.State != service.Running || !p.Stable || p.Pin != "" || p.Minor.IsZero() {
		return nil
	}
	k := e.RunningFile(ctx, n)
	if k.Unasked != "" {
		return errors.New("it " + k.Unasked)
	}
	// Another build of the same version may be there: one that was added, or the way back from this very one.
	other, taken := n.Kubelets.Get(version.Pinned(k.Version))
	isRollbackTarget := n.State.Reversible != nil && n.State.Reversible.FromPin == k.Version
	if k.Problem != "" || taken && (!other.Kept || isRollbackTarget || n.Pin == k.Version) {
		return nil
	}
	e.Progress("keeping a copy of kubelet " + k.Version)
	return e.Observer.Store().Keep(k)
}

// KeepRollbackTarget keeps the running kubelet, and drops the copies that are no longer needed. The finding says why no
// copy is kept. The caller holds the lock.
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
		if k.Kept && plan.Needed(n, k.Pin) == "" {
			_ = e.Observer.Store().Remove(k.Pin) // the next switch tries again
		}
	}
	if err := e.keepRunning(ctx, n); err != nil {
		found = append(found, finding.Rollback.Warning("no copy of the running kubelet is kept, so an update that replaces or removes it can't be undone: "+err.Error()).
			WithHint("fix the cause, and run: kubelet-switch install"))
	}
	return found
}

// storeSystem gives the loader its copy of the system's kubelet, if a switch may start that.
func (e *Engine) storeSystem(n facts.Node, r *state.Record) error {
	k, _ := n.Kubelets.Get(n.System.Build())
	if k.Source != binaries.FromSystem || !n.Control.Pins || k.Pin != r.Pin && k.Pin != r.BackPin {
		return nil
	}
	e.Progress("copying " + k.Path + " to the store")
	if err := e.Observer.Store().Keep(k); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return nil
}

// NoteSystem records the distribution's one kubelet and its ExecStart, and reports whether they have changed.
func (e *Engine) NoteSystem(n facts.Node) (changed bool) {
	k, disk := n.System, e.Observer.Disk()
	now := fmt.Appendln(nil, k.Path, k.Version, k.ID.Size, k.Modified.Unix(), n.Control.Stale.Source)
	seen, _ := disk.Read(paths.Seen)
	if slices.Equal(seen, now) {
		return false
	}
	_ = disk.Write(paths.Seen, now, 0o644) // at worst the policy is applied again
	return true
}
