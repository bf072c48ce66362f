package switcher

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

// LoadError says why the loader could not start a kubelet.
type LoadError struct {
	Cause     string
	Installed string
	Remedy    string
	// Missing means that a kubelet is selected, and can't be run.
	Missing bool
}

// Load replaces this process with the selected kubelet, keeping the arguments and environment. It returns only on failure.
func Load(root string, args []string) LoadError {
	roots, err := rootsOf(root)
	if err != nil {
		return LoadError{Cause: err.Error(), Installed: "none", Remedy: "unset KUBELET_SWITCH_ROOT"}
	}
	state.Store{Roots: roots}.AwaitResume()
	l := distro.OfLoader(roots)
	name, selected, why := distro.ToLoad(roots, os.LookupEnv, binaries.Direct(time.Minute))
	failure := LoadError{Cause: fmt.Sprintf("%s: %s", why.Source, secret.Hide(why.Message)), Remedy: why.Hint}
	if name != "" {
		program, err := roots.Resolve(name)
		if err == nil {
			// argv[0] shows which kubelet runs, for users who may not read /proc/PID/exe.
			err = syscall.Exec(program, append([]string{name}, args...), os.Environ())
		}
		failure.Cause = fmt.Sprintf("%s selects %s, and %s can't be run: %v", l.SelectionFile(), cmp.Or(selected.String(), "the distribution's kubelet"), name, err)
		failure.Remedy, failure.Missing = "select one: kubelet-switch use VERSION", true
	}
	kubelets, _ := distro.Choose(roots).Kubelets(roots)
	stored, _ := binaries.Store{Roots: roots}.List()
	kubelets = append(kubelets.Of(binaries.FromPackage), stored...)
	kubelets.Sort()
	failure.Installed = version.Join(kubelets.Minors())
	return failure
}
