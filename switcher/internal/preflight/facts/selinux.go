package facts

import (
	"slices"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

// Model returns the program whose SELinux label decides the kubelet's domain: what the distribution's unit starts. The
// loader and each stored kubelet get its label. If it is gone, the loader still has that label.
func (o *Observer) Model() selinux.Model {
	own, _ := o.Layout.Kubelets(o.Roots) // Node reports the error
	return selinux.ModelOf(o.Roots, slices.Concat([]string{o.Layout.Path(version.Minor{})}, own.Paths(), []string{o.Layout.Loader()})...)
}

// starts asks SELinux about a start of each kubelet through the loader, and about a start as the distribution makes it.
func (l Live) starts() (all map[string]selinux.Start, own selinux.Start) {
	// Node reports these errors.
	kubelets, _ := l.Kubelets(paths.Host)
	stored, _ := binaries.Store{Roots: paths.Host}.List()
	all = map[string]selinux.Start{}
	if loader, _ := paths.Host.Resolve(l.Loader()); paths.Host.Exists(l.Loader()) {
		for _, k := range append(kubelets, stored...) {
			all[k.Path] = selinux.Trace(loader, k.Path)
		}
	}
	return all, selinux.Trace(l.Path(version.Minor{}))
}
