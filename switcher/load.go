package switcher

import (
	"fmt"
	"os"
	"syscall"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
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
	roots, err := rootsOf(root)
	if err != nil {
		return LoadError{Cause: err.Error(), Installed: "none", Remedy: "unset KUBELET_SWITCH_ROOT"}
	}
	state.Store{Roots: roots}.AwaitRelease()
	l := distro.OfLoader(roots)
	selected, why := distro.Selected(l, roots, os.LookupEnv)
	failure := LoadError{Cause: fmt.Sprintf("%s: %s", why.Source, secret.Hide(why.Message)), Remedy: why.Hint}
	if !selected.IsZero() {
		name := distro.PathOf(l, selected)
		program, err := roots.Resolve(name)
		if err == nil {
			// The name tells which kubelet runs to those who may not look at the process's file.
			err = syscall.Exec(program, append([]string{name}, args...), os.Environ())
		}
		failure.Cause = fmt.Sprintf("%s selects %s, and %s can't be run: %v", l.SelectionFile(), selected, name, err)
		failure.Remedy, failure.Missing = "select one: kubelet-switch use VERSION", true
	}
	kubelets, _ := distro.Choose(roots).Kubelets(roots)
	stored, _ := binaries.Store{Roots: roots}.List()
	kubelets = append(kubelets.Of(binaries.FromPackage), stored...)
	kubelets.Sort()
	failure.Installed = version.Join(kubelets.Minors())
	return failure
}
