package distro

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/packaging"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

const aptHook = "/etc/apt/apt.conf.d/90kubelet-switch"

// bootOrder delays the boot unit until multi-user.target, which starts a system extension's kubelet through Upholds=.
// Any earlier, that kubelet would look as if it had been stopped on purpose.
const bootOrder = paths.AdminUnits + "/" + units.Boot + ".d/upheld.conf"

// Places omits /usr/bin, which belongs to packages, and all of /usr on a node with system extensions. A path where the
// program already exists is never omitted.
func (l adopted) Places(roots paths.Roots) []string {
	usr, _ := roots.Resolve("/usr")
	return slices.DeleteFunc(slices.Clone(paths.Programs), func(program string) bool {
		resolved, _ := roots.Resolve(program)
		return !roots.Exists(program) && (program == paths.Program || l.tool == extension && strings.HasPrefix(resolved, usr+"/"))
	})
}

func put(d edits.Disk, file string, data []byte) []Step {
	if old, _ := d.Read(file); bytes.Equal(old, data) {
		return nil
	}
	return []Step{{file, func() error { return d.Write(file, data, 0o644) }}}
}

func (l adopted) InstallLoader(_ context.Context, d edits.Disk, s Selection, _ binaries.Asker) (steps []Step, found []finding.Finding) {
	text, refusal := l.takeover().text(d.Roots)
	if refusal.ID != "" {
		return nil, []finding.Finding{refusal}
	}
	if s.Own {
		if s.Build.IsZero() {
			return nil, []finding.Finding{cmp.Or(s.Unselected, finding.Binary.Error("the running kubelet does not report its version").WithHint(binaries.BusyHint))}
		}
		selection, _ := l.Select(nil, s.Build) // can't fail on an empty file
		if s.Image {
			selection = []byte(imageSelection)
		}
		steps = put(d, ownSelection, selection)
	}
	steps = slices.Concat(steps, linkLoader(d, s.Program), put(d, dropIn, text), l.putShim(d))
	if l.tool == extension {
		steps = append(steps, put(d, bootOrder, packaging.Adopted(path.Base(bootOrder), s.Program))...)
	}
	if l.tool == apt {
		steps = append(steps, put(d, aptHook, packaging.Adopted(path.Base(aptHook), s.Program))...)
	}
	return steps, nil
}

// MendLoader links the loader again, after the drop-in has found it gone.
func (adopted) MendLoader(d edits.Disk, program string) []Step {
	if !d.Has(dropIn) || path.Base(d.LinkTarget(ownLoader)) == path.Base(program) {
		return nil
	}
	return linkLoader(d, program)
}

func (l adopted) RemoveLoader(d edits.Disk, s Selection) (steps []Step, found []finding.Finding) {
	// Without a unit no kubelet starts, so removing the loader can't change the version.
	unit, _ := unitWithoutDropIn(d.Roots)
	if !s.Own && unit.Program().Source.File != "" && s.Usable {
		if found := wouldChange(l, s); found != nil {
			return nil, found
		}
	}
	leaving := slices.DeleteFunc(slices.Clone(shimPlaces), func(file string) bool { return !isShim(d.Roots, file) })
	leaving = append(leaving, dropIn, ownLoader, ownSelection, aptHook, bootOrder)
	return removing(d, leaving...), nil
}

func removing(d edits.Disk, files ...string) (steps []Step) {
	for _, file := range files {
		if d.Has(file) {
			steps = append(steps, Step{file, func() error { return d.Remove(file) }})
		}
	}
	return steps
}

// wouldChange returns a refusal if removing the loader would replace the selected stored build with another kubelet, or
// none.
func wouldChange(l Names, s Selection) []finding.Finding {
	next := s.Without
	switch {
	case s.Build.Pin == "" || next.Version == version.Reported(s.Build.Pin):
		return nil
	case next.Version == "":
		return []finding.Finding{finding.Binary.Error(fmt.Sprintf("kubelet %s is selected from the store, and without kubelet-switch's loader the unit would have no working kubelet", s.Build)).
			WithHint("first have the distribution install a kubelet as " + l.Path(s.Build.Minor) + ", and use it")}
	}
	return []finding.Finding{finding.Binary.Error(fmt.Sprintf("kubelet %s is selected, and without kubelet-switch's loader the unit would start %s, which is %s, unchecked", s.Build, next.Path, next.Version)).
		WithHint(fmt.Sprintf("first run: kubelet-switch use %s; or have the distribution install %s", strings.TrimPrefix(next.Version, "v"), s.Build))}
}
