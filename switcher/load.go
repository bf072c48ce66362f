package switcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
)

// LoadError is why the loader could not become a kubelet.
type LoadError struct {
	Cause     string
	Installed string
	Remedy    string
	// Missing means that a kubelet is selected, and can't be run.
	Missing bool
}

// Load becomes the selected kubelet, with the same arguments and environment. It returns only if it can't.
func Load(root string, args []string) LoadError {
	roots, err := Options{Root: root}.roots()
	if err != nil {
		return LoadError{Cause: err.Error(), Installed: "none", Remedy: "unset KUBELET_SWITCH_ROOT"}
	}
	failure := LoadError{Remedy: "select one: kubelet-switch use VERSION"}
	if selected, why := selection(roots, os.LookupEnv); selected.IsZero() {
		failure.Cause, failure.Remedy = fmt.Sprintf("%s: %s", why.Source, why.Message), why.Hint
	} else {
		program, err := roots.Resolve(inventory.Path(selected))
		if err == nil {
			// The name tells which kubelet runs to those who may not look at the process's file.
			err = syscall.Exec(program, append([]string{inventory.Path(selected)}, args...), os.Environ())
		}
		failure.Cause, failure.Missing = fmt.Sprintf("%s selects %s, and %s can't be run: %v", paths.Sysconfig, selected, inventory.Path(selected), err), true
	}
	kubelets, _ := inventory.Scan(roots)
	failure.Installed = kubever.Join(kubelets.Minors())
	return failure
}

// selection returns the selected kubelet, or why there is none.
func selection(roots paths.Roots, env sysconfig.Env) (Minor, Finding) {
	data, readErr := roots.Read(paths.Sysconfig)
	if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
		return Minor{}, sysconfigFinding(readErr)
	}
	selected, err := sysconfig.Selected(data, env)
	if err == nil {
		return selected, Finding{}
	}
	f := sysconfigFinding(err)
	if readErr != nil {
		f.Message += ": the file does not exist"
	}
	return Minor{}, f
}

func sysconfigFinding(err error) Finding {
	f := finding.Sysconfig.Error(err.Error()).At(finding.Source{File: paths.Sysconfig}).WithHint("correct the file by hand")
	if e, ok := errors.AsType[*sysconfig.Error](err); ok {
		if f.Message, f.Line = e.Cause, e.Line; e.Editable {
			f.Hint = "select a kubelet: kubelet-switch use VERSION"
		}
	}
	return f
}
