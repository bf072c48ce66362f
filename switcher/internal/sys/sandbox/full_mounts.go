package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

const (
	// programPath has a different name than the running kubelet, so that nothing confuses the two.
	programPath = Dir + "/rehearsal"

	harmless = unix.MS_NOSUID | unix.MS_NODEV
)

// devices maps each device that can be opened in the sandbox to the host device that is mounted there.
var devices = map[string]string{
	"/dev/null": "/dev/null", "/dev/zero": "/dev/zero", "/dev/random": "/dev/urandom", "/dev/urandom": "/dev/urandom",
	"/dev/kmsg": "/dev/null",
}

// clone is a detached mount. It keeps a path available while the path's original location is hidden.
type clone struct {
	fd     int
	target string
}

func mountFiles(r request) error {
	program, err := cloneMount(r.Program, programPath, 0)
	if err != nil {
		return err
	}
	clones := []clone{program}
	for target, source := range devices {
		device, err := cloneMount(source, target, 0)
		if err != nil {
			return err
		}
		clones = append(clones, device)
	}
	if err := mountSystem(r.System); err != nil {
		return err
	}
	// From here on, even a bug in this function can't write to the host.
	locked := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, locked); err != nil {
		return fmt.Errorf("making the mounts read-only, which needs Linux 5.12: %w", err)
	}
	private := outermost(append([]string{"/run", "/tmp"}, r.Private...))
	shown, err := cloneShown(r.Shown, private)
	if err != nil {
		return err
	}
	if err := hide(private); err != nil {
		return err
	}
	if err := unix.Mount("proc", "/proc", "proc", harmless|unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	// Mounted from inside the cgroup namespace, this shows only the sandbox's tree.
	if err := unix.Mount("cgroup2", paths.Cgroups, "cgroup2", harmless, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", paths.Cgroups, err)
	}
	for _, folder := range append([]string{Dir}, r.Folders...) {
		if err := makeFolder(folder); err != nil {
			return err
		}
	}
	for _, c := range slices.Concat(clones, shown) {
		if err := c.attach(); err != nil {
			return err
		}
	}
	for _, file := range slices.Sorted(maps.Keys(r.Files)) {
		if err := putFile(file, r.Files[file], slices.Contains(r.Executable, file)); err != nil {
			return err
		}
	}
	if err := hideSockets(r.HostSockets); err != nil {
		return err
	}
	// A kubelet needs its folder on a shared mount, and isn't allowed to change mounts here. If the folder is a symlink
	// it checks the wrong mount, so all are shared. Nothing propagates to the host: they were made private first.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("sharing the mounts: %w", err)
	}
	return nil
}

func mountSystem(system string) error {
	if system == "" {
		return nil
	}
	for _, dir := range []string{"/usr", "/etc"} {
		if err := unix.Mount(system+dir, dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", system+dir, err)
		}
	}
	return nil
}

// outermost resolves symlinks in folders, and omits the folders that don't exist or are inside another one.
func outermost(folders []string) []string {
	var resolved, outer []string
	for _, folder := range folders {
		if real, err := filepath.EvalSymlinks(folder); err == nil {
			resolved = append(resolved, real)
		}
	}
	slices.Sort(resolved)
	for _, folder := range resolved {
		if !within(folder, outer) {
			outer = append(outer, folder)
		}
	}
	return outer
}

func within(file string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(file+"/", strings.TrimSuffix(folder, "/")+"/") })
}

// cloneShown clones the mounts of the shown paths that the private folders would hide.
func cloneShown(shown, private []string) ([]clone, error) {
	var clones []clone
	for _, file := range slices.Compact(slices.Sorted(slices.Values(shown))) {
		info, err := os.Stat(file)
		if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
			continue
		}
		// A symlink may be in a private folder, or point into one.
		target := file
		if dir, _ := filepath.EvalSymlinks(filepath.Dir(file)); !within(dir, private) {
			target, _ = filepath.EvalSymlinks(file)
			if !within(target, private) || slices.Contains(private, target) {
				continue
			}
		}
		c, err := cloneMount(file, target, unix.MOUNT_ATTR_NODEV)
		if err != nil {
			return nil, err
		}
		clones = append(clones, c)
	}
	return clones, nil
}

// hide mounts an empty tmpfs on each private folder. It first unmounts everything there, and the host's cgroup tree:
// the sandbox's copy of a pod's mount would keep the disk busy after the running kubelet unmounts it.
func hide(private []string) error {
	sizes := map[string]string{}
	for _, folder := range private {
		var stat unix.Statfs_t
		if err := unix.Statfs(folder, &stat); err != nil {
			return fmt.Errorf("statfs %s: %w", folder, err)
		}
		sizes[folder] = strconv.FormatUint(stat.Blocks*uint64(stat.Bsize), 10)
	}
	table, err := mountTable()
	if err != nil {
		return err
	}
	gone := append([]string{paths.Cgroups, "/proc"}, private...)
	for _, m := range table {
		if !within(m.point, gone) {
			continue
		}
		// It may already have been unmounted with its parent.
		err := unix.Unmount(m.point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("unmounting %s: %w", m.point, err)
		}
	}
	for _, folder := range private {
		options := fmt.Sprintf("mode=755,uid=%d,gid=%d,size=%s", User, User, sizes[folder])
		if err := unix.Mount("tmpfs", folder, "tmpfs", harmless, options); err != nil {
			return fmt.Errorf("hiding %s: %w", folder, err)
		}
	}
	return nil
}

// hideSockets covers the host sockets outside the private folders: a read-only mount doesn't prevent a connection.
func hideSockets(sockets []string) error {
	for _, socket := range sockets {
		if info, err := os.Stat(socket); err != nil || info.Mode().Type() != fs.ModeSocket {
			continue
		}
		if err := unix.Mount(os.DevNull, socket, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("hiding %s: %w", socket, err)
		}
	}
	return nil
}

// cloneMount returns a read-only mount of a path, without the mounts below it.
func cloneMount(source, target string, attributes uint64) (clone, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID})
	}
	if err != nil {
		return clone{}, fmt.Errorf("cloning the mount of %s, which needs Linux 5.12: %w", source, err)
	}
	return clone{fd, target}, nil
}

func (c clone) attach() error {
	defer func() { _ = unix.Close(c.fd) }()
	var stat unix.Stat_t
	if err := unix.Fstat(c.fd, &stat); err != nil {
		return err
	}
	if _, err := os.Stat(c.target); err != nil {
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = makeFolder(c.target)
		} else {
			err = writeFile(c.target, nil, 0o600)
		}
		if err != nil {
			return err
		}
	}
	if err := unix.MoveMount(c.fd, "", unix.AT_FDCWD, c.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return fmt.Errorf("mounting %s: %w", c.target, err)
	}
	return nil
}
