// Package early makes a program that is called as kubelet become the selected one before main starts.
// Go initialises this package ahead of net/http and client-go, which saves a millisecond. If no kubelet
// can be run, the program goes on, and switcher.Load says why.
package early

import (
	"cmp"
	"os"
	"path/filepath"

	"kubelet-switch/switcher/internal/loader"
	"kubelet-switch/switcher/internal/paths"
)

func init() {
	if len(os.Args) == 0 || filepath.Base(os.Args[0]) != "kubelet" {
		return
	}
	root, err := filepath.Abs(cmp.Or(os.Getenv("KUBELET_SWITCH_ROOT"), "/"))
	if err != nil {
		return
	}
	if selected, _ := loader.Selection(paths.Under(root), os.LookupEnv); !selected.IsZero() {
		_ = loader.Exec(paths.Under(root), selected, os.Args[1:])
	}
}
