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
	Boot        = "kubelet-switch-boot.service"
	NoticeTimer = "kubelet-switch-notice.timer"
	Hold        = "kubelet-switch-hold.service"
	UpdatePath  = "kubelet-switch-update.path"
	VerdictPath = "kubelet-switch-verdict.path"
	// Start runs before the kubelet, on a node with one kubelet.
	Start = "kubelet-switch-start.service"
	// Resume replaces Boot during a switch, on a node where Boot is not installed.
	Resume = "kubelet-switch-resume.service"
)

// Common lists the units that an installation enables, apart from those of a node with one kubelet.
var Common = []string{Boot, NoticeTimer, Hold, UpdatePath, VerdictPath}

// Link returns the path of the symlink under dir that enables a unit.
func Link(dir, unit string) string {
	target := "multi-user.target"
	switch {
	case unit == Hold, unit == Start:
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
