package service

import (
	"bytes"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
)

// Process is a running kubelet.
type Process struct {
	PID   int
	Minor kubever.Minor
	// Replaced means that its binary is no longer the installed one of that minor.
	Replaced bool
	// Stable means that it had been up for StableAfter when it was found.
	Stable bool
	// Started is by the wall clock, and Args are those that it got.
	Started time.Time
	Args    []string
	ticks   int64 // its start, in hundredths of a second since boot
}

// Age is immune to a change of the clock.
func (p Process) Age() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano()) - time.Duration(p.ticks)*10*time.Millisecond
}

// Alive is false too if another process has taken the PID.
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

// findKubelet returns the oldest kubelet in the unit: a younger one is its fork, not yet another program.
// Beneath the shell loader it is not the main process, and with kubeletCgroups it has left the cgroup.
func findKubelet(cgroup string, mainPID int, kubelets inventory.Kubelets) Process {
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

func identify(pid int, kubelets inventory.Kubelets) (Process, bool) {
	ticks, alive := startTicks(pid)
	if !alive {
		return Process{}, false
	}
	p := Process{PID: pid, ticks: ticks}
	p.Stable = p.Age() >= StableAfter
	cmdline, _ := os.ReadFile(proc(pid, "cmdline"))
	argv := strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
	p.Started, p.Args = time.Now().Add(-p.Age()), argv[1:]
	named, hasName := kubever.FromName(path.Base(argv[0]))
	exe, err := os.Stat(proc(pid, "exe"))
	if err == nil {
		for _, k := range kubelets {
			// Two names may be links to one file; the one it was started by counts.
			if k.ID.SameFile(inventory.IDOf(exe)) && (p.Minor.IsZero() || k.Minor == named) {
				p.Minor = k.Minor
			}
		}
	}
	if p.Minor.IsZero() {
		// Without root the executable can't be seen, and the name must do.
		p.Minor, p.Replaced = named, err == nil
		return p, hasName
	}
	return p, true
}
