package install

import (
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/sys/paths"
)

// buildsImage reports whether the files are those of an OS image: this process runs in a container or a chroot with no
// systemd, or is given the tree of an ostree system. An installation there writes nothing to /var or /run.
func buildsImage(e *engine.Engine) bool {
	o := e.Observer
	if o.Tree {
		return distro.IsOSTree(o.Roots)
	}
	return o.Roots == paths.Host && !service.Booted()
}

// places returns the paths where this program may go. An image has no package that could own /usr/bin later.
func (w *work) places(l distro.Layout) []string {
	places := l.Places(w.disk.Roots)
	if !w.image {
		return places
	}
	return append(slices.DeleteFunc(places, w.leavesOut), paths.Program)
}

func (w *work) leavesOut(file string) bool { return w.image && distro.InVar(w.disk.Roots, file) }
