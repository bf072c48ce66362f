// Package units enables and removes systemd units by their files, since a tree has no systemd to ask.
package units

import (
	"errors"
	"path"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
)

// Ours.
const (
	Boot        = "kubelet-switch-boot.service"
	NoticeTimer = "kubelet-switch-notice.timer"
	Hold        = "kubelet-switch-hold.service"
	UpdatePath  = "kubelet-switch-update.path"
	// Resume stands in for Boot during a switch on a node where that is not installed.
	Resume = "kubelet-switch-resume.service"
)

// Always are those that an installation enables.
var Always = []string{Boot, NoticeTimer, Hold, UpdatePath}

// Link is the link that enables a unit.
func Link(dir, unit string) string {
	target := "multi-user.target"
	switch {
	case unit == Hold:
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

// Enable does nothing for a unit that has no file.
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

// Remove takes out a unit of ours that no package owns.
func Remove(d edits.Disk, unit string) error {
	return errors.Join(d.Remove(Link(paths.AdminUnits, unit)), d.Remove(path.Join(paths.AdminUnits, unit)))
}

// Active reads the link that systemd keeps while a unit runs. Unlike a call over D-Bus, that never waits.
func Active(d edits.Disk, unit string) bool {
	return d.Has(path.Join(paths.Invocations, "invocation:"+unit))
}
