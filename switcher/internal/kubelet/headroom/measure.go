package headroom

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/version"
)

// Amount is the free amount and the total capacity of a resource.
type Amount struct{ Free, Capacity int64 }

// Filesystem holds the bytes and the inodes of one file system.
type Filesystem struct{ Bytes, Inodes Amount }

// Meter measures a machine.
type Meter interface {
	// Memory returns the eviction signal memory.available, as a kubelet of this minor computes it.
	Memory(version.Minor) (Amount, error)
	// Filesystem measures the file system that holds dir, or would hold it if it were created.
	Filesystem(dir string) (Filesystem, error)
}

// Host measures the machine that this process runs on.
type Host struct{}

func (Host) Memory(kubelet version.Minor) (Amount, error) {
	meminfo, err := os.ReadFile("/proc/meminfo")
	return availableMemory(string(meminfo), kubelet), err
}

// On cgroup v2, older kubelets count the kernel's own memory as used. Source: runc 1.1.9.
var ignoresKernelMemorySince = version.V1(29)

// availableMemory returns the capacity minus the working set, which includes the page cache unless it is inactive. The
// result never exceeds the kernel's MemAvailable.
func availableMemory(meminfo string, kubelet version.Minor) Amount {
	field := map[string]int64{}
	for line := range strings.Lines(meminfo) {
		name, value, _ := strings.Cut(line, ":")
		kilobytes, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(value, " kB\n")), 10, 64)
		field[name] = kilobytes << 10
	}
	unused := field["MemTotal"] - field["AnonPages"] - field["Cached"] - field["Buffers"] - field["SwapCached"]
	if kubelet.IsZero() || kubelet.Before(ignoresKernelMemorySince) {
		unused = field["MemFree"]
	}
	return Amount{min(unused+field["Inactive(file)"], field["MemAvailable"]), field["MemTotal"]}
}

func (h Host) Filesystem(dir string) (Filesystem, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	if errors.Is(err, unix.ENOENT) && dir != filepath.Dir(dir) {
		return h.Filesystem(filepath.Dir(dir))
	}
	if err != nil {
		return Filesystem{}, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return Filesystem{Amount{int64(fs.Bavail) * fs.Frsize, int64(fs.Blocks) * fs.Frsize}, Amount{int64(fs.Ffree), int64(fs.Files)}}, nil
}

// Signals measures the eviction signals for memory, disk and inodes. One that can't be measured is left out.
func (r *Room) Signals(kubelet version.Minor, nodeFS, imageFS string) map[string]Amount {
	signals := map[string]Amount{}
	if r == nil {
		return signals
	}
	if memory, err := r.meter.Memory(kubelet); err == nil {
		signals["memory.available"] = memory
	}
	for name, dir := range map[string]string{"nodefs": nodeFS, "imagefs": imageFS} {
		if fs, err := r.meter.Filesystem(dir); err == nil && dir != "" {
			signals[name+".available"], signals[name+".inodesFree"] = fs.Bytes, fs.Inodes
		}
	}
	return signals
}
