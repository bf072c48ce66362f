package switcher

import (
	"errors"
	"os"
	"path"
	"slices"

	"kubelet-switch/switcher/internal/atomicfile"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/systemd"
)

const (
	bootUnit    = "kubelet-switch-boot.service"
	noticeTimer = "kubelet-switch-notice.timer"
	// resumeUnit stands in for bootUnit during a switch on a node where that is not installed.
	resumeUnit = "kubelet-switch-resume.service"
)

// wantsLink is the link that enables a unit. It is made by hand, as in a tree there is no systemd to ask.
func wantsLink(dir, unit string) string {
	target := "multi-user.target"
	if path.Ext(unit) == ".timer" {
		target = "timers.target"
	}
	return path.Join(dir, target+".wants", unit)
}

func (m *machine) enabled(unit string) bool {
	return slices.ContainsFunc([]string{paths.AdminUnits, paths.VendorUnits}, func(dir string) bool {
		entry, _ := m.roots.Entry(wantsLink(dir, unit))
		_, err := os.Lstat(entry)
		return err == nil
	})
}

// unitFile returns the file that defines a unit, or nothing.
func (m *machine) unitFile(unit string) string {
	for _, dir := range paths.UnitDirs {
		if file := path.Join(dir, unit); m.roots.Exists(file) {
			return file
		}
	}
	return ""
}

func (m *machine) enable(unit string) error {
	entry, err := m.roots.Entry(wantsLink(paths.AdminUnits, unit))
	if err != nil || m.enabled(unit) || m.unitFile(unit) == "" {
		return err
	}
	return atomicfile.Symlink(m.unitFile(unit), entry)
}

// removeUnit takes out a unit of ours that no package owns.
func (m *machine) removeUnit(unit string) error {
	return errors.Join(m.remove(wantsLink(paths.AdminUnits, unit)), m.remove(path.Join(paths.AdminUnits, unit)))
}

func (m *machine) remove(file string) error {
	entry, err := m.roots.Entry(file)
	if err != nil {
		return err
	}
	return atomicfile.Remove(entry)
}

// write replaces the entry itself, not what a symlink there points to.
func (m *machine) write(file string, data []byte, mode os.FileMode) error {
	entry, err := m.roots.Entry(file)
	if err != nil {
		return err
	}
	return atomicfile.Write(entry, data, mode)
}

func (m *machine) reload() error {
	if m.systemd == nil {
		return nil
	}
	return m.systemd.Reload()
}

// guardBoot sees to it that a power cut from now on is followed by Boot. systemd needs no reload for that.
func (m *machine) guardBoot() error {
	if m.enabled(bootUnit) || !m.roots.Exists(paths.Worker) {
		return nil
	}
	if err := m.write(path.Join(paths.AdminUnits, resumeUnit), systemd.Unit(bootUnit, paths.Worker), 0o644); err != nil {
		return err
	}
	return m.enable(resumeUnit)
}

func (m *machine) unguardBoot() {
	if m.live {
		_ = m.removeUnit(resumeUnit) // one that stays finds nothing to do, and tries again
	}
}
