package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Enter builds the sandbox and becomes the program. It returns only on failure, and the caller must
// print the error as it is.
func Enter() error { return fmt.Errorf("%s: %w", Name, enter()) }

func enter() error {
	// Called by hand on the host, the mounts below would cripple it.
	if os.Getpid() != 1 {
		return errors.New("not in a new PID namespace")
	}
	var spec Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return err
	}
	runtime.LockOSThread() // capabilities and the filter belong to the thread that will exec
	program, err := unix.Open(spec.Program, unix.O_PATH, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", spec.Program, err)
	}
	if err := mounts(spec.Files); err != nil {
		return err
	}
	if err := errors.Join(dropCapabilities(), forbidConnect()); err != nil {
		return err
	}
	path := spec.Program
	if _, err := os.Stat(path); err != nil { // it lies under /run, which is now hidden
		path = "/proc/self/fd/" + strconv.Itoa(program)
	}
	if _, err := os.Stdout.WriteString(built); err != nil {
		return err
	}
	return unix.Exec(path, append([]string{spec.Program}, spec.Args...), spec.Env)
}

func mounts(files map[string][]byte) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making the mounts private: %w", err)
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("hiding /run: %w", err)
	}
	for path, data := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o600)); err != nil {
			return err
		}
	}
	// In a container that masks parts of /proc this is refused. The old one is then merely read-only.
	_ = unix.Mount("proc", "/proc", "proc", 0, "")
	// A read-only mount doesn't guard a device: root could still write to the disk.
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
	return unix.Mount(dev, "/dev", "", unix.MS_BIND|unix.MS_REC, "")
}

// remountEach is for kernels before 5.12, which lack mount_setattr.
func remountEach() error {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		flags := uintptr(unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY)
		for option := range strings.SplitSeq(fields[3], ",") { // a user namespace may not clear these
			flags |= map[string]uintptr{"nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}[option]
		}
		// A mount that can't be reached from here can't be written to either.
		err := unix.Mount("", unescape.Replace(fields[1]), "", flags, "")
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("%s: %w", fields[1], err)
		}
	}
	return nil
}

func dropCapabilities() error {
	for c := uintptr(0); ; c++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return fmt.Errorf("dropping capabilities: %w", err)
		}
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// forbidConnect keeps the program from a runtime's socket wherever that lies, which no mount flag does.
// It guards against a kubelet that starts by mistake, not against a hostile program.
func forbidConnect() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the system call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_CONNECT, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("installing the seccomp filter: %w", errno)
	}
	return nil
}
