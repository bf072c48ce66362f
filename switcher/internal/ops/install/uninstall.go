package install

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/systemd"
)

// Uninstall removes only what no package owns. Unless it purges, the binary, the history and the store stay. The settings always do.
func Uninstall(ctx context.Context, e *engine.Engine, purges, dryRun bool) (Installation, error) {
	if !dryRun {
		unlock, err := e.Lock(ctx, engine.NewJob(engine.Options{}, plan.Goal{}, "uninstall"), false)
		if err != nil {
			return Installation{}, err
		}
		defer unlock()
	}
	n, err := e.Observer.Node(e.Store.Peek())
	if err != nil {
		return Installation{}, err
	}
	w := work{disk: e.Observer.Disk(), dryRun: dryRun}
	if n.Pin != "" {
		e.Observer.Probe(ctx, &n, n.Selected)
	}
	w.steps, w.findings = e.Observer.Layout.RemoveLoader(w.disk, selection(n))
	for _, unit := range systemd.Names() {
		if file := path.Join(paths.AdminUnits, unit); w.disk.Has(file) {
			w.remove(units.Link(paths.AdminUnits, unit))
			w.remove(file)
		}
	}
	packaged := w.disk.Has(path.Join(paths.VendorUnits, units.Boot))
	files := append(units.Retired(), paths.Notice)
	if !packaged {
		files = append(files, paths.Choice)
		for _, h := range e.Observer.Layout.Hooks() {
			files = append(files, h.Path)
		}
	}
	for _, file := range files {
		w.remove(file)
	}
	w.removeManuals()
	owned := packaged || w.disk.Has(debianFiles)
	if purges {
		w.checkPurge(n, owned)
	}
	done, err := w.do(e)
	if err != nil || !done.OK {
		return done, err
	}
	if !dryRun && !packaged {
		endReconciler(ctx, e)
	}
	if !purges {
		return done, nil
	}
	purged := w.toPurge(owned)
	done.Changed, done.Paths = done.Changed || purged != nil, append(done.Paths, purged...)
	if dryRun {
		return done, nil
	}
	return done, purge(e.Observer.Roots, purged, n.Kubelets.Of(binaries.FromStore).Paths())
}

// endReconciler returns once the reconciler has ended. It may be waiting for the lock or for the package manager, and would
// then write its files again.
func endReconciler(ctx context.Context, e *engine.Engine) {
	const stopLimit = 2 * time.Minute // by default, systemd kills a unit after 90 seconds
	ctx, cancel := context.WithTimeout(ctx, stopLimit)
	defer cancel()
	e.Systemd.Retire(units.Boot)
	for ctx.Err() == nil {
		if busy, err := e.Systemd.Busy(units.Boot); !busy || err != nil {
			return
		}
		time.Sleep(service.Poll)
	}
}

// debianFiles exists while dpkg has the package kubelet-switch.
const debianFiles = "/var/lib/dpkg/info/kubelet-switch.list"

func (w *work) checkPurge(n facts.Node, packaged bool) {
	if n.State.Current != nil {
		w.findings = append(w.findings, finding.Rollback.Error("a switch to "+n.State.Current.To.String()+" was interrupted, and its record is needed to finish it").
			WithHint("first run: kubelet-switch use "+n.Selection().String()))
	}
	if packaged {
		w.findings = append(w.findings, finding.Config.Warning(paths.Program+" stays, since a package owns it").WithHint("remove the package kubelet-switch"))
	}
}

func (w *work) toPurge(packaged bool) (files []string) {
	for _, file := range slices.Concat(paths.Programs, []string{paths.State, path.Dir(paths.OtherStore), path.Dir(paths.Cache), path.Dir(paths.Choice), paths.Run}) {
		if w.disk.Has(file) && !strings.HasPrefix(file, paths.State+"/") && (file != paths.Program || !packaged) {
			files = append(files, file)
		}
	}
	return files
}

// purge comes last, because it can't be reverted.
func purge(roots paths.Roots, files, stored []string) error {
	if files == nil {
		return nil
	}
	for _, program := range slices.Concat(paths.Programs, stored, []string{paths.Worker}) {
		_ = selinux.Forget(roots, program) // a rule for a missing file has no effect
	}
	for _, file := range files {
		entry, err := roots.Entry(file)
		if err == nil {
			err = vfs.RemoveAll(entry)
		}
		if err != nil {
			return fmt.Errorf("kubelet-switch was uninstalled, but not all of it was deleted: %w", err)
		}
	}
	return nil
}
