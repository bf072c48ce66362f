package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Enter builds the sandbox of Run, and replaces this process with the program. It returns only on failure, and the
// caller must print the error unchanged.
func Enter() error {
	var r runRequest
	err := readRequest(&r)
	if err == nil {
		err = enter(r.Spec)
	}
	if errors.Is(err, fs.ErrPermission) || r.Container != nil { // a component that can't be executed here may run from its image
		return fmt.Errorf("%s%s: %w", r.Denied, Name, err)
	}
	return fmt.Errorf("%s: %w", Name, err)
}

func enter(spec Spec) error {
	if err := isolateMounts(); err != nil {
		return err
	}
	runtime.LockOSThread() // capabilities and the filter belong to the thread that will exec
	program, err := unix.Open(spec.Program, unix.O_PATH, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", spec.Program, err)
	}
	var capabilities []uintptr
	if spec.Container != nil {
		capabilities, err = containerCapabilities, spec.Container.enter(spec.Files)
	} else {
		err = mounts(spec.Files)
	}
	if err != nil {
		return err
	}
	// Without connect, a kubelet that starts by mistake can't reach a runtime's socket, wherever that is.
	if err := confine(capabilities, []uint32{unix.SYS_CONNECT}); err != nil {
		return err
	}
	var kept [2]unix.CapUserData
	for _, c := range capabilities {
		kept[0].Permitted |= 1 << c
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &kept[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	path := spec.Program
	if _, err := os.Stat(path); err != nil { // it is under /run, or outside the container
		path = "/proc/self/fd/" + strconv.Itoa(program)
	}
	if _, err := os.Stdout.WriteString(built); err != nil {
		return err
	}
	return fmt.Errorf("executing %s: %w", spec.Program, unix.Exec(path, append([]string{spec.Program}, spec.Args...), spec.Env))
}

func mounts(files map[string][]byte) error {
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("hiding /run: %w", err)
	}
	for path, data := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o600)); err != nil {
			return err
		}
	}
	// This fails in a container that masks parts of /proc. The old /proc then stays, and is only made read-only.
	_ = unix.Mount("proc", "/proc", "proc", 0, "")
	// A read-only mount doesn't protect a device: root could still write to the disk.
	if err := hideDevices(); err != nil {
		return fmt.Errorf("hiding /dev: %w", err)
	}
	err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if errors.Is(err, unix.ENOSYS) {
		err = remountEach()
	}
	if err != nil {
		return fmt.Errorf("making the mounts read-only: %w", err)
	}
	return nil
}

func hideDevices() error {
	const dev = "/run/dev"
	if err := os.Mkdir(dev, 0o755); err != nil {
		return err
	}
	for _, name := range []string{"/null", "/zero", "/urandom"} {
		if err := errors.Join(os.WriteFile(dev+name, nil, 0o600), unix.Mount("/dev"+name, dev+name, "", unix.MS_BIND, "")); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Symlink("/proc/self/fd/1", dev+"/stdout"), os.Symlink("/proc/self/fd/2", dev+"/stderr")); err != nil {
		return err
	}
	return unix.Mount(dev, "/dev", "", unix.MS_BIND|unix.MS_REC, "")
}

// remountEach is for kernels before 5.12, which lack mount_setattr.
func remountEach() error {
	table, err := mountTable()
	if err != nil {
		return err
	}
	for _, m := range table {
		flags := uintptr(unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY)
		for option := range strings.SplitSeq(m.options, ",") { // a user namespace may not clear these
			flags |= map[string]uintptr{"nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}[option]
		}
		// A mount that can't be reached from here can't be written to either.
		err := unix.Mount("", m.point, "", flags, "")
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("%s: %w", m.point, err)
		}
	}
	return nil
}
