package testnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// Checkpoint is the stand-in kubelets' only state file. If it exists, each kubelet writes its minor into it.
const Checkpoint = "/var/lib/kubelet/cpu_manager_state"

// Kubelet is how one minor behaves. A healthy one appears on the Node after 2 s, and is Ready after 12 s.
type Kubelet struct {
	// Life is how long it runs before it exits. Zero means forever.
	Life time.Duration
	// Lacks is a flag that it rejects.
	Lacks      string
	NeverReady bool
	// Recreates means that it recreates the containers that another minor created. Every kubelet does so for static pods.
	Recreates bool
	// Late is how long it waits before it syncs its pods.
	Late time.Duration
	// Rejects is the name of a pod that it rejects.
	Rejects string
	// Evicts, Kills and LeavesUnready each name a pod too. It kills that pod again and again, as for a failing probe.
	Evicts, Kills, LeavesUnready string
	// Pressure is a condition that it gives the Node.
	Pressure string
	// OwnCheckpoint means that it exits if another minor wrote the checkpoint.
	OwnCheckpoint bool
	Memory        string // allocatable
}

// Install puts a kubelet in place, as a new file.
func (m *Machine) Install(minor string, patch int) {
	m.Put(testtree.Loader+minor, fmt.Sprintf("v%s.%d", minor, patch))
}

// Put writes a kubelet of a version to any path, as a new file with a unique modification time.
func (m *Machine) Put(file, version string) {
	m.Write(file+".new", version)
	m.locked(func() { m.serial++ })
	fresh := m.Roots.System + file + ".new"
	testtree.Must(m.T, errors.Join(atomicfile.Chmod(fresh, 0o755), vfs.SetModified(fresh, time.Unix(int64(m.serial), 0)), vfs.Rename(fresh, m.Roots.System+file)))
	if file == testtree.Loader && m.loaded == nil && units.Enabled(edits.Disk{Roots: m.Roots}, units.Path) { // as that unit does
		m.Write(paths.Wake, "")
	}
}

// HaveOneKubelet turns the machine into a Debian node, whose unit starts kubelet 1.33 directly.
func (m *Machine) HaveOneKubelet() {
	for _, file := range []string{"1.32", "1.33", "1.34", "1.35"} {
		m.Remove(testtree.Loader + file)
	}
	m.Remove(testtree.Sysconfig)
	m.Write("/etc/os-release", "ID=debian\n")
	m.Put(testtree.Loader, "v1.33.0")
	m.Reboot()
	m.Wait(60)
}

func (m *Machine) version(_ context.Context, program string) (string, error) {
	data, err := vfs.ReadFile(program)
	reported, _, _ := strings.Cut(string(data), "\n")
	if err == nil && version.Pinned(reported).IsZero() {
		return "", errors.New("can't run: exec format error")
	}
	return reported, err
}

func (m *Machine) rehearse(ctx context.Context, spec sandbox.Spec, _ time.Duration) (string, error) {
	reported, err := m.version(ctx, spec.Program)
	v, _ := version.Parse(reported)
	m.locked(func() { m.Rehearsals++ })
	cause := "invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive"
	lacks := m.Kubelets[v.Minor.String()].Lacks
	if lacks != "" && slices.ContainsFunc(spec.Args, func(a string) bool { return strings.HasPrefix(a, lacks+"=") }) {
		cause = "failed to parse kubelet flag: unknown flag: " + lacks
	}
	return fmt.Sprintf("E0101 00:00:00.000000       1 run.go:72] \"command failed\" err=%q\n", cause), err
}

// process is one run of a kubelet, from its start to its exit.
type process struct {
	m          *Machine
	invocation string
	minor      version.Minor
	// binary is the content of its file, whose first line is the version.
	binary, version string
	// name is the path that it was started with, and file is its binary.
	name string
	file vfs.File
	args []string
	born time.Time
	// bornOnDisk is the start time on the real clock, which file timestamps use.
	bornOnDisk time.Time
	dead       bool
	// early means that it started without its runtime.
	early bool
	// noCertificate means that its configuration has serverTLSBootstrap, and nobody approves its request.
	noCertificate bool
}

func (p *process) Age() time.Duration { return time.Since(p.born) }

func (p *process) Alive() (alive bool) {
	p.m.locked(func() { alive = !p.dead })
	return alive
}

// later runs do after a delay, if the kubelet is still running then.
func (p *process) later(d time.Duration, do func()) {
	p.m.After(d, func() {
		if !p.dead {
			do()
		}
	})
}

// start makes the unit start the selected kubelet. The caller holds the lock.
func (m *Machine) start() {
	m.stop()
	m.serial++
	p := &process{m: m, invocation: fmt.Sprint("invocation-", m.serial), born: time.Now()}
	started := launch.Resolve(m.Roots, m.loadedUnit())
	p.name = m.load(started)
	p.binary = m.Read(p.name)
	p.version, _, _ = strings.Cut(p.binary, "\n")
	p.minor = version.Pinned(p.version).Minor
	resolved, _ := m.Roots.Resolve(p.name)
	p.file, _ = vfs.Open(resolved)
	p.args, p.bornOnDisk = launch.Texts(started.Args), m.nextTick()
	m.unit.process, m.unit.stopped = p, false
	k, checkpoint := cmp.Or(m.Kubelets[p.binary], m.Kubelets[p.minor.String()]), m.Read(Checkpoint)
	m.FoundCheckpoint, p.noCertificate = checkpoint, started.Get("", "serverTLSBootstrap").Bool(false)
	m.OnStart(p.binary)
	switch {
	case p.minor.IsZero():
		m.die("no such kubelet")
		return
	case m.Read(paths.KubeletConfig) == testtree.Absent:
		m.die("failed to load the kubelet's configuration")
		return
	case k.OwnCheckpoint && checkpoint != testtree.Absent && checkpoint != p.minor.String():
		m.die("could not restore cpu_manager_state")
		return
	case m.fatal(k, started) != "":
		m.die(m.fatal(k, started))
		return
	case m.RuntimeIsDown || started.Endpoint() != "unix://"+paths.ContainerdSocket:
		p.early = true
		p.later(12*time.Second, func() { m.die("validate service connection: no such file or directory") })
		return
	case checkpoint != testtree.Absent:
		m.Write(Checkpoint, p.minor.String())
	}
	if k.Life > 0 {
		p.later(k.Life, func() { m.die("the stand-in " + p.minor.String() + " gives up") })
	}
	p.later(2*time.Second, func() {
		m.API.NoNode, m.API.node = false, nodeStatus{version: p.version, memory: cmp.Or(k.Memory, "4Gi"), pressure: k.Pressure, heartbeat: time.Now()}
	})
	var renewLease func()
	renewLease = func() {
		m.API.renewals++
		p.later(10*time.Second, renewLease)
	}
	p.later(2*time.Second, renewLease)
	p.later(2*time.Second+k.Late, func() { m.syncPods(p, k) })
	p.later(12*time.Second, func() { m.API.node.ready, m.API.node.heartbeat = !k.NeverReady, time.Now() })
}

// load returns the path of the kubelet that the unit's program ends up as.
func (m *Machine) load(l launch.Launch) string {
	program := l.Program.Text
	if m.Read(program) == m.Read(self) {
		program, _, _ = distro.ToLoad(m.Roots, l.LookupEnv, m.version)
	}
	if program != "" && strings.HasPrefix(m.Read(program), ShellLoader) {
		value, _ := sysconfig.ShellValue([]byte(m.Read(testtree.Sysconfig)), l.LookupEnv)
		return testtree.Loader + cmp.Or(value, ".none")
	}
	return cmp.Or(program, "/none")
}

// Fatal is a value that no kubelet can start with. Only a real start detects it, not a rehearsal.
const Fatal = "fatal-value"

func (m *Machine) fatal(k Kubelet, l launch.Launch) string {
	all := launch.Texts(l.Args)
	for _, c := range l.Configs {
		all = append(all, string(c.Data))
	}
	for _, text := range all {
		if strings.Contains(text, Fatal) || k.Lacks != "" && strings.HasPrefix(text, k.Lacks+"=") {
			return "it can't use " + strings.Join(strings.Fields(text), " ")
		}
	}
	return ""
}

// nextTick returns a time that is after the timestamp of every file written so far, and not after that of the next file.
func (m *Machine) nextTick() time.Time {
	if _, real := vfs.Of(m.Roots.Data).(vfs.Host); !real { // its timestamps are those of the bubble's clock
		return time.Now()
	}
	now := func() time.Time {
		m.Write("/run/clock", "tick")
		info, err := m.Roots.Stat("/run/clock")
		testtree.Must(m.T, err)
		return info.ModTime()
	}
	for first := now(); ; {
		if next := now(); next.After(first) {
			return next
		}
	}
}

func (m *Machine) stop() {
	if p := m.unit.process; p != nil {
		if p.dead = true; p.file != nil {
			p.file.Close()
		}
	}
	m.unit.stopped, m.unit.job = true, nil
}

func (m *Machine) die(lastError string) {
	p := m.unit.process
	p.dead, m.unit.errors[p.invocation] = true, lastError
	// A long crash loop is slowed down, since each round costs a simulation as much as the first.
	const quickRounds = 6
	pause := map[bool]time.Duration{true: 10 * time.Second, false: 4 * time.Minute}[len(m.unit.deaths) < quickRounds || m.loaded == nil]
	m.After(pause, func() {
		if m.unit.process == p && !m.unit.stopped {
			m.unit.deaths = append(m.unit.deaths, service.Death{Invocation: p.invocation, Time: time.Now()})
			go m.Await(m.queue())
		}
	})
}

// After does something later, under the machine's lock.
// It comes a moment late, so that its order with a poll at the same time is not left to chance.
func (m *Machine) After(d time.Duration, do func()) {
	time.AfterFunc(d+time.Microsecond, func() { m.locked(do) })
}

// SetClockForward makes the running kubelet seem to have started after each file was written.
func (m *Machine) SetClockForward() {
	m.locked(func() { m.unit.process.bornOnDisk = m.unit.process.bornOnDisk.Add(time.Hour) })
}

// Wait lets seconds pass.
func (m *Machine) Wait(seconds int) {
	time.Sleep(time.Duration(seconds) * time.Second)
	m.locked(func() {}) // makes the timers' writes visible to this goroutine
}
