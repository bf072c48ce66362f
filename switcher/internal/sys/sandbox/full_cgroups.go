package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

// ownCgroup holds the sandbox's processes, inside the sandbox's cgroup tree. A cgroup with children can't hold processes.
const ownCgroup = "/rehearsal"

// enterCgroups creates a cgroup tree below the scope, and makes it the root of a cgroup namespace. The resource limits
// are set on the scope, which is not visible from inside.
func enterCgroups(scope string, cgroups []Cgroup) error {
	own, err := cgroupOf("self")
	if err != nil {
		return err
	}
	if path.Base(own) != scope {
		return errors.New("not in " + scope)
	}
	top := paths.Cgroups + own
	root := top + "/node"
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	}
	if err := moveTo(root); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return err
	}
	if err := os.Mkdir(root+ownCgroup, 0o755); err != nil {
		return err
	}
	if err := moveTo(root + ownCgroup); err != nil {
		return err
	}
	offered, err := os.ReadFile(top + "/cgroup.controllers")
	if err != nil {
		return err
	}
	controllers := strings.Fields(string(offered))
	for _, needed := range []string{"cpu", "cpuset", "memory", "pids"} {
		if !slices.Contains(controllers, needed) {
			return errors.New("systemd did not delegate the controller " + needed)
		}
	}
	if err := errors.Join(enable(top, controllers), enable(root, controllers)); err != nil {
		return err
	}
	for _, name := range []string{"", "/cgroup.procs", "/cgroup.subtree_control"} {
		if err := os.Chown(root+name, User, User); err != nil {
			return err
		}
	}
	return asUser(func() error { return makeCgroups(root, cgroups) })
}

func makeCgroups(root string, cgroups []Cgroup) error {
	enabled := map[string]bool{root: true}
	for _, c := range cgroups {
		dir := path.Join(root, path.Clean("/"+c.Path))
		if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		parent := path.Dir(dir)
		if enabled[parent] {
			continue
		}
		enabled[parent] = true
		offered, err := os.ReadFile(parent + "/cgroup.controllers")
		if err != nil {
			return err
		}
		wanted := slices.DeleteFunc(strings.Fields(string(offered)), func(name string) bool { return slices.Contains(c.Lacks, name) })
		if err := enable(parent, wanted); err != nil {
			return err
		}
	}
	return nil
}

func moveTo(cgroup string) error { return os.WriteFile(cgroup+"/cgroup.procs", []byte("0"), 0) }

// enable gives controllers to the children of a cgroup.
func enable(cgroup string, controllers []string) error {
	if len(controllers) == 0 {
		return nil
	}
	return os.WriteFile(cgroup+"/cgroup.subtree_control", []byte("+"+strings.Join(controllers, " +")), 0)
}
