package full

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/sandbox"
)

// cgroupName is the kubelet's internal name of a cgroup. Each cgroup driver maps it to a different path.
type cgroupName []string

func (n cgroupName) child(name string) cgroupName { return append(slices.Clip(n), name) }

func (n cgroupName) cgroupfs() string { return "/" + path.Join(n...) }

// systemd turns kubepods, burstable into /kubepods.slice/kubepods-burstable.slice.
func (n cgroupName) systemd() string {
	var dir, unit string
	for _, part := range n {
		unit += strings.ReplaceAll(part, "-", "_")
		dir += "/" + unit + ".slice"
		unit += "-"
	}
	return dir
}

func fromCgroupfs(dir string) cgroupName {
	return strings.FieldsFunc(dir, func(r rune) bool { return r == '/' })
}

func fromSystemd(dir string) cgroupName {
	name := strings.Split(strings.TrimSuffix(path.Base(dir), ".slice"), "-")
	for i, part := range name {
		name[i] = strings.ReplaceAll(part, "_", "-")
	}
	return name
}

// mirror finds cgroups in the live tree, named by the node's driver, and lists them under their cgroupfs names.
type mirror struct {
	live    string
	systemd bool
	cgroups []sandbox.Cgroup
}

// cgroups returns the part of the live tree that a kubelet looks at. A kubelet stops a pod whose cgroup is missing,
// and exits if a cgroup that a setting names is missing.
func cgroups(live string, l launch.Launch, driver string) ([]sandbox.Cgroup, error) {
	m := &mirror{live: live, systemd: driver == "systemd"}
	root := fromCgroupfs(l.Get("cgroup-root", "cgroupRoot").Value)
	// These come first, since the first child of a cgroup determines the controllers of all its children.
	errs := []error{m.addNamed(root, root), m.addPods(root.child("kubepods"))}
	for _, kind := range []string{"kube", "system"} {
		value := l.Get(kind+"-reserved-cgroup", kind+"ReservedCgroup").Value
		name := fromCgroupfs(value)
		if m.systemd && value != "" {
			name = fromSystemd(value)
		}
		errs = append(errs, m.addNamed(name, fromCgroupfs(value)))
	}
	return m.cgroups, errors.Join(errs...)
}

func (m *mirror) dir(name cgroupName) string {
	if m.systemd {
		return m.live + name.systemd()
	}
	return m.live + name.cgroupfs()
}

// addNamed mirrors a cgroup that a setting names, if it exists, with only the controllers that the live one has.
func (m *mirror) addNamed(name, as cgroupName) error {
	has, err := os.ReadFile(m.dir(name) + "/cgroup.controllers")
	if len(as) == 0 || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lacks := slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids"}, func(c string) bool { return slices.Contains(strings.Fields(string(has)), c) })
	for depth := 1; depth < len(as); depth++ {
		m.cgroups = append(m.cgroups, sandbox.Cgroup{Path: as[:depth].cgroupfs()})
	}
	m.cgroups = append(m.cgroups, sandbox.Cgroup{Path: as.cgroupfs(), Lacks: lacks})
	return err
}

// addPods mirrors kubepods, its QoS classes and their pods.
func (m *mirror) addPods(name cgroupName) error {
	entries, err := os.ReadDir(m.dir(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	m.cgroups = append(m.cgroups, sandbox.Cgroup{Path: name.cgroupfs()})
	errs := []error{err}
	for _, entry := range entries {
		last := entry.Name()
		if m.systemd {
			parts := fromSystemd(last)
			last = parts[len(parts)-1]
		}
		switch {
		case !entry.IsDir():
		case last == "burstable" || last == "besteffort":
			errs = append(errs, m.addPods(name.child(last)))
		case strings.HasPrefix(last, "pod"):
			m.cgroups = append(m.cgroups, sandbox.Cgroup{Path: name.child(last).cgroupfs()})
		}
	}
	return errors.Join(errs...)
}
