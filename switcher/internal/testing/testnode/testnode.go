// Package testnode is a stand-in for a running node, for tests that need no guest. Its files are real. Its
// systemd, kubelets, runtime and API server are not, and its clock is that of testing/synctest.
// Only tests import it.
package testnode

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

const (
	Config = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	// ShellLoader is openSUSE's.
	ShellLoader = "#!/bin/sh\n. " + testtree.Sysconfig + "\nkubelet$KUBELET_VER\n"
	Kubeconfig  = `{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "http://api.invalid"}}]}`
	unit        = "[Service]\nEnvironmentFile=-" + testtree.Sysconfig + "\nExecStart=" + testtree.Loader +
		" --hostname-override=node1 --kubeconfig=" + paths.Kubeconfig + " --config=" + paths.KubeletConfig + " $KUBELET_EXTRA_ARGS\n"
	self = "/opt/kubelet-switch"
)

// Machine is the node. It starts with a healthy kubelet 1.33, with 1.32 to 1.35 installed, and with a 1.34 API
// server. A test changes its fields before it calls the product, or within At and After.
type Machine struct {
	T     *testing.T
	Roots paths.Roots
	// Kubelets says how each kubelet behaves, by minor or by the content of its binary. One that is not listed is healthy.
	Kubelets map[string]Kubelet
	// Policy is the one in the settings. It starts as notify.
	Policy policy.Policy
	API    API
	Pods   []*Pod
	// RuntimeFails is how many listings of containers fail.
	RuntimeFails int
	// RuntimeIsDown means that the runtime does not answer. A kubelet that starts then exits 12 s later.
	RuntimeIsDown bool
	// RuntimeIsQuiet means that the runtime does not log to the journal.
	RuntimeIsQuiet bool
	// Pulls has the images that the runtime lacks, with what a pull of each returns.
	Pulls map[string]error
	// PodsMemory is what all pods use.
	PodsMemory int64
	// Free is the node's free memory and disk. Its kubelet has the default eviction thresholds.
	Free Resources
	// ClockOffset is added to each time that the cluster and the runtime report, as after a step of the node's clock.
	ClockOffset time.Duration
	Snapshot    uint64
	// RunFully stands in for the full rehearsal, if it is set.
	RunFully facts.FullRunner
	// Gate runs the units that come before each start of the kubelet. OnStart is told of that start, under the machine's lock,
	// with the content of the binary.
	Gate    func()
	OnStart func(binary string)
	// Printed is the output of the site's scripts.
	Printed []string
	// Exec runs kubeadm and the scripts.
	Exec func(context.Context, child.Spec) (string, error)
	// SystemdFails fails the calls that it names.
	SystemdFails map[string]error

	// Started lists the minor of each start that kubelet-switch requested. Journal and Steps hold its journal
	// messages and progress steps.
	Started, Journal, Steps []string
	Log                     testtree.Log
	// Ran lists the selected minor at each requested start, whoever requested it.
	Ran []string
	// FoundCheckpoint is what Checkpoint held at the last start.
	FoundCheckpoint string
	Rehearsals      int
	// Retrying means that the timer that retries reporting to the cluster is active.
	Retrying bool

	mu      sync.Mutex
	unit    unitState
	loaded  *launch.Unit
	boots   int
	serial  int
	at      map[string]func()
	workers map[string]bool
}

// Run runs a test on a new machine.
func Run(t *testing.T, test func(*Machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := New(t, paths.Under(t.TempDir()))
		m.Reboot()
		m.Wait(60)
		defer m.PowerOff()
		test(m)
	})
}

// New returns a machine that has not booted yet. It must be called within a synctest bubble.
func New(t *testing.T, roots paths.Roots) *Machine {
	m := &Machine{T: t, Roots: roots, Policy: policy.Notify, Exec: child.Run, Log: testtree.Log{T: t}, Kubelets: map[string]Kubelet{}, SystemdFails: map[string]error{}, at: map[string]func(){}, workers: map[string]bool{}}
	m.Free = Resources{Memory: Capacity / 2, Disk: Capacity / 2, Inodes: Capacity / 2}
	m.API = API{Version: "v1.34.3", Annotations: map[string]string{}}
	m.Gate, m.OnStart = m.runGate, func(string) {}
	testtree.Write(t, roots, testtree.Files{
		testtree.Sysconfig: "KUBELET_VER=1.33\n", paths.KubeletConfig: Config, paths.Kubeconfig: Kubeconfig, self: "this program, which reads KUBELET_VER",
		paths.VendorUnits + "/kubelet.service": unit, paths.AdminUnits + "/multi-user.target.wants/kubelet.service": "-> " + paths.VendorUnits + "/kubelet.service",
		testtree.Loader: ShellLoader, paths.Invocations + "/invocation:kubelet.service": "",
	})
	for _, minor := range []string{"1.32", "1.33", "1.34", "1.35"} {
		m.Install(minor, 0)
	}
	return m
}

// View is how one process of kubelet-switch reaches the machine.
type View interface {
	engine.Systemd
	facts.Systemd
	facts.Host
	http.RoundTripper
}

// Engine returns an engine as a new kubelet-switch process would have it.
func (m *Machine) Engine() *engine.Engine {
	e := m.EngineOf(m, m.Roots)
	e.Observer.LogTo(&m.Log, slog.LevelDebug)
	return e
}

// EngineOf is Engine for a process that has a view and roots of its own. It logs nothing.
func (m *Machine) EngineOf(v View, roots paths.Roots) *engine.Engine {
	o := m.observerOf(v, roots)
	o.RunFully = m.RunFully
	o.StayWithin(headroom.New(m, func() headroom.Limits { return m.observer().Limits(m.T.Context()) }))
	return &engine.Engine{
		Output:   func(line string) { m.locked(func() { m.Printed = append(m.Printed, line) }) },
		Observer: o, Systemd: v, Store: state.Store{Roots: roots}, Report: m.reporter(o), Workload: true, Self: roots.Data + self, Progress: m.progress,
	}
}

// observer returns an observer without the headroom limit, so it may be used under the machine's lock.
func (m *Machine) observer() *facts.Observer { return m.observerOf(m, m.Roots) }

func (m *Machine) observerOf(v View, roots paths.Roots) *facts.Observer {
	return &facts.Observer{
		Roots: roots, Layout: distro.Choose(roots), Systemd: v, Host: v, Transport: v, Policy: m.Policy, Version: m.version, Run: m.rehearse, Exec: m.Exec,
		Progress: m.progress, Log: slog.New(slog.DiscardHandler),
	}
}

func (m *Machine) reporter(o *facts.Observer) status.Reporter {
	return status.Reporter{Observer: o, Journal: func(_ bool, message string, _ map[string]string) {
		m.locked(func() { m.Journal = append(m.Journal, message) })
	}}
}

// Guard returns the machine's hook runner for a policy.
func (m *Machine) Guard(p policy.Policy) hooks.Runner {
	e := m.Engine()
	e.Observer.Policy = p
	return hooks.Runner{Engine: e, Reporter: m.reporter(e.Observer), Policy: p, Options: engine.Options{Unattended: true}, Connect: func() {}}
}

// NewSnapshot copies /usr and /etc, and returns a hook runner for the copy.
func (m *Machine) NewSnapshot(p policy.Policy) hooks.Runner {
	g, absent := m.Guard(p), service.Absent{Why: errors.New("this is a snapshot")}
	g.Observer.Roots.System = m.T.TempDir()
	for _, dir := range []string{"/usr", "/etc"} {
		testtree.Must(m.T, os.CopyFS(g.Observer.Roots.System+dir, os.DirFS(m.Roots.System+dir)))
	}
	g.Systemd, g.Observer.Systemd, g.Observer.Host, g.Report, g.Workload = absent, absent, facts.Offline{}, status.Discard{}, false
	return g
}

// Job returns the job for a version, or for "rollback" or "restart".
func Job(version string, o engine.Options) engine.Job {
	if version == "rollback" || version == "restart" {
		return engine.NewJob(o, plan.Goal{Rollback: version == "rollback", Restart: version == "restart", LastGood: o.LastGood}, version)
	}
	return engine.NewJob(o, plan.Goal{Version: version}, "use")
}

// Use runs a switch in this process, and fails the test unless its outcome is want.
func (m *Machine) Use(ctx context.Context, version string, o engine.Options, want state.Outcome) engine.Result {
	m.T.Helper()
	result, err := m.Engine().Use(ctx, Job(version, o))
	if err != nil || result.Outcome != want {
		m.T.Fatalf("use %s: %v, %+v; want %s", version, err, result, want)
	}
	return result
}

// Report returns what the status command would report.
func (m *Machine) Report() status.Report {
	m.T.Helper()
	r, err := status.Read(m.T.Context(), m.Engine().Observer, nil)
	testtree.Must(m.T, err)
	return r
}

// At runs do once, when a progress step that contains text is reported.
func (m *Machine) At(text string, do func()) { m.locked(func() { m.at[text] = do }) }

func (m *Machine) progress(step string) {
	var due []func()
	m.locked(func() {
		m.Steps = slices.Compact(append(m.Steps, step))
		for text, do := range m.at {
			if strings.Contains(step, text) {
				due = append(due, do)
				delete(m.at, text)
			}
		}
	})
	for _, do := range due {
		do()
	}
}

type kill struct{}

// Kill simulates killing the kubelet-switch process that calls it, for example from within At.
func Kill() { panic(kill{}) }

// Killed runs a simulated kubelet-switch process, and reports whether Kill ended it.
func Killed(process func()) (killed bool) {
	defer func() {
		p := recover()
		killed = p == kill{}
		if p != nil && !killed {
			panic(p)
		}
	}()
	process()
	return false
}

// Change changes the machine's fields while processes run.
func (m *Machine) Change(do func()) { m.locked(do) }

func (m *Machine) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *Machine) Read(file string) string { return testtree.Read(m.T, m.Roots, file) }

func (m *Machine) Write(file, content string) {
	testtree.Write(m.T, m.Roots, testtree.Files{file: content})
}

func (m *Machine) Remove(file string) { testtree.Must(m.T, vfs.RemoveAll(m.Roots.Data+file)) }

// State loads the stored state.
func (m *Machine) State() *state.State {
	st, err := state.Store{Roots: m.Roots}.Load()
	testtree.Must(m.T, err)
	return st
}

// History returns "trigger target outcome" for each switch, joined by commas.
func (m *Machine) History() string {
	entries, err := state.Store{Roots: m.Roots}.History()
	testtree.Must(m.T, err)
	var lines []string
	for _, e := range entries {
		lines = append(lines, e.Trigger+" "+e.To.String()+" "+string(e.Outcome))
	}
	return strings.Join(lines, ", ")
}

func (m *Machine) selected() version.Minor {
	selected, _ := m.observer().Selected()
	return selected
}

// On fails the test unless the minor is selected and running, with no switch in progress.
func (m *Machine) On(minor string) {
	m.T.Helper()
	kubelets, _, _ := m.observer().Kubelets()
	status, _ := m.Status(kubelets)
	if m.selected().String() != minor || status.Process.Minor.String() != minor || m.State().Current != nil {
		m.T.Fatalf("want %s: %s is selected, the unit is %+v, the history is %q, and under way is %+v", minor, m.selected(), status, m.History(), m.State().Current)
	}
}

// Runs returns the content of the running kubelet's binary: its version, and perhaps a line that tells builds apart.
func (m *Machine) Runs() (version string) {
	m.locked(func() {
		if p := m.unit.process; !p.dead {
			version = p.binary
		}
	})
	return version
}

// Stored lists the entries of the store, joined by spaces.
func (m *Machine) Stored() string {
	names, err := m.Roots.List(paths.Store)
	testtree.Must(m.T, err)
	return strings.Join(names, " ")
}
