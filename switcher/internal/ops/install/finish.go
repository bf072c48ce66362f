package install

import (
	"context"
	"errors"
	"path"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
)

// IsUnfinished reports whether Finish has work to do.
func IsUnfinished(e *engine.Engine) bool { return needsInstall(e) || mending(e) != nil }

// needsInstall is true if the installation was made in an image, which has no store, or by a release with other units.
func needsInstall(e *engine.Engine) bool {
	return distro.FromImage(e.Observer.Roots) || !e.Observer.Tree && e.Observer.Disk().Has(path.Join(paths.AdminUnits, units.RetiredTimer))
}

// mending returns the steps that let a guarded unit start a stored kubelet.
func mending(e *engine.Engine) []distro.Step {
	o := e.Observer
	i := slices.IndexFunc(paths.Programs, o.Roots.Exists)
	if i < 0 || o.Tree || o.Roots.System != o.Roots.Data || o.Policy == policy.Off || !units.Enabled(o.Disk(), units.Start) {
		return nil
	}
	return o.Layout.MendLoader(o.Disk(), paths.Programs[i])
}

// Finish does what an installation needs, and that could not be done when it was made, or has been lost since.
func Finish(ctx context.Context, e *engine.Engine) error {
	if !IsUnfinished(e) {
		return nil
	}
	unlock, err := e.Lock(ctx, engine.NewJob(engine.Options{}, plan.Goal{}, state.CleanUp), false)
	if err != nil {
		return err
	}
	defer unlock()
	var done Installation
	if needsInstall(e) {
		done, err = install(ctx, e, false, false)
	} else {
		w := work{disk: e.Observer.Disk(), steps: mending(e)}
		selected, _ := e.Observer.Selection()
		w.proveStart(e.Observer, paths.Programs[slices.IndexFunc(paths.Programs, e.Observer.Roots.Exists)], selected)
		done, err = w.do(e)
	}
	if first, refused := finding.FirstError(done.Findings); refused {
		return errors.New(first.Summary())
	}
	return err
}
