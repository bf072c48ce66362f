// Package loader tells which kubelet is selected, and becomes it. It uses no network, lock or write, and
// imports nothing that is slow to start: see package early.
package loader

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
)

// Exec becomes a kubelet, with this process's environment. It returns only if it can't.
func Exec(roots paths.Roots, minor kubever.Minor, args []string) error {
	program, err := roots.Resolve(inventory.Path(minor))
	if err != nil {
		return err
	}
	// The name tells which kubelet runs to those who may not look at the process's file.
	return syscall.Exec(program, append([]string{inventory.Path(minor)}, args...), os.Environ())
}

// Selection returns the selected kubelet, or why there is none.
func Selection(roots paths.Roots, env sysconfig.Env) (kubever.Minor, finding.Finding) {
	data, readErr := roots.Read(paths.Sysconfig)
	if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
		return kubever.Minor{}, Unreadable(readErr)
	}
	selected, err := sysconfig.Selected(data, env)
	if err == nil {
		return selected, finding.Finding{}
	}
	f := Unreadable(err)
	if readErr != nil {
		f.Message += ": the file does not exist"
	}
	return kubever.Minor{}, f
}

// Unreadable is the finding for an error in reading or editing the selection.
func Unreadable(err error) finding.Finding {
	f := finding.Sysconfig.Error(err.Error()).At(finding.Source{File: paths.Sysconfig}).WithHint("correct the file by hand")
	if e, ok := errors.AsType[*sysconfig.Error](err); ok {
		if f.Message, f.Line = e.Cause, e.Line; e.Editable {
			f.Hint = "select a kubelet: kubelet-switch use VERSION"
		}
	}
	return f
}
