// Package early is the loader's short cut. If the program is called as kubelet and the selection is
// written plainly, it becomes that kubelet before main starts. In any other case it does nothing, and
// switcher.Load has the last word.
//
// It imports only syscall, so that Go initialises it ahead of some 170 other packages. Their start-up
// is most of what the loader would cost.
package early

import "syscall"

const (
	selectionFile = "/etc/sysconfig/kubelet"
	loader        = "/usr/bin/kubelet"
)

func init() {
	args := fields(read("/proc/self/cmdline"), 0)
	if len(args) == 0 || args[0] != "kubelet" && !hasSuffix(args[0], "/kubelet") {
		return
	}
	root, _ := syscall.Getenv("KUBELET_SWITCH_ROOT")
	if !staysUnder(root, selectionFile) {
		return
	}
	if minor := plainSelection(read(root + selectionFile)); minor != "" && staysUnder(root, loader+minor) {
		args[0] = loader + minor
		_ = syscall.Exec(root+args[0], args, syscall.Environ())
	}
}

// read returns a whole regular file, or nothing if it is long.
func read(path string) string {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = syscall.Close(fd) }()
	var stat syscall.Stat_t
	if syscall.Fstat(fd, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return ""
	}
	var buffer [4096]byte
	for size := 0; size < len(buffer); {
		n, err := syscall.Read(fd, buffer[size:])
		if err != nil {
			break
		}
		if size += n; n == 0 {
			return string(buffer[:size])
		}
	}
	return ""
}

// staysUnder is false if a symlink could lead a path out of the root.
func staysUnder(root, path string) bool {
	for end := 1; root != "" && end <= len(path); end++ {
		var stat syscall.Stat_t
		if (end == len(path) || path[end] == '/') && (syscall.Lstat(root+path[:end], &stat) != nil || stat.Mode&syscall.S_IFMT == syscall.S_IFLNK) {
			return false
		}
	}
	return true
}
