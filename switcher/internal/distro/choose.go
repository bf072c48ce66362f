package distro

import (
	"bytes"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// OpenSUSE is the layout with kubelets side by side.
func OpenSUSE() Layout { return openSUSE{} }

// OfLoader is a fast version of Choose for the loader: it checks only one path.
func OfLoader(roots paths.Roots) Names {
	if roots.Exists(dropIn) {
		return adopted{}
	}
	return openSUSE{}
}

// Choose returns the layout of a node. It runs nothing.
func Choose(roots paths.Roots) Layout {
	if roots.Exists(dropIn) {
		return adopt(roots)
	}
	selection, _ := roots.Read(sysconfigFile)
	distribution := distributionOf(roots)
	maybeSUSE := distribution == nil || distribution.is("suse", "opensuse") || bytes.Contains(selection, []byte(sysconfig.Key))
	if kubelets, _ := (openSUSE{}).Kubelets(roots); maybeSUSE && len(kubelets) > 0 {
		return openSUSE{}
	}
	l := adopt(roots)
	empty := l.program == launch.Program{Path: loader, Kind: launch.Missing}
	if l.program.Kind == launch.Loader || empty && (maybeSUSE || roots.Exists("/usr/bin/zypper")) {
		return openSUSE{}
	}
	return l
}

// distribution holds the IDs of a system from os-release. It is nil if that file is missing.
type distribution []string

func distributionOf(roots paths.Roots) (names distribution) {
	data, err := roots.Read("/etc/os-release")
	if err != nil {
		data, _ = roots.Read("/usr/lib/os-release")
	}
	variables := launch.Variables(data)
	for _, key := range []string{"ID", "ID_LIKE", "VARIANT_ID"} {
		names = append(names, strings.Fields(variables[key].Value)...)
	}
	return names
}

func (d distribution) is(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(d, name) })
}

// tool is the tool that installs a node's single kubelet.
type tool string

const (
	byHand    tool = ""
	extension tool = "systemd-sysext"
	apt       tool = "apt"
	dnf       tool = "dnf"
	zypper    tool = "zypper"
)

func toolOf(roots paths.Roots, kubelet string) tool {
	d := distributionOf(roots)
	extensions, _ := roots.List("/usr/lib/extension-release.d")
	for _, dir := range []string{"/etc/extensions", "/var/lib/extensions"} {
		images, _ := roots.List(dir)
		extensions = append(extensions, images...)
	}
	switch {
	case d.is("flatcar", "coreos") || slices.ContainsFunc(extensions, func(name string) bool { return strings.Contains(name, "kubernetes") }):
		return extension
	case IsOSTree(roots), path.Dir(kubelet) != binDir && path.Dir(kubelet) != "/bin":
		return byHand
	case d.is("debian", "ubuntu"):
		return apt
	case d.is("fedora", "rhel"):
		return dnf
	case d.is("suse", "opensuse"):
		return zypper
	case roots.Exists("/usr/bin/dnf"):
		return dnf
	case roots.Exists("/etc/apt") || roots.Exists("/var/lib/dpkg") || roots.Exists(debianArguments):
		return apt
	}
	return byHand
}

// head returns a file's first bytes, or none.
func head(roots paths.Roots, file string) []byte {
	resolved, _ := roots.Resolve(file)
	f, err := vfs.OpenFile(resolved, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, 16<<10))
	return data
}
