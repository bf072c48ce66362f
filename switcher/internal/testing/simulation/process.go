package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/ops/upgrade"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/testing/testnode"
)

// Each process has roots of its own below this folder, so that the disk knows who calls.
const simulated = "/simulated/"

var (
	mounts     sync.Map // of vfs.FS, by the name below simulated
	mountCount atomic.Int64
)

func init() {
	vfs.Of = func(path string) vfs.FS {
		rest, ok := strings.CutPrefix(path, simulated)
		name, _, _ := strings.Cut(rest, "/")
		if m, found := mounts.Load(name); ok && found {
			return m.(vfs.FS)
		}
		return vfs.Host{}
	}
}

// mountFor returns the roots of a new view of the disk.
func (w *world) mountFor(p *process) paths.Roots {
	name := strconv.FormatInt(mountCount.Add(1), 10)
	mounts.Store(name, &mount{w.disk, simulated + name, p})
	w.t.Cleanup(func() { mounts.Delete(name) })
	return paths.Under(simulated + name)
}

// process is one run of kubelet-switch. Once it is killed, each of its goroutines ends at its next call to the world, and so
// does each function that it has deferred.
type process struct {
	*testnode.Machine
	w     *world
	name  string
	roots paths.Roots
	ctx   context.Context
	stop  func()
	dead  atomic.Bool
	done  chan struct{}
	// killed is set before done is closed.
	killed bool
}

// spawn starts a process. Each begins at another fraction of a second, so that no two act at the same moment.
func (w *world) spawn(name string, run func(*process) error) *process {
	p := &process{Machine: w.m, w: w, name: name, done: make(chan struct{})}
	p.roots = w.mountFor(p)
	p.ctx, p.stop = context.WithCancel(context.Background())
	w.mu.Lock()
	w.processes, w.spawned = append(w.processes, p), w.spawned+1
	delay := 20*time.Millisecond + time.Duration(w.spawned)*1013*time.Microsecond%(17*time.Millisecond)
	w.mu.Unlock()
	go func() {
		defer w.reap(p)
		time.Sleep(delay)
		p.alive()
		if err := run(p); err != nil {
			p.alive()
			w.detail("%s ends with: %v", name, err)
		}
	}()
	return p
}

func (w *world) reap(p *process) {
	p.killed = p.dead.Swap(true)
	p.stop()
	w.mu.Lock()
	w.processes = slices.DeleteFunc(w.processes, func(other *process) bool { return other == p })
	w.mu.Unlock()
	close(p.done)
}

func (p *process) kill() {
	p.dead.Store(true)
	p.stop()
}

func (p *process) alive() {
	if p.dead.Load() {
		runtime.Goexit()
	}
}

// enter begins a call to the disk. The world's own calls have no process.
func (p *process) enter(writes bool, op, path string) error {
	if p == nil {
		return nil
	}
	p.alive()
	if writes && p.w.strikes(p, diskCall, op, path) {
		return syscall.EIO
	}
	return nil
}

// systemd begins a call to systemd. Like each call below, it takes its own time, so that a process's goroutines keep one order.
func (p *process) systemd(verb string) error {
	p.alive()
	if p.w.strikes(p, systemdCall, verb, "") {
		return testnode.ErrInjected
	}
	time.Sleep(1009 * time.Nanosecond)
	p.alive()
	return nil
}

func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	p.alive()
	time.Sleep(time.Duration(2003+7*len(r.URL.String())+len(r.Method)) * time.Nanosecond)
	p.alive()
	if p.w.strikes(p, apiCall, r.Method, r.URL.Path) {
		return nil, syscall.ECONNREFUSED
	}
	return p.Machine.RoundTrip(r)
}

func (p *process) Healthz(ctx context.Context, url string) error {
	time.Sleep(30011 * time.Nanosecond)
	return p.Machine.Healthz(ctx, url)
}

func (p *process) Containers(ctx context.Context, socket string) ([]cri.Container, error) {
	time.Sleep(50021 * time.Nanosecond)
	return p.Machine.Containers(ctx, socket)
}

func (p *process) Status(kubelets binaries.Kubelets) (service.Status, error) {
	if err := p.systemd("status"); err != nil {
		return service.Status{}, err
	}
	return p.Machine.Status(kubelets)
}

func (p *process) Restart() error {
	if err := p.systemd("restart"); err != nil {
		return err
	}
	p.w.startedByUs(p)
	<-p.w.restart()
	p.alive()
	return nil
}

func (p *process) Stop() error { return p.after("stop", p.w.stopKubelet) }

func (p *process) Reload() error { return p.after("reload", p.w.reload) }

func (p *process) Start(unit string) error {
	return p.after("start", func() {
		if unit != launch.UnitName {
			p.w.start(unit)
		} else if p.w.isStopped() {
			p.w.startedByUs(p)
			p.w.restart()
		}
	})
}

func (p *process) Retire(unit string) { _ = p.after("stop", func() { p.w.deactivate(unit) }) }

func (p *process) Busy(unit string) (busy bool, err error) {
	err = p.after("status", func() { busy = p.w.isActive(unit) })
	return busy, err
}

func (p *process) StartWorker(name string, command []string) error {
	return p.after("start", func() {
		p.w.transient(name, fmt.Sprintf("ExecStart=%s\nRestart=on-failure\nRestartSec=0.1", strings.Join(command, " ")))
	})
}

const retries = "kubelet-switch-retry"

func (p *process) StartRetries(command []string) error {
	return p.after("start", func() {
		p.w.define(retries+".service", "ExecStart="+strings.Join(command, " "))
		p.w.transient(retries+".timer", "OnActiveSec=25\nOnUnitInactiveSec=25")
	})
}

func (p *process) StopRetries() error {
	return p.after("stop", func() { p.w.deactivate(retries + ".timer") })
}

func (p *process) after(verb string, do func()) error {
	err := p.systemd(verb)
	if err == nil {
		do()
	}
	return err
}

// runner is this process's way into the product, for the system whose /usr and /etc are under dir.
func (p *process) runner(o engine.Options, dir string) hooks.Runner {
	e := p.EngineOf(p, paths.Roots{System: p.roots.System + dir, Data: p.roots.Data})
	reporter := status.Reporter{Observer: e.Observer, Journal: func(_ bool, message string, fields map[string]string) {
		p.alive()
		p.w.announced(message, fields)
	}}
	e.Report, e.Observer.Log = reporter, slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{Level: slog.LevelError}))
	e.Progress = func(step string) {
		p.alive()
		if o.Progress != nil {
			o.Progress(step)
		}
	}
	e.Observer.Progress = e.Progress
	e.Observer.Exec = p.kubeadm
	if dir != "" {
		absent := service.Absent{Why: errors.New("this OS snapshot is not booted yet")}
		e.Systemd, e.Observer.Systemd, e.Observer.Host, e.Report, e.Workload = absent, absent, facts.Offline{}, status.Discard{}, false
	}
	return hooks.Runner{Engine: e, Reporter: reporter, Policy: p.Policy, Options: o, Connect: func() {}}
}

// unconnected returns a runner that reaches neither systemd nor the host until it connects.
func (p *process) unconnected(g hooks.Runner) hooks.Runner {
	absent := service.Absent{Why: errors.New("it has not connected")}
	g.Systemd, g.Observer.Systemd, g.Observer.Host = absent, absent, facts.Offline{}
	g.Connect = func() { g.Systemd, g.Observer.Systemd, g.Observer.Host = p, p, p }
	return g
}

// Write gets the errors in the product's log, each of which is a bug.
func (p *process) Write(line []byte) (int, error) {
	p.alive()
	_, text, _ := strings.Cut(string(line), " msg=")
	p.w.broken(truthful, "%s logs the error %s", p.name, strings.TrimSpace(text))
	return len(line), nil
}

// unattended are the options of a hook.
var unattended = engine.Options{Unattended: true}

// hook runs the command line of a unit or of a package manager's hook.
func (p *process) hook(args []string) error {
	g := p.runner(unattended, "")
	switch strings.Join(args, " ") {
	case "hook boot":
		return g.Reconcile(p.ctx)
	case "hook start":
		return p.unconnected(g).BeforeStart(p.ctx)
	case "hook system":
		_, err := g.SystemUpdate(p.ctx)
		return err
	case "hook worker " + engine.RetryID:
		return g.Retry(p.ctx)
	}
	if args[1] != "worker" {
		p.w.t.Fatalf("the simulation does not know the command %q", args)
	}
	return engine.Work(p.ctx, p.roots, args[2], io.Discard, func(ctx context.Context, j engine.Job) (engine.Result, error) {
		if j.Trigger == state.UpgradeTrigger {
			return upgrade.Run(ctx, p.runner(j.Options, "").Engine, j)
		}
		return p.runner(j.Options, "").Use(ctx, j)
	})
}

// kubeadm stands in for that of the cluster's version. Like the real one, it replaces the configuration and syncs nothing.
func (p *process) kubeadm(_ context.Context, spec child.Spec) (string, error) {
	var cluster string
	p.Change(func() { cluster = p.API.Version })
	config := testnode.Config + "clusterDomain: " + cluster + "\n"
	switch args := strings.Join(spec.Args[1:], " "); {
	case spec.Args[0] != "/usr/bin/kubeadm":
		return "", fs.ErrNotExist
	case strings.HasPrefix(args, "version"):
		_, _ = fmt.Fprintln(spec.Stream, cluster)
	case strings.HasSuffix(args, "--dry-run"):
		_, _ = fmt.Fprintf(spec.Stream, "[dryrun] Would write file %q with content:\n%s", paths.KubeletConfig, config)
	case strings.HasPrefix(args, "upgrade"):
		before := p.w.known().edits[false]
		time.Sleep(2 * time.Second)
		p.w.set(func() {
			if p.w.edits[false] != before { // an edit while kubeadm runs is lost without kubelet-switch too
				p.w.edits[false] = ""
			}
		})
		if err := vfs.WriteFile(p.roots.Data+paths.KubeletConfig, []byte(config), 0o644); err != nil {
			return err.Error(), err
		}
		_, _ = fmt.Fprintln(spec.Stream, "[upgrade] done")
		time.Sleep(time.Second)
	}
	return "", nil
}
