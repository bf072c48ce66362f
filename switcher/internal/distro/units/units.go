// Package units names kubelet-switch's systemd units, and enables, inspects and removes units through their files. This
// also works in a tree, which has no running systemd.
package units

import (
	"errors"
	"path"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
)

// The units of kubelet-switch.
const (
	// Start is the gate, which runs before the kubelet.
	Start = "kubelet-switch-start.service"
	// Boot is the reconciler. Path and Timer start it too.
	Boot  = "kubelet-switch-boot.service"
	Path  = "kubelet-switch-boot.path"
	Timer = "kubelet-switch-boot.timer"
	// Resume replaces Boot during a switch, on a node where Boot is not installed.
	Resume = "kubelet-switch-resume.service"
)

// Guards are the units that an installation enables.
var Guards = []string{Start, Boot, Path, Timer}

// RetiredTimer is one of Retired that each installation had.
const RetiredTimer = "kubelet-switch-notice.timer"

// Retired returns the files of the units that release 0.2.0 installed, and this one has not.
func Retired() (files []string) {
	for _, name := range []string{"notice.timer", "notice.service", "update.path", "update.service", "verdict.path", "verdict.service", "hold.service",
		"system.timer", "system.path", "system.service", "changed.path", "changed.service"} {
		unit := "kubelet-switch-" + name
		files = append(files, Link(paths.AdminUnits, unit), path.Join(paths.AdminUnits, unit))
	}
	return append([]string{path.Join(paths.AdminUnits, launch.UnitName+".wants", "kubelet-switch-hold.service")}, files...)
}

// Link returns the path of the symlink under dir that enables a unit.
func Link(dir, unit string) string {
	target := "multi-user.target"
	switch {
	case unit == Start:
		target = launch.UnitName
	case path.Ext(unit) == ".timer":
		target = "timers.target"
	case path.Ext(unit) == ".path":
		target = "paths.target"
	}
	return path.Join(dir, target+".wants", unit)
}

// Enabled reports whether a unit starts at boot.
func Enabled(d edits.Disk, unit string) bool {
	return d.Has(Link(paths.AdminUnits, unit)) || d.Has(Link(paths.VendorUnits, unit))
}

// Enable makes a unit start at boot. It does nothing for a unit that has no file.
func Enable(d edits.Disk, unit string) error {
	if Enabled(d, unit) {
		return nil
	}
	for _, dir := range paths.UnitDirs {
		if file := path.Join(dir, unit); d.Roots.Exists(file) {
			return d.Link(file, Link(paths.AdminUnits, unit))
		}
	}
	return nil
}

// Remove disables and deletes a kubelet-switch unit that no package owns.
func Remove(d edits.Disk, unit string) error {
	return errors.Join(d.Remove(Link(paths.AdminUnits, unit)), d.Remove(path.Join(paths.AdminUnits, unit)))
}

// Active reports whether a unit is running, from the symlink that systemd keeps for it. Unlike D-Bus, this never blocks.
func Active(d edits.Disk, unit string) bool {
	return d.Has(path.Join(paths.Invocations, "invocation:"+unit))
}
