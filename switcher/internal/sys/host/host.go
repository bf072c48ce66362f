// Package host reads facts about the running machine, such as its cgroups, swap, addresses and ports. A kubelet checks
// these only after it has started to change the machine. A fact that can't be read has its zero value.
package host

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
)

// Facts describe the running machine.
type Facts struct {
	CgroupVersion int
	// Cgroups tells whether each requested cgroup exists.
	Cgroups map[string]bool
	Swap    []string
	// Capacity is keyed by the kubelet's resource names: cpu, memory, ephemeral-storage, pid.
	Capacity map[string]int64
	Docker   bool
	// Tasks is the number of process ids in use. PodsMemory is the working set of all pods, in bytes.
	Tasks, PodsMemory int64
	// Starts says, by a kubelet's path, what SELinux does when the unit starts it. OwnStart says the same of the
	// distribution's own setup. Both are empty unless SELinux is enforcing.
	Starts   map[string]selinux.Start
	OwnStart selinux.Start
}

// Read collects the facts. kubeletDir is the kubelet's root folder, and cgroups are the cgroups to look for.
func Read(kubeletDir string, cgroups ...string) Facts {
	f := Facts{Cgroups: map[string]bool{}, Capacity: map[string]int64{}, Docker: paths.Host.Exists(paths.DockerSocket)}
	var fs unix.Statfs_t
	if unix.Statfs(paths.Cgroups, &fs) == nil {
		if f.CgroupVersion = 1; fs.Type == unix.CGROUP2_SUPER_MAGIC {
			f.CgroupVersion = 2
		}
	}
	for _, name := range cgroups {
		f.Cgroups[name] = cgroupExists(name)
	}
	for _, line := range strings.Split(read("/proc/swaps"), "\n")[1:] {
		f.Swap = append(f.Swap, strings.Fields(line)[0])
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		f.Capacity["memory"] = int64(info.Totalram) * int64(info.Unit)
	}
	if unix.Statfs(kubeletDir, &fs) == nil {
		f.Capacity["ephemeral-storage"] = int64(fs.Blocks) * fs.Frsize
	}
	// Not runtime.NumCPU, which counts only the CPUs that this process may use.
	f.Capacity["cpu"] = int64(strings.Count(read("/proc/stat"), "\ncpu"))
	f.Capacity["pid"], _ = strconv.ParseInt(read("/proc/sys/kernel/pid_max"), 10, 64)
	_, tasks, _ := strings.Cut(read("/proc/loadavg"), "/")
	_, _ = fmt.Sscan(tasks, &f.Tasks)
	f.PodsMemory = podsMemory(paths.Cgroups)
	return f
}

// podsMemory measures the pods' cgroup as the kubelet does: its usage, less the inactive page cache.
func podsMemory(root string) int64 {
	// The cgroup is at the top or, with cgroupRoot, below another. In cgroup v1 both are below "memory".
	for _, parent := range []string{"", "/*", "/memory/*"} {
		found, _ := filepath.Glob(root + parent + "/*kubepods*/memory.stat")
		if len(found) == 0 {
			continue
		}
		dir, stat := path.Dir(found[0]), read(found[0])
		var usage, inactive int64
		_, _ = fmt.Sscan(cmp.Or(read(dir+"/memory.current"), read(dir+"/memory.usage_in_bytes")), &usage)
		if at := strings.LastIndex(stat, "inactive_file "); at >= 0 { // in cgroup v1 the last is total_inactive_file
			_, _ = fmt.Sscanf(stat[at:], "inactive_file %d", &inactive)
		}
		return usage - inactive
	}
	return 0
}

// cgroupExists also tries the name as a systemd slice, which is how the systemd driver reads it.
func cgroupExists(name string) bool {
	var slice, parent string
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		parent = strings.TrimPrefix(parent+"-"+strings.ReplaceAll(part, "-", "_"), "-")
		slice += "/" + parent + ".slice"
	}
	for _, hierarchy := range []string{paths.Cgroups, paths.Cgroups + "/memory"} {
		if paths.Host.Exists(path.Join(hierarchy, name)) || paths.Host.Exists(hierarchy+slice) {
			return true
		}
	}
	return false
}

// Surroundings describes what a kubelet finds out about the machine as it starts.
func Surroundings(kubeletDir string) string {
	f := Read(kubeletDir)
	name, _ := os.Hostname()
	_, noKernelLog := os.Stat("/dev/kmsg")
	hugePages := regexp.MustCompile(`HugePages_Total.*|Hugetlb.*`).FindAllString(read("/proc/meminfo"), -1)
	return fmt.Sprint(name, f.Swap, f.Capacity, hugePages, noKernelLog, read("/proc/1/mounts"), read(paths.Cgroups+"/cgroup.subtree_control"))
}

// BootID differs from one boot to the next.
func BootID() string { return read("/proc/sys/kernel/random/boot_id") }

func read(file string) string {
	data, _ := os.ReadFile(file)
	return strings.TrimSpace(string(data))
}
