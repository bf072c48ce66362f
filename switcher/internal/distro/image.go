package distro

import (
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/sys/paths"
)

// imageSelection is the selection file of an OS image, which can't have a store: /var is not part of an update. It names
// no version, so it is the same in each image, and ostree keeps the node's own selection in its place.
const imageSelection = "# The kubelet that the loader starts. In a new image this is the distribution's, until its first start.\n"

// IsOSTree reports whether a system is deployed from images, as with bootc and Fedora CoreOS.
func IsOSTree(roots paths.Roots) bool {
	return slices.ContainsFunc([]string{"/usr/bin/bootc", "/usr/lib/bootc", "/ostree", "/usr/lib/ostree/prepare-root.conf"}, roots.Exists)
}

// FromImage reports whether a node is still as install left its image, with no stored kubelet selected.
func FromImage(roots paths.Roots) bool {
	data, _ := roots.Read(ownSelection)
	return string(data) == imageSelection
}

// ImageKubelet returns the kubelet that the loader starts as long as FromImage is true, and otherwise "".
func ImageKubelet(roots paths.Roots) string {
	if !FromImage(roots) {
		return ""
	}
	return adopt(roots).program.Path
}

// InVar reports whether a path leads into /var, as /usr/local and /opt do on Fedora CoreOS.
func InVar(roots paths.Roots, file string) bool {
	resolved, _ := roots.Resolve(file)
	dir, _ := roots.Resolve("/var")
	return strings.HasPrefix(resolved, dir+"/")
}
