package switcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/fetch"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/version"
)

// This file alone knows whether a node is the running system, a tree or a snapshot.

// open returns an engine for the tree in o.Root, or else for the snapshot that is being built, or else
// for the running system.
func open(o Options) (e *engine.Engine, release func(), err error) {
	servers, err := validate(o)
	if err != nil {
		return nil, nil, err
	}
	roots, err := rootsOf(o.Root)
	if err != nil {
		return nil, nil, err
	}
	if o.Root == "" && !isLive(o) {
		if roots.System, err = openSnapshot(); err != nil {
			return nil, nil, err
		}
	}
	e, release = offline(o, roots), func() {}
	settings, _ := ReadSettings(o.Root) // on an error, the valid settings are still returned
	e.Servers, e.Observer.Policy = servers, settings.OnUpdate
	if isLive(o) {
		release = connect(e)
	}
	return e, release, nil
}

func isLive(o Options) bool { return o.Root == "" && !distro.InTransaction() }

// offline returns an engine that is connected to neither systemd nor the running system. It is cheap to create.
func offline(o Options, roots paths.Roots) *engine.Engine {
	absent := service.Absent{Why: errors.New("this is not the running system")}
	if roots.System != roots.Data {
		absent.Why = errors.New("this OS snapshot is not booted yet")
	}
	e := &engine.Engine{Systemd: absent, Store: state.Store{Roots: roots}, Report: status.Discard{}, Self: "/proc/self/exe"}
	var last atomic.Value
	e.Progress = func(step string) {
		if last.Swap(step) != step {
			e.Observer.Log.Info(step)
		}
		if o.Progress != nil {
			o.Progress(e.Observer.Hide(step))
		}
	}
	e.Output = func(line string) {
		if o.Output != nil {
			o.Output(line)
		}
	}
	limit := engine.Rules(o).Timeout
	e.Observer = &facts.Observer{
		Roots: roots, Layout: distro.Choose(roots), Systemd: absent, Host: facts.Offline{},
		Version: binaries.Direct(limit), Limit: limit, Progress: e.Progress, Log: slog.New(slog.DiscardHandler), Run: sandbox.Run, Exec: child.Run, Kubeconfig: o.Kubeconfig, Tree: o.Root != "",
	}
	if o.Log != nil && o.Verbose {
		e.Observer.LogTo(o.Log, slog.LevelDebug)
	} else if o.Log != nil {
		e.Observer.LogTo(o.Log, slog.LevelInfo)
	}
	if o.Root != "" {
		e.Observer.Version = binaries.Sandboxed(limit)
	} else {
		e.Observer.RunFully = full.Run
	}
	e.Observer.StayWithin(headroom.New(headroom.Host{}, liveLimits))
	return e
}

// liveLimits returns the limits of this machine's own kubelet. They also apply to rehearsals for a tree or a snapshot.
func liveLimits() headroom.Limits {
	if !service.Booted() {
		return headroom.Limits{}
	}
	e := offline(Options{}, paths.Host)
	release := connect(e)
	defer release()
	return e.Observer.Limits(context.Background())
}

// connect connects an engine to the running system.
func connect(e *engine.Engine) (release func()) {
	e.Observer.Host, e.Report, e.Workload = facts.Live{Layout: e.Observer.Layout}, reporter(e), true
	systemd, err := service.Connect()
	if err != nil {
		e.Systemd, e.Observer.Systemd = service.Absent{Why: err}, service.Absent{Why: err}
		return func() {}
	}
	e.Systemd, e.Observer.Systemd = systemd, systemd
	return systemd.Close
}

func reporter(e *engine.Engine) status.Reporter {
	return status.Reporter{Observer: e.Observer, Journal: service.Log}
}

// runnerOf returns the hook runner for the system whose /usr and /etc are under dir. It is not yet connected.
func runnerOf(o Options, p policy.Policy, dir string) hooks.Runner {
	e := offline(o, paths.Roots{System: dir, Data: "/"})
	e.Observer.Policy = p
	return hooks.Runner{Engine: e, Reporter: reporter(e), Policy: p, Options: o}
}

// liveRunner returns the hook runner for the running system. It connects to that only when it needs to.
func liveRunner(o Options, p policy.Policy) (g hooks.Runner, release func()) {
	g, disconnect := runnerOf(o, p, "/"), func() {}
	g.Connect = sync.OnceFunc(func() { disconnect = connect(g.Engine) })
	return g, func() { disconnect() }
}

func rootsOf(dir string) (paths.Roots, error) {
	if dir == "" {
		return paths.Host, nil
	}
	root, err := filepath.Abs(dir)
	if err != nil {
		return paths.Roots{}, err
	}
	info, err := os.Stat(root)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return paths.Roots{}, fmt.Errorf("the root %s is not a folder", dir)
	}
	return paths.Under(root), err
}

// validate checks the options, and returns the API servers that they name.
func validate(o Options) ([]Server, error) {
	for _, id := range o.Ignore {
		if !slices.Contains(finding.IDs, finding.ID(id)) {
			return nil, usage("--ignore: there is no finding %q", id)
		}
	}
	if o.Rehearsal != "" && !isRehearsal(o.Rehearsal) {
		return nil, usage("--rehearsal: %q is not full or config", o.Rehearsal)
	}
	if o.Mirror != "" && !fetch.IsURL(o.Mirror) {
		return nil, usage("--mirror: %q is not an http or https URL", fetch.ShownURL(o.Mirror))
	}
	if _, err := release.ParseSums(o.SHA256); err != nil {
		return nil, usage("--sha256: %v", err)
	}
	if o.Soak < 0 || o.DrainTimeout < 0 {
		return nil, usage("--soak and --drain-timeout can't be less than zero")
	}
	if strings.Trim(o.ID, "abcdefghijklmnopqrstuvwxyz0123456789") != "" || len(o.ID) > 32 || o.ID == engine.RetryID {
		return nil, usage("--id: %.40q is not up to 32 lower-case letters and digits", o.ID)
	}
	if o.Drain && o.NoDrain {
		return nil, usage("--drain and --no-drain contradict each other")
	}
	if o.Drain && (o.NoRestart || o.Root != "") {
		return nil, usage("--drain is for a restart, so it goes with neither --no-restart nor --root")
	}
	if _, err := version.Given(o.Via); err != nil {
		return nil, usage("--via: %v", err)
	}
	servers, err := version.Given(o.APIVersions)
	if err != nil {
		return nil, usage("--api-version: %v", err)
	}
	return servers, nil
}

func isRehearsal(text string) bool {
	return text == string(plan.FullRehearsal) || text == string(plan.ConfigRehearsal)
}

func usage(format string, args ...any) error {
	return &Error{ID: "usage", Message: fmt.Sprintf(format, args...)}
}
