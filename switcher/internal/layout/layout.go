// Package layout is all that differs from one distribution to the next: where kubelets lie, how one is
// selected, who starts the loader, and which tools bring another. No other package knows any of that.
package layout

import (
	"context"
	"errors"
	"io/fs"

	"kubelet-switch/switcher/internal/files"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
)

// Names is the part of a layout that does no I/O.
type Names interface {
	// Loader is the program that the kubelet's unit starts.
	Loader() string
	// Path is where the kubelet of a minor is installed.
	Path(kubever.Minor) string
	// SelectionFile holds the selection, and the operator's extra arguments.
	SelectionFile() string
	// Selects reads the selection file's content. The finding says why that selects none.
	Selects(data []byte, env Env) (kubever.Minor, finding.Finding)
	// Select returns the content with a minor selected. The finding says why that is nil.
	Select(data []byte, minor kubever.Minor) ([]byte, finding.Finding)
	// Command is what an operator types for a task.
	Command(Task, kubever.Minor) string
	Hooks() []Hook
}

// Layout is one kind of node.
type Layout interface {
	Names
	// Kubelets lists them in version order, without running any.
	Kubelets(paths.Roots) (inventory.Kubelets, error)
	// Overwriters are the packages whose scripts write the selection.
	Overwriters(paths.Roots) Overwriters
	// BootedSnapshot is larger than the id of any older OS snapshot, and 0 if the system has none.
	BootedSnapshot() uint64
	// PendingSnapshot is nil if the next boot uses the running system.
	PendingSnapshot() *Pending
	// InstallLoader returns the steps that have the unit start paths.Program, or why it must not.
	InstallLoader(context.Context, files.Disk, Selection, inventory.Asker) ([]Step, []finding.Finding)
	// RemoveLoader returns the steps that bring the distribution's own way back, or why they can't.
	RemoveLoader(files.Disk, Selection) ([]Step, []finding.Finding)
}

// Choose returns the layout of a node.
func Choose() Layout { return openSUSE{} }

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
	Minor kubever.Minor
	// Unselected says why Minor is none.
	Unselected finding.Finding
	Usable     bool
	Env        Env
}

// Selected returns the selected kubelet, or why there is none.
func Selected(l Names, roots paths.Roots, env Env) (kubever.Minor, finding.Finding) {
	data, err := roots.Read(l.SelectionFile())
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return kubever.Minor{}, Unreadable(l, err)
	}
	selected, why := l.Selects(data, env)
	if selected.IsZero() && missing {
		why.Message += ": the file does not exist"
	}
	return selected, why
}

// Unreadable is the finding for a selection file that is of no use.
func Unreadable(l Names, err error) finding.Finding {
	return finding.Sysconfig.Error(err.Error()).At(finding.Source{File: l.SelectionFile()}).WithHint("correct the file by hand")
}
