package distro

import (
	"path"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

const fillupTemplates = "/usr/share/fillup-templates"

// Overwriter is an installed package whose script writes the selection.
type Overwriter struct {
	Installed int64         `json:"installed"`
	Selects   version.Minor `json:"selects"`
}

// Overwriters maps the name of each such package's fillup template to its Overwriter.
type Overwriters map[string]Overwriter

// Wrote reports whether a package that was installed or updated since earlier explains a selection. An interrupted
// package script may leave no selection at all.
func (all Overwriters) Wrote(selected version.Minor, earlier Overwriters) bool {
	for name, o := range all {
		if o != earlier[name] && (o.Selects == selected || selected.IsZero()) {
			return true
		}
	}
	return false
}

// Overwriters recognizes such a package by a fillup template that names a minor. CRI-O's template names none.
func (openSUSE) Overwriters(roots paths.Roots) Overwriters {
	found := Overwriters{}
	names, _ := roots.List(fillupTemplates)
	for _, name := range names {
		if !strings.HasPrefix(name, "sysconfig.kubelet") {
			continue
		}
		file := path.Join(fillupTemplates, name)
		data, _ := roots.Read(file)
		selects, _ := sysconfig.Selected(data, sysconfig.NoEnv)
		if selects.IsZero() {
			selects, _ = version.FromName(strings.Replace(name, "sysconfig.kubelet-kubernetes", "kubelet", 1))
		}
		info, err := roots.Stat(file)
		if err == nil && !selects.IsZero() {
			found[name] = Overwriter{binaries.IDOf(info).Ctime, selects}
		}
	}
	return found
}

// Installing reports whether rpm or dpkg is running a transaction. rpm keeps running even if zypper is killed.
func Installing(roots paths.Roots) bool {
	return writeLocked(roots, "/usr/lib/sysimage/rpm/.rpm.lock") || writeLocked(roots, "/var/lib/rpm/.rpm.lock") || writeLocked(roots, "/var/lib/dpkg/lock")
}

func writeLocked(roots paths.Roots, file string) bool {
	resolved, _ := roots.Resolve(file)
	f, err := vfs.Open(resolved)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Locked()
}
