package switcher

import (
	"fmt"
	"os"

	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/loader"
	"kubelet-switch/switcher/internal/paths"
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
	if selected, why := loader.Selection(roots, os.LookupEnv); selected.IsZero() {
		failure.Cause, failure.Remedy = fmt.Sprintf("%s: %s", why.Source, why.Message), why.Hint
	} else {
		err := loader.Exec(roots, selected, args)
		failure.Cause, failure.Missing = fmt.Sprintf("%s selects %s, and %s can't be run: %v", paths.Sysconfig, selected, inventory.Path(selected), err), true
	}
	kubelets, _ := inventory.Scan(roots)
	failure.Installed = kubever.Join(kubelets.Minors())
	return failure
}
