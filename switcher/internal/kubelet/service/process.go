package service

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Process is a running kubelet.
type Process struct {
	PID   int
	Minor version.Minor
	// Replaced is true if its binary is no longer installed. Stored is true if it was started from the store.
	Replaced, Stored bool
	// Pin names the stored build that it runs, or that is a copy of its binary.
	Pin string
	// Exe is the /proc link to its binary, which works even if the binary was replaced.
	Exe string
	// Stable means that it had been up for StableAfter when it was found.
	Stable bool
	// Started is its start time by the wall clock. Args are its arguments.
	Started time.Time
	Args    []string
	ticks   int64 // its start, in hundredths of a second since boot
}

// Build returns the build that would start the same binary again, if any build still does.
func (p Process) Build() version.Build {
	if p.Stored || p.Replaced {
		return version.Build{Minor: p.Minor, Pin: p.Pin}
	}
	return version.Build{Minor: p.Minor}
}

// Is reports whether it runs the binary of a build.
func (p Process) Is(b version.Build) bool {
	if b.Pin != "" {
		return p.Pin == b.Pin
	}
	return p.Minor == b.Minor && !p.Replaced && !p.Stored
}

// Age returns how long the process has run. A change of the wall clock doesn't affect it.
func (p Process) Age() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano()) - time.Duration(p.ticks)*10*time.Millisecond
}

// Alive reports whether the process still runs. It is false if another process has reused the PID.
func (p Process) Alive() bool {
	ticks, ok := startTicks(p.PID)
	return ok && ticks == p.ticks
}

func proc(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func startTicks(pid int) (int64, bool) {
	const startField = 19 // counted from the state, which follows the name
	stat, _ := os.ReadFile(proc(pid, "stat"))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startField || fields[0] == "Z" {
		return 0, false
	}
	ticks, err := strconv.ParseInt(fields[startField], 10, 64)
	return ticks, err == nil
}

// findKubelet returns the oldest kubelet process in the unit: a younger one is a fork that has not called exec yet.
// Under the shell loader the kubelet is not the main process, and with kubeletCgroups it leaves the unit's cgroup.
func findKubelet(cgroup string, mainPID int, kubelets binaries.Kubelets) Process {
	lists := []string{proc(mainPID, "task/"+strconv.Itoa(mainPID)+"/children")}
	for _, hierarchy := range []string{"", "/unified", "/systemd"} {
		if cgroup != "" {
			lists = append(lists, paths.Cgroups+hierarchy+cgroup+"/cgroup.procs")
		}
	}
	pids := []string{strconv.Itoa(mainPID)}
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(data))...)
	}
	var oldest Process
	for _, text := range pids {
		pid, _ := strconv.Atoi(text)
		if p, ok := identify(pid, kubelets); ok && (oldest.PID == 0 || p.ticks < oldest.ticks) {
			oldest = p
		}
	}
	return oldest
}

func identify(pid int, kubelets binaries.Kubelets) (Process, bool) {
	ticks, alive := startTicks(pid)
	if !alive {
		return Process{}, false
	}
	p := Process{PID: pid, ticks: ticks}
	p.Stable = p.Age() >= StableAfter
	cmdline, _ := os.ReadFile(proc(pid, "cmdline"))
	argv := strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
	p.Started, p.Args = time.Now().Add(-p.Age()), argv[1:]
	p.Exe = proc(pid, "exe")
	exe, _ := os.Stat(p.Exe) // needs root; otherwise only the name is used
	return p.Identified(argv[0], exe, kubelets)
}

// Identified determines which of the kubelets a process runs, from its argv[0] and its executable. If an update
// replaced the system's kubelet, the minor may be unknown, because only the binary itself knows its version.
func (p Process) Identified(name string, exe fs.FileInfo, kubelets binaries.Kubelets) (Process, bool) {
	var file binaries.Kubelet
	named, isKubelet := version.FromName(path.Base(name))
	if stored := version.Pinned(path.Base(path.Dir(name))); name == binaries.StorePath(stored.Pin) {
		named, isKubelet = stored.Minor, true
	}
	for _, k := range kubelets {
		isNamed := k.Path == name || k.Source != binaries.FromStore && path.Base(k.Path) == name
		isKubelet = isKubelet || isNamed
		// Two names may be links to one file. Prefer the name that the process was started with.
		if exe == nil && isNamed || exe != nil && k.ID.SameFile(binaries.IDOf(exe)) && (file.Path == "" || isNamed) {
			file = k
		}
	}
	p.Minor, p.Pin, p.Stored = file.Minor, file.Pin, file.Pin != ""
	if file.Path == "" {
		p.Minor, p.Replaced = named, exe != nil
	}
	if p.Replaced {
		file = kubelets.Unlinked(p.Exe, exe)
	}
	for _, k := range kubelets {
		if p.Pin == "" && k.Source == binaries.FromStore && k.Twin(file) && (p.Minor.IsZero() || p.Minor == k.Minor) {
			p.Minor, p.Pin = k.Minor, k.Pin
			// A package that was installed again with the same content has replaced nothing.
			if packaged, ok := kubelets.Get(version.Build{Minor: k.Minor}); ok && packaged.Path == name && packaged.Twin(k) {
				p.Replaced = false
			}
		}
	}
	return p, file.Path != "" || isKubelet || p.Pin != "" // the distribution's file may be gone, or broken
}

// Followed is a kubelet process that is watched during verification.
type Followed interface {
	Alive() bool
	Age() time.Duration
}
