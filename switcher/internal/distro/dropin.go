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
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
)

// The hook and the units that notify kubelet-switch of the distribution's updates.
const (
	aptHook        = "/etc/apt/apt.conf.d/90kubelet-switch"
	watchService   = "kubelet-switch-system.service"
	watchPath      = "kubelet-switch-system.path"
	watchTimer     = "kubelet-switch-system.timer"
	changedPath    = "kubelet-switch-changed.path"
	changedService = "kubelet-switch-changed.service"
)

// bootOrder delays the boot unit until multi-user.target, which starts a system extension's kubelet through Upholds=.
// Any earlier, that kubelet would look as if it had been stopped on purpose.
const bootOrder = paths.AdminUnits + "/" + units.Boot + ".d/upheld.conf"

const dropInText = `# Written by kubelet-switch install: the unit's own ExecStart, with the loader as its program.
# It follows changes to that line, once they pass the checks. To remove this drop-in: kubelet-switch uninstall
[Service]
ExecStart=
ExecStart=%s
`

// Places omits /usr/bin, which belongs to packages, and all of /usr on a node with system extensions. A path where the
// program already exists is never omitted.
func (l adopted) Places(roots paths.Roots) []string {
	usr, _ := roots.Resolve("/usr")
	return slices.DeleteFunc(slices.Clone(paths.Programs), func(program string) bool {
		resolved, _ := roots.Resolve(program)
		return !roots.Exists(program) && (program == paths.Program || l.tool == extension && strings.HasPrefix(resolved, usr+"/"))
	})
}

func (adopted) Watchers() []string { return []string{watchTimer, watchPath, changedPath} }

// The units of a node with one kubelet: those that are enabled, and those that a watcher starts.
var (
	enabledUnits   = []string{watchTimer, watchPath, changedPath, units.Start}
	triggeredUnits = []string{watchService, changedService}
)

func (l adopted) unitFile(unit, program string) []byte {
	text := packaging.Adopted(unit, program, l.program.Path)
	if unit == watchPath && l.tool == apt { // the apt hook reports a new kubelet instead, in apt's own output
		return bytes.Replace(text, []byte("PathChanged="+l.program.Path+"\n"), nil, 1)
	}
	return text
}

func put(d edits.Disk, file string, data []byte) []Step {
	if old, _ := d.Read(file); bytes.Equal(old, data) {
		return nil
	}
	return []Step{{file, func() error { return d.Write(file, data, 0o644) }}}
}

func (l adopted) InstallLoader(_ context.Context, d edits.Disk, s Selection, _ binaries.Asker) (steps []Step, found []finding.Finding) {
	line, refusal := l.execStart(d.Roots)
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
	if target := path.Join("../..", s.Program); d.LinkTarget(ownLoader) != target { // relative, so it also works in a tree
		steps = append(steps, Step{ownLoader, func() error { return d.Link(target, ownLoader) }})
	}
	steps = append(steps, put(d, dropIn, fmt.Appendf(nil, dropInText, line))...)
	steps = append(steps, l.putShim(d)...)
	for _, unit := range slices.Concat(enabledUnits, triggeredUnits) {
		steps = append(steps, put(d, path.Join(paths.AdminUnits, unit), l.unitFile(unit, s.Program))...)
		if slices.Contains(enabledUnits, unit) && !units.Enabled(d, unit) {
			steps = append(steps, Step{units.Link(paths.AdminUnits, unit), func() error { return units.Enable(d, unit) }})
		}
	}
	if l.tool == extension {
		steps = append(steps, put(d, bootOrder, packaging.Adopted(path.Base(bootOrder), s.Program, l.program.Path))...)
	}
	if l.tool == apt {
		steps = append(steps, put(d, aptHook, packaging.Adopted(path.Base(aptHook), s.Program, l.program.Path))...)
	}
	return steps, nil
}

// execStart returns the ExecStart line for the drop-in, or a finding that says why none can be written.
func (l adopted) execStart(roots paths.Roots) (string, finding.Finding) {
	unit, err := unitWithoutDropIn(roots)
	at := unit.Program().Source
	line, copied := unit.StartedBy(ownLoader)
	switch {
	case err != nil:
		return "", finding.Config.Error(err.Error())
	case l.program.Kind == launch.Wrapper:
		return "", l.foreign().At(at)
	case at.File == "":
		return "", finding.Config.Error("there is no " + launch.UnitName + " with an ExecStart to take over").WithHint("install the distribution's kubelet and its unit first, and unmask it")
	case !copied:
		return "", finding.Config.Error(launch.UnitName + " has several commands, or one whose program can't be distinguished from its arguments").At(at).
			WithHint("give it one ExecStart that begins with the kubelet's path, and make any other an ExecStartPre")
	case path.Ext(at.File) == ".conf" && path.Base(at.File) > path.Base(dropIn):
		return "", finding.Config.Error("this drop-in sets ExecStart, and would override kubelet-switch's drop-in").At(at).WithHint("give it a name that sorts before " + path.Base(dropIn))
	}
	return line, finding.Finding{}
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
	for _, unit := range slices.Concat(enabledUnits, triggeredUnits) {
		leaving = append(leaving, units.Link(paths.AdminUnits, unit), path.Join(paths.AdminUnits, unit))
	}
	for _, file := range leaving {
		if d.Has(file) {
			steps = append(steps, Step{file, func() error { return d.Remove(file) }})
		}
	}
	return steps, nil
}

// wouldChange returns a refusal if removing the loader would replace the selected stored build with another kubelet, or
// none.
func wouldChange(l Names, s Selection) []finding.Finding {
	next := s.Without
	switch {
	case s.Build.Pin == "" || next.Version == s.Build.Pin:
		return nil
	case next.Version == "":
		return []finding.Finding{finding.Binary.Error(fmt.Sprintf("kubelet %s is selected from the store, and without kubelet-switch's loader the unit would have no working kubelet", s.Build)).
			WithHint("first have the distribution install a kubelet as " + l.Path(s.Build.Minor) + ", and use it")}
	}
	return []finding.Finding{finding.Binary.Error(fmt.Sprintf("kubelet %s is selected, and without kubelet-switch's loader the unit would start %s, which is %s, unchecked", s.Build, next.Path, next.Version)).
		WithHint(fmt.Sprintf("first run: kubelet-switch use %s; or have the distribution install %s", strings.TrimPrefix(next.Version, "v"), s.Build))}
}
