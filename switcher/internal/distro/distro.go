// Package distro holds everything that differs between distributions: where kubelets are installed, how one is
// selected, what starts the loader, which tools install a kubelet, and how OS snapshots work. No other package knows
// these details.
package distro

import (
	"context"
	"errors"
	"io/fs"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"

	"kubelet-switch/switcher/internal/kubelet/sysconfig"
)

// Names is the part of a layout that does no I/O.
type Names interface {
	// Loader is the program that the kubelet's unit starts.
	Loader() string
	// Path is where the distribution installs the kubelet of a minor.
	Path(version.Minor) string
	// SelectionFile is the file that holds the selection. The operator may keep other settings in it.
	SelectionFile() string
	// Selects returns the build that the selection file's content selects. If there is none, the finding says why.
	Selects(data []byte, env Env) (version.Build, finding.Finding)
	// Select returns the content with a build selected. On failure it returns nil, and the finding says why.
	Select(data []byte, b version.Build) ([]byte, finding.Finding)
	// Command returns the command that an operator runs for a task, or "" if the task doesn't apply to this layout.
	Command(Task, version.Minor) string
	Hooks() []Hook
}

// Layout is one kind of node.
type Layout interface {
	Names
	// Unit reads kubelet.service from its files.
	Unit(launch.Tree) (launch.Unit, error)
	// Control reports how the selection affects the unit, given the program that the unit starts.
	Control(paths.Roots, launch.Program) Control
	// Kubelets lists the distribution's kubelets in version order, without running any.
	Kubelets(paths.Roots) (binaries.Kubelets, error)
	// Overwriters are the packages whose scripts write the selection.
	Overwriters(paths.Roots) Overwriters
	// BootedSnapshot returns the ID of the running OS snapshot, or 0 if there is none. Newer snapshots have larger IDs.
	BootedSnapshot() uint64
	// PendingSnapshot is nil if the next boot uses the running system.
	PendingSnapshot() *Pending
	// Places are the paths where this program may be installed, in order of preference.
	Places(paths.Roots) []string
	// MendLoader returns the steps that the gate and the reconciler take by themselves, so that the unit can start a stored
	// kubelet. program is where this program is installed. It only reads a few files.
	MendLoader(d edits.Disk, program string) []Step
	// InstallLoader returns the steps that make the unit start this program, or the findings that prevent it.
	InstallLoader(context.Context, edits.Disk, Selection, binaries.Asker) ([]Step, []finding.Finding)
	// RemoveLoader returns the steps that restore the distribution's own setup, or the findings that prevent it.
	RemoveLoader(edits.Disk, Selection) ([]Step, []finding.Finding)
}

// Control describes how much the selection controls what the unit starts.
type Control struct {
	// Pins means that the loader can start a stored build.
	Pins bool
	// Own means that the unit starts the distribution's only kubelet directly, so that kubelet counts as selected.
	Own bool
	// Refusal says why the unit can't be taken over. Stale says how it changed after the takeover. Either may be zero.
	Refusal, Stale finding.Finding
	// DropIn is the file that has a copy of the unit's own arguments. Renewed is its new content, if those have changed.
	DropIn  string
	Renewed []byte
	// Bypassed means that the kubelet on the PATH is the distribution's, whichever is selected.
	Bypassed bool
}

// Env looks up a variable in the environment that the loader starts with.
type Env = sysconfig.Env

// Task is something that an operator does with the distribution's tools.
type Task int

const (
	InstallKubelet Task = iota
	ReinstallKubelet
	InstallKubeadm // openSUSE has no such task, since its packages keep the one kubeadm at the newest minor version
	AddToSnapshot
	DropSnapshot
	InstallOnReadOnly // install kubelet-switch's own packages where /usr is read-only
)

// Hook is a kubelet-switch script that another program calls.
type Hook struct {
	Name, Path string
	// Caller is a path that exists if the other program is installed.
	Caller string
}

// Step changes one path.
type Step struct {
	Path string
	Do   func() error
}

// Selection describes what kubelet-switch's loader would start.
type Selection struct {
	Build version.Build
	// Unselected says why Build is zero.
	Unselected finding.Finding
	Usable     bool
	Env        Env
	// Own has the same meaning as Control.Own.
	Own bool
	// Without is the distribution's kubelet that the unit would start without kubelet-switch's loader, if there is one.
	Without binaries.Kubelet
	// Program is where this program is installed.
	Program string
	// Image means that the files are those of an OS image, so that Build is not stored.
	Image bool
}

// Selected returns the selected kubelet, or why there is none.
func Selected(l Names, roots paths.Roots, env Env) (version.Build, finding.Finding) {
	data, err := roots.Read(l.SelectionFile())
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return version.Build{}, Unreadable(l, err)
	}
	selected, why := l.Selects(data, env)
	if selected.IsZero() && missing {
		why.Message += ": the file does not exist"
	}
	return selected, why
}

// Pin returns the stored build that a selection file names, even if the pin doesn't currently apply.
func Pin(data []byte) version.Build { return sysconfig.Pin(data) }

// PathOf is the file that the loader runs for a build.
func PathOf(l Names, b version.Build) string {
	if b.Pin != "" {
		return binaries.StorePath(b.Pin)
	}
	return l.Path(b.Minor)
}

// Unreadable returns the finding for a selection file that can't be read or parsed.
func Unreadable(l Names, err error) finding.Finding {
	return finding.Sysconfig.Error(err.Error()).At(finding.Source{File: l.SelectionFile()}).WithHint("correct the file by hand")
}
