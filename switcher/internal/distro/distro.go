// Package distro is all that differs from one distribution to the next: where kubelets lie, how one is
// selected, who starts the loader, and which tools bring another. No other package knows any of that.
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
	// SelectionFile holds the selection. The operator may keep more in it.
	SelectionFile() string
	// Selects reads the selection file's content. The finding says why that selects none.
	Selects(data []byte, env Env) (version.Build, finding.Finding)
	// Select returns the content with a build selected. The finding says why that is nil.
	Select(data []byte, b version.Build) ([]byte, finding.Finding)
	// Command is what an operator types for a task. It is empty for one that such a node never needs.
	Command(Task, version.Minor) string
	Hooks() []Hook
}

// Layout is one kind of node.
type Layout interface {
	Names
	// Unit reads kubelet.service from its files.
	Unit(paths.Roots) (launch.Unit, error)
	// Control tells what follows from the program that the unit starts.
	Control(paths.Roots, launch.Program) Control
	// Kubelets lists the distribution's in version order, without running any.
	Kubelets(paths.Roots) (binaries.Kubelets, error)
	// Overwriters are the packages whose scripts write the selection.
	Overwriters(paths.Roots) Overwriters
	// BootedSnapshot is larger than the id of any older OS snapshot, and 0 if the system has none.
	BootedSnapshot() uint64
	// PendingSnapshot is nil if the next boot uses the running system.
	PendingSnapshot() *Pending
	// Places are where this program may be installed, the best first.
	Places(paths.Roots) []string
	// Watchers are the units that InstallLoader enables.
	Watchers() []string
	// InstallLoader returns the steps that have the unit start this program, or why it must not.
	InstallLoader(context.Context, edits.Disk, Selection, binaries.Asker) ([]Step, []finding.Finding)
	// RemoveLoader returns the steps that bring the distribution's own way back, or why they can't.
	RemoveLoader(edits.Disk, Selection) ([]Step, []finding.Finding)
}

// Control is how far a selection has a say in what the unit starts.
type Control struct {
	// Pins means that the loader can start a stored build.
	Pins bool
	// Own means that the unit starts the distribution's one kubelet itself, which thus is the selected one.
	Own bool
	// Refusal says why the unit can't be taken over, and Stale that it has changed since it was. Either may be zero.
	Refusal, Stale finding.Finding
}

// Env looks into the environment that the loader starts with.
type Env = sysconfig.Env

// Task is something that takes the distribution's tools.
type Task int

const (
	InstallKubelet Task = iota
	ReinstallKubelet
	AddToSnapshot
	DropSnapshot
	InstallOnReadOnly // our own packages, where /usr is read-only
)

// Hook is a script of ours that another program calls.
type Hook struct {
	Name, Path string
	// Caller is a path that shows that the other program is there.
	Caller string
}

// Step changes one path.
type Step struct {
	Path string
	Do   func() error
}

// Selection is what our loader would start.
type Selection struct {
	Build version.Build
	// Unselected says why Build is none.
	Unselected finding.Finding
	Usable     bool
	Env        Env
	// Own is as in Control.
	Own bool
	// Without is the distribution's kubelet that the unit would start without our loader, if there is one.
	Without binaries.Kubelet
	// Program is where this program is installed.
	Program string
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

// Pin returns the stored build that a selection file names, whether or not that counts just now.
func Pin(data []byte) version.Build { return sysconfig.Pin(data) }

// PathOf is the file that the loader runs for a build.
func PathOf(l Names, b version.Build) string {
	if b.Pin != "" {
		return binaries.StorePath(b.Pin)
	}
	return l.Path(b.Minor)
}

// Unreadable is the finding for a selection file that is of no use.
func Unreadable(l Names, err error) finding.Finding {
	return finding.Sysconfig.Error(err.Error()).At(finding.Source{File: l.SelectionFile()}).WithHint("correct the file by hand")
}
