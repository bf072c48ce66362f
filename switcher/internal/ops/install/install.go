// Package install installs the binary, the loader, the hooks and the units without a package, and uninstalls them. It
// never restarts the kubelet, and both operations can safely be repeated.
package install

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"kubelet-switch/packaging"
	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
	"kubelet-switch/systemd"
)

// Installation is what Install or Uninstall did.
type Installation struct {
	OK       bool              `json:"ok"`
	Changed  bool              `json:"changed"`
	Findings []finding.Finding `json:"findings"`
	// Paths were written or removed.
	Paths []string `json:"paths"`
}

// work holds the steps that are still to be done.
type work struct {
	disk     edits.Disk
	steps    []distro.Step
	findings []finding.Finding
	// image is the result of buildsImage.
	image bool
	// dryRun means that the steps are only listed.
	dryRun bool
	// prove, if set, runs after the steps. Its error reverts them.
	prove func() error
	// undo reverts what the steps change besides their own paths.
	undo []func() error
}

func (w *work) add(file string, do func() error) {
	w.steps = append(w.steps, distro.Step{Path: file, Do: do})
}

func (w *work) put(file string, data []byte, mode fs.FileMode) {
	if old, _ := w.disk.ReadWhole(file); !bytes.Equal(old, data) {
		w.add(file, func() error { return w.disk.Write(file, data, mode) })
	}
}

func (w *work) putSelf(e *engine.Engine, file string, mode fs.FileMode) {
	if !e.IsSelf(file) {
		w.add(file, func() error { return e.CopySelf(file, mode) })
	}
}

func (w *work) remove(file string) {
	if w.disk.Has(file) {
		w.add(file, func() error { return w.disk.Remove(file) })
	}
}

// do runs all steps or none: if one fails, the earlier ones are reverted.
func (w *work) do(e *engine.Engine) (Installation, error) {
	done := Installation{OK: finding.OK(w.findings), Findings: finding.Hide(append([]finding.Finding{}, w.findings...), e.Observer.Hide), Paths: []string{}}
	if !done.OK || len(w.steps) == 0 {
		return done, nil
	}
	if w.dryRun {
		for _, step := range w.steps {
			done.Changed, done.Paths = true, append(done.Paths, step.Path)
		}
		return done, nil
	}
	relabel := keepLoadersLabel(e.Observer)
	defer relabel()
	undo := w.undo
	for _, step := range w.steps {
		restore, err := w.disk.Keep(step.Path)
		if err == nil {
			err = step.Do()
		}
		if err != nil {
			return Installation{}, revertEdit(undo, err)
		}
		undo = append(undo, restore)
		done.Changed, done.Paths = true, append(done.Paths, step.Path)
	}
	if w.prove != nil {
		if err := w.prove(); err != nil {
			return Installation{}, revertEdit(undo, err)
		}
	}
	done.warn(e.Systemd.Reload(), "run: systemctl daemon-reload")
	for _, file := range done.Paths {
		if path.Dir(file) == paths.AdminUnits && path.Ext(file) != ".service" && !w.disk.Has(file) && !w.disk.Has(path.Join(paths.VendorUnits, path.Base(file))) {
			e.Systemd.Retire(path.Base(file))
		}
	}
	return done, nil
}

func revertEdit(undo []func() error, cause error) error {
	for _, restore := range slices.Backward(undo) {
		if err := restore(); err != nil {
			return fmt.Errorf("%w; some earlier steps stay, since they could not be reverted: %w", cause, err)
		}
	}
	return fmt.Errorf("%w; nothing was changed", cause)
}

// warn reports a systemd error as a warning, because the files are in place anyway.
func (i *Installation) warn(err error, hint string) {
	if err != nil {
		i.Findings = append(i.Findings, finding.Config.Warning("systemd has not loaded the change: "+err.Error()).WithHint(hint))
	}
}

func selection(n facts.Node) distro.Selection {
	s := distro.Selection{Build: n.Selection(), Unselected: n.Unselected, Usable: n.Kubelets.Usable(n.Selected), Env: n.Launch.LookupEnv, Own: n.Control.Own, Without: n.System}
	if packaged, ok := n.Kubelets.Get(version.Build{Minor: n.Selected}); ok {
		s.Without = packaged
	}
	return s
}

// Install installs kubelet-switch. It refuses if the new loader would start a different kubelet than the old one.
func Install(ctx context.Context, e *engine.Engine, dryRun bool) (Installation, error) {
	return install(ctx, e, buildsImage(e), dryRun)
}

func install(ctx context.Context, e *engine.Engine, image, dryRun bool) (Installation, error) {
	if !image && !dryRun {
		unlock, err := e.Lock(ctx, engine.NewJob(engine.Options{}, plan.Goal{}, "install"), false)
		if err != nil {
			return Installation{}, err
		}
		defer unlock()
	}
	st, stateErr := e.Store.Load()
	n, err := e.Observer.Node(st)
	if err != nil {
		return Installation{}, err
	}
	w := work{disk: e.Observer.Disk(), image: image, dryRun: dryRun}
	if n.Control.Refusal.ID != "" {
		w.findings = []finding.Finding{n.Control.Refusal}
		return w.do(e)
	}
	if !n.Written().IsZero() {
		e.Observer.Probe(ctx, &n, n.Selected)
	}
	w.putUnits(w.putPrograms(ctx, e, n))
	done, err := w.do(e)
	if err != nil || !done.OK || image || dryRun {
		return done, err
	}
	if stateErr == nil {
		done.Findings = append(done.Findings, noteWhatRuns(ctx, e, st)...)
	}
	if e.Systemd.Present() == nil {
		e.Wake()
	}
	for _, unit := range []string{units.Path, units.Timer} {
		done.warn(e.Systemd.Start(unit), "run: systemctl start "+unit)
	}
	return done, nil
}

// noteWhatRuns records and stores the running kubelet, so that the first update has a baseline and a rollback target.
func noteWhatRuns(ctx context.Context, e *engine.Engine, st *state.State) []finding.Finding {
	n, err := e.Observer.Node(st)
	if err != nil {
		return nil
	}
	if n.Runs(n.Selected) {
		e.Observer.Probe(ctx, &n, n.Selected)
		e.NoteVerified(st, n)
	}
	if n.System.Path != "" {
		e.NoteSystem(n)
	}
	if st.Current == nil && n.Kubelets.Usable(n.Selected) {
		e.SaveChoice(n.Choice())
	}
	defer e.Report.ReviseNotice(ctx)
	return e.KeepRollbackTarget(ctx, st)
}

// putPrograms adds the steps that install the binary, the loader and the hooks. It returns the binary's path for the units.
func (w *work) putPrograms(ctx context.Context, e *engine.Engine, n facts.Node) string {
	o, bin := e.Observer, path.Dir(paths.Program)
	byPackage := o.Layout.Command(distro.InstallOnReadOnly, n.Selected)
	if byPackage != "" && o.Roots.ReadOnly(bin) {
		w.findings = append(w.findings, finding.Config.Warning(bin+" is read-only, so the loader stays as it is, and updates are not guarded").
			WithHint("run: "+byPackage))
		if o.Roots.Exists(paths.Program) {
			return paths.Program
		}
		w.putSelf(e, paths.Worker, 0o700)
		w.label(selinux.ModelOf(o.Roots), paths.Worker)
		return paths.Worker
	}
	s, places := selection(n), w.places(o.Layout)
	i := slices.IndexFunc(places, func(program string) bool {
		return !o.Roots.NoExec(path.Dir(program)) && (e.IsSelf(program) || !o.Roots.ReadOnly(path.Dir(program)))
	})
	if i < 0 {
		w.findings = append(w.findings, finding.Config.Error("each place for this program is read-only or noexec: "+strings.Join(places, ", ")).
			WithHint("make one of their folders a link to a folder where programs may be written and run"))
		return ""
	}
	s.Program, s.Image = places[i], w.image
	w.putSelf(e, s.Program, 0o755)
	stored, _ := o.Store().List() // Node has reported the error
	w.label(o.Model(), append([]string{s.Program}, stored.Paths()...)...)
	w.putManuals(s.Program)
	if s.Own && !w.image {
		s.Build = w.keepOwn(ctx, e, n)
	}
	if !w.image {
		w.proveStart(o, o.Layout.Loader(), s.Build)
	}
	steps, found := o.Layout.InstallLoader(ctx, w.disk, s, o.Version)
	steps = slices.DeleteFunc(steps, func(step distro.Step) bool { return w.leavesOut(step.Path) })
	w.steps, w.findings = append(w.steps, steps...), found
	for _, h := range o.Layout.Hooks() {
		w.put(h.Path, packaging.Hook(h.Name), 0o755)
	}
	return s.Program
}

func (w *work) putUnits(program string) {
	for _, unit := range systemd.Names() {
		file := path.Join(paths.AdminUnits, unit)
		if !w.disk.Roots.Exists(path.Join(paths.VendorUnits, unit)) {
			w.put(file, systemd.Unit(unit, program), 0o644)
		} else if old, _ := w.disk.Read(file); unit == units.Start && bytes.Contains(old, []byte("kubelet-switch-changed")) { // it would hide the package's
			w.remove(units.Link(paths.AdminUnits, unit))
			w.remove(file)
		}
	}
	for _, unit := range units.Guards {
		if !units.Enabled(w.disk, unit) {
			w.add(units.Link(paths.AdminUnits, unit), func() error { return units.Enable(w.disk, unit) })
		}
	}
	for _, file := range units.Retired() {
		w.remove(file)
	}
}
