package distro

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"kubelet-switch/packaging"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
)

// The shim is a script named kubelet that comes before the distribution's kubelet on the PATH, and runs the loader. It is
// not a symlink, because copying a kubelet to its path would then overwrite kubelet-switch itself.

// shimPlaces are where the shim may go, in order of preference.
var shimPlaces = []string{"/usr/local/bin/kubelet", "/usr/local/sbin/kubelet"}

// searchPath is where root's shell looks for the kubelet, in order.
var searchPath = []string{"/usr/local/sbin/kubelet", "/usr/local/bin/kubelet", "/usr/sbin/kubelet", loader, "/opt/bin/kubelet"}

func shim() []byte { return packaging.File("adopted/kubelet") }

func isShim(roots paths.Roots, file string) bool { return bytes.Equal(head(roots, file), shim()) }

// onPath returns the file that the command kubelet runs, or "".
func onPath(roots paths.Roots) string {
	if i := slices.IndexFunc(searchPath, roots.Exists); i >= 0 {
		return searchPath[i]
	}
	return ""
}

// putShim returns the step that writes the shim, if there is a free and writable place for it.
func (l adopted) putShim(d edits.Disk) []Step {
	unit, _ := unitWithoutDropIn(d.Roots) // InstallLoader has reported the error
	// If the unit names its kubelet without a folder, the shim would be taken for the distribution's kubelet.
	if isShim(d.Roots, onPath(d.Roots)) || l.tool == extension || !strings.Contains(unit.Program().Text, "/") {
		return nil
	}
	for _, file := range shimPlaces {
		if !d.Has(file) && file != l.program.Path && d.Roots.TakesPrograms(path.Dir(file)) && onPath(d.Roots) != searchPath[0] {
			return []Step{{file, func() error { return d.Write(file, shim(), 0o755) }}}
		}
	}
	return nil
}
