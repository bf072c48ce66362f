package switcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

// HostVariable is the environment variable that names the folder where a container has mounted the host's root.
const HostVariable = SettingsPrefix + "HOST"

// EnterHost starts this program again in the namespaces of the host whose root is mounted at dir.
// It returns only on failure.
func EnterHost(dir string) error {
	if err := enterHost(dir); err != nil {
		return fmt.Errorf("entering the host at %s, which takes a privileged container with hostPID: %w", dir, err)
	}
	return nil
}

func enterHost(dir string) error {
	namespaces := filepath.Join(dir, "proc/1/ns")
	theirs, err := os.Readlink(filepath.Join(namespaces, "pid"))
	if err != nil {
		return err
	}
	if ours, _ := os.Readlink("/proc/self/ns/pid"); ours != theirs {
		return errors.New("the host's processes can't be seen")
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, HostVariable+"=") || strings.HasPrefix(v, "PATH=") })
	return execIn([]string{namespaces + "/uts", namespaces + "/ipc", namespaces + "/net", namespaces + "/cgroup", namespaces + "/mnt"}, append(env, child.SystemPath))
}

// execIn starts this program again in other namespaces. Entering a mount namespace also changes the root.
func execIn(namespaces, env []string) error {
	// Open everything first, because these paths are gone after the mount namespace changes.
	var fds []int
	for _, file := range append([]string{"/proc/self/exe"}, namespaces...) {
		fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", file, err)
		}
		fds = append(fds, fd)
	}
	// Only a thread that has unshared CLONE_FS may change its mount namespace. The same thread then runs the program.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	for _, fd := range fds[1:] {
		if err := unix.Setns(fd, 0); err != nil {
			return err
		}
	}
	return unix.Exec("/proc/self/fd/"+strconv.Itoa(fds[0]), os.Args, env)
}
