package install

import (
	"cmp"
	"errors"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

// label gives programs the model's SELinux label, for good. The first is this program, which an earlier step may write.
// It is also the loader, so its label decides the kubelet's domain.
func (w *work) label(model selinux.Model, programs ...string) {
	rules := selinux.RulesFile(w.disk.Roots)
	if rules == "" && !selinux.Enforcing() || w.disk.Has(programs[0]) && model.Labels(programs...) {
		return
	}
	w.undo = append(w.undo, selinux.Keep(w.disk.Roots, programs...))
	w.add(cmp.Or(rules, programs[0]), func() error { return model.Label(programs...) })
}

// keepLoadersLabel returns a function that labels the distribution's own loader as the loader is labelled now. Restoring
// that loader makes a new file, which gets the label of its folder.
func keepLoadersLabel(o *facts.Observer) func() {
	model, loader := o.Model(), o.Layout.Loader()
	return func() {
		if file, err := o.Roots.Entry(loader); err == nil && o.Disk().LinkTarget(loader) == "" {
			_ = model.Stamp(file) // it runs with either label
		}
	}
}

// proveStart has the installation reverted if SELinux would then keep the selected kubelet from running.
func (w *work) proveStart(o *facts.Observer, program string, selected version.Build) {
	if o.Roots != paths.Host || !selinux.Enforcing() || selected.IsZero() {
		return
	}
	own := selinux.Trace(o.Layout.Path(version.Minor{}))
	w.prove = func() error {
		loader, _ := o.Roots.Resolve(program) // Trace reports a missing file
		for _, f := range plan.Domain(selinux.Trace(loader, distro.PathOf(o.Layout, selected)), own) {
			if f.Severity == finding.Error {
				return errors.New(f.Message)
			}
		}
		return nil
	}
}
