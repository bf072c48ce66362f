package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Container is the view of a static pod's container. In place of an image it has this machine's libraries.
type Container struct {
	Volumes []Volume
	// Files are written in memory, over what a writable volume has there.
	Files map[string][]byte
	// Addresses are those that the program may listen on, besides loopback. Nothing can connect to them.
	Addresses []netip.Addr
}

// Volume shows a file or a folder of this machine at Target. Without a Source it is an empty folder.
type Volume struct {
	Source, Target string
	// Writable, for a folder, keeps the changes in memory.
	Writable bool
}

// containerCapabilities are those of a container that a component may need to start.
var containerCapabilities = []uintptr{unix.CAP_DAC_OVERRIDE, unix.CAP_NET_BIND_SERVICE}

// layers holds the changes to the writable volumes.
const layers = "/.layers"

func (c Container) enter(files map[string][]byte) error {
	var volumes []Volume
	for _, dir := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			holdsVolume := slices.ContainsFunc(c.Volumes, func(v Volume) bool { return strings.HasPrefix(v.Target, dir+"/") })
			volumes = append(volumes, Volume{dir, dir, holdsVolume})
		}
	}
	volumes = append(volumes, c.Volumes...)
	slices.SortStableFunc(volumes, func(a, b Volume) int { return cmp.Compare(a.Target, b.Target) })
	for i, v := range volumes {
		if v.Source == "" {
			continue
		}
		fd, err := unix.Open(v.Source, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", v.Source, err)
		}
		volumes[i].Source = "/proc/self/fd/" + strconv.Itoa(fd)
	}
	// After this, nothing below can write to the host.
	if err := mounts(files); err != nil {
		return err
	}
	if err := errors.Join(changeRoot(), raiseLoopback(c.Addresses)); err != nil {
		return err
	}
	for i, v := range volumes {
		if err := v.mount(filepath.Join(layers, strconv.Itoa(i))); err != nil {
			return fmt.Errorf("mounting the volume at %s: %w", v.Target, err)
		}
	}
	for file, data := range c.Files {
		_ = os.Remove(file) // so that an overlay does not copy it first
		err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, data, 0o600))
		if err != nil {
			return err
		}
	}
	return nil
}

// changeRoot makes an empty folder in memory the root. From then on, a symlink in a volume leads nowhere else.
func changeRoot() error {
	const root = "/run"
	if err := unix.Mount("tmpfs", root, "tmpfs", 0, "mode=755,size=32m"); err != nil {
		return fmt.Errorf("making the container's root: %w", err)
	}
	for _, dir := range []string{"/proc", "/dev", "/sys"} {
		if err := errors.Join(os.Mkdir(root+dir, 0o755), unix.Mount(dir, root+dir, "", unix.MS_BIND|unix.MS_REC, "")); err != nil {
			return fmt.Errorf("mounting %s: %w", dir, err)
		}
	}
	return errors.Join(unix.Chroot(root), os.Chdir("/"), os.Mkdir("/tmp", 0o755))
}

func (v Volume) mount(layer string) error {
	if v.Source == "" {
		return errors.Join(os.MkdirAll(v.Target, 0o755), unix.Mount("tmpfs", v.Target, "tmpfs", 0, "size=32m"))
	}
	info, err := os.Stat(v.Source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(v.Target, 0o755)
	} else if _, err = os.Stat(v.Target); err != nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(v.Target), 0o755), os.WriteFile(v.Target, nil, 0o600))
	}
	if err != nil {
		return err
	}
	if v.Writable {
		options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", v.Source, layer)
		return errors.Join(os.MkdirAll(layer+"/upper", 0o755), os.Mkdir(layer+"/work", 0o755), unix.Mount("overlay", v.Target, "overlay", unix.MS_NODEV, options))
	}
	if err := unix.Mount(v.Source, v.Target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	// Before Linux 5.12 a source below /run is still writable. And a read-only mount does not protect a device.
	var mount unix.Statfs_t
	if err := unix.Statfs(v.Target, &mount); err != nil {
		return err
	}
	return unix.Mount("", v.Target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|harmless|uintptr(mount.Flags&unix.ST_NOEXEC), "")
}

// Idle reports whether every thread of a process sleeps until an event or a timer.
func Idle(pid int) bool {
	threads, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/stat")
	return len(threads) > 0 && !slices.ContainsFunc(threads, func(file string) bool {
		stat, _ := os.ReadFile(file)
		return !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" S"))
	})
}
