package switcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/secret"
)

// on runs a verb on the node that the options name.
func on[T any](o Options, verb func(*engine.Engine) (T, error)) (result T, err error) {
	e, release, err := open(o)
	if err != nil {
		return result, err
	}
	defer release()
	result, err = verb(e)
	if err != nil && e.Observer.Hide(err.Error()) != err.Error() {
		err = hiddenError{err, e.Observer.Hide(err.Error())}
	}
	return result, err
}

// supported is on, except that a node whose kubelet belongs to another tool is left alone. refusal makes the result for it.
func supported[T any](o Options, refusal func([]Finding) T, verb func(*engine.Engine) (T, error)) (T, error) {
	if why := Unsupported(o); why != nil {
		return refusal(why), nil
	}
	return on(o, verb)
}

// Unsupported returns one finding if another tool, such as k3s, runs this node's kubelet. Otherwise it returns nil.
func Unsupported(o Options) []Finding {
	roots, err := rootsOf(o.Root)
	if why := distro.Unsupported(roots); err == nil && why.ID != "" {
		return []Finding{why}
	}
	return nil
}

func refusedVerdict(why []Finding) Verdict { return Verdict{Findings: why} }

func refusedResult(why []Finding) Result {
	return Result{Verdict: Verdict{Findings: why}, Outcome: Refused, Reason: string(why[0].ID) + ": " + why[0].Summary(), Evicted: []string{}}
}

func refusedInstallation(why []Finding) Installation {
	return Installation{Findings: why, Paths: []string{}}
}

// hiddenError is an error whose text has no credentials.
type hiddenError struct {
	cause error
	text  string
}

func (e hiddenError) Error() string { return e.text }

func (e hiddenError) Unwrap() error { return e.cause }

// List returns the installed kubelets. It works without the API server, and without root.
func List(ctx context.Context, o Options) (Listing, error) {
	refusal := func(why []Finding) Listing {
		return Listing{Kubelets: []Kubelet{}, APIServers: []Server{}, Findings: why}
	}
	return supported(o, refusal, func(e *engine.Engine) (Listing, error) { return status.List(ctx, e.Observer, e.Servers) })
}

// Status reports the node's state and what needs attention. It updates or removes an outdated login notice.
func Status(ctx context.Context, o Options) (Report, error) {
	refusal := func(why []Finding) Report { return Report{Installed: []Minor{}, APIServers: []Server{}, Findings: why} }
	return supported(o, refusal, func(e *engine.Engine) (Report, error) {
		r, err := status.Read(ctx, e.Observer, e.Servers)
		if err == nil && isLive(o) && e.Servers == nil && reporter(e).HasNotice() {
			reporter(e).WriteNotice(r)
		}
		return r, err
	})
}

// History returns the switches and refusals, the oldest first.
func History(o Options) ([]Entry, error) {
	roots, err := rootsOf(o.Root)
	if err != nil {
		return nil, err
	}
	e := offline(o, roots)
	entries, err := e.Store.History()
	for i, entry := range entries { // an earlier release stored them without hiding credentials
		entries[i] = entry.Hidden(e.Observer.Hide)
	}
	return entries, err
}

// Check runs the checks of Use without switching. With no version it checks the selected kubelet.
func Check(ctx context.Context, o Options, version string) (Verdict, error) {
	return check(ctx, o, plan.Goal{Version: version})
}

// CheckRollback runs the checks of Rollback without switching.
func CheckRollback(ctx context.Context, o Options) (Verdict, error) {
	return check(ctx, o, plan.Goal{Rollback: true})
}

// CheckRestart runs the checks of Restart without restarting.
func CheckRestart(ctx context.Context, o Options) (Verdict, error) {
	return check(ctx, o, plan.Goal{Restart: true, LastGood: o.LastGood})
}

func check(ctx context.Context, o Options, g plan.Goal) (Verdict, error) {
	if _, err := g.Named(); err != nil {
		return Verdict{}, usage("%v", err)
	}
	return supported(o, refusedVerdict, func(e *engine.Engine) (Verdict, error) {
		downloaded, addErr := provide(ctx, e, o, g)
		if addErr != nil && !o.Publish {
			return Verdict{}, addErr
		}
		// If the API server versions are given, query the cluster only for a drain.
		e.Workload = e.Workload && (o.Drain || o.NoDrain || e.Servers == nil)
		// Use runs as root and sets a damaged state aside, so those two errors would not stop it. Any other error would.
		st, err := e.Store.Load()
		if err != nil && !errors.Is(err, state.ErrDamaged) && !errors.Is(err, fs.ErrPermission) {
			return Verdict{}, err
		}
		e.Observer.OwnPod = host.OwnPod()
		rules := engine.Rules(o)
		rules.Scripts = true
		n, p, err := e.Plan(ctx, st, g, rules)
		p.Findings = finding.Waive(append(downloaded, p.Findings...), nil)
		if err != nil || !o.Publish {
			return p.Verdict, err
		}
		if addErr != nil { // publish this failure too, so that fleet shows it
			p.OK, p.Findings = false, slices.Insert(p.Findings, 0, finding.NotInstalled.Error("the target could not be added: "+e.Observer.Hide(addErr.Error())).Publicly("the target could not be added"))
		}
		return publish(ctx, e, n, g, p)
	})
}

// publish writes a verdict on the Node. If publishing a refusal fails, that is only a warning, because the refusal matters more.
func publish(ctx context.Context, e *engine.Engine, n facts.Node, g plan.Goal, p plan.Plan) (Verdict, error) {
	v, err := p.Verdict, reporter(e).PublishVerdict(ctx, n, p.Verdict, plan.Published(g, p))
	v.Published = err == nil
	if err == nil {
		return v, nil
	}
	err = fmt.Errorf("the verdict was not published: %w", err)
	if v.OK {
		return v, err
	}
	v.Findings = append(v.Findings, finding.Unverified.Warning(secret.Hide(err.Error())))
	return v, nil
}

// Use checks, switches, restarts and verifies, and undoes on failure. Cancelling ctx asks for an undo,
// and waits for it. On the running system the switch goes on if this process dies.
func Use(ctx context.Context, o Options, version string) (Result, error) {
	if version == "" {
		return Result{}, usage("use needs a version, such as 1.33 or latest")
	}
	return request(ctx, engine.NewJob(o, plan.Goal{Version: version}, state.UseTrigger))
}

// Rollback reverses the last successful switch and its fixes, as Use would.
func Rollback(ctx context.Context, o Options) (Result, error) {
	return request(ctx, engine.NewJob(o, plan.Goal{Rollback: true}, state.RollbackTrigger))
}

// Restart is a switch to the selected kubelet, with the configuration that is now on disk. If that fails, the last good
// configuration is restored. With Options.LastGood, that is restored first.
func Restart(ctx context.Context, o Options) (Result, error) {
	return request(ctx, engine.NewJob(o, plan.Goal{Restart: true, LastGood: o.LastGood}, state.RestartTrigger))
}

// request runs a job, in a worker if there is a systemd to run one.
func request(ctx context.Context, j engine.Job) (Result, error) {
	if _, err := j.Goal.Named(); err != nil {
		return Result{}, usage("%v", err)
	}
	return supported(j.Options, refusedResult, func(e *engine.Engine) (Result, error) {
		live := j.Options.Root == ""
		if live && os.Geteuid() != 0 {
			return Result{}, &Error{ID: "permission", Message: "a switch needs root; to check without switching, run: kubelet-switch check"}
		}
		if result, found, err := e.Attach(ctx, j); found || err != nil {
			return result, err
		}
		if err := install.Finish(ctx, e); err != nil {
			return Result{}, err
		}
		var err error
		if j.Findings, err = provide(ctx, e, j.Options, j.Goal); err != nil {
			return Result{}, err
		}
		switch {
		case live && !isLive(j.Options):
			result, err := hooks.Runner{Engine: e, Reporter: reporter(e), Options: j.Options}.UseInSnapshot(ctx, j.Goal)
			result.Findings = finding.Waive(append(j.Findings, result.Findings...), nil)
			return result, err
		case !live || !service.Booted():
			return e.Use(ctx, j)
		case e.Systemd.Present() != nil:
			return Result{}, e.Systemd.Present()
		}
		return e.Delegate(ctx, j)
	})
}

// Install puts the binary, the loader, the hooks and the units in place. It never restarts the kubelet.
func Install(ctx context.Context, o Options) (Installation, error) {
	return supported(o, refusedInstallation, func(e *engine.Engine) (Installation, error) { return install.Install(ctx, e, false) })
}

// CheckInstall lists the paths that Install would write or remove.
func CheckInstall(ctx context.Context, o Options) (Installation, error) {
	return supported(o, refusedInstallation, func(e *engine.Engine) (Installation, error) { return install.Install(ctx, e, true) })
}

// InstallIfMissing is Install, except that it leaves an installation of any version as it is.
func InstallIfMissing(ctx context.Context, o Options) (Installation, error) {
	return supported(o, refusedInstallation, func(e *engine.Engine) (Installation, error) {
		if units.Enabled(e.Observer.Disk(), units.Boot) && !e.Observer.Control().Own {
			return Installation{OK: true, Findings: []Finding{}, Paths: []string{}}, nil
		}
		return install.Install(ctx, e, false)
	})
}

// Uninstall restores the original loader, and removes the units and hooks that no package owns. The binary, the history and
// the store stay, unless Options.Purge is set.
func Uninstall(ctx context.Context, o Options) (Installation, error) { return uninstall(ctx, o, false) }

// CheckUninstall lists the paths that Uninstall would write or remove.
func CheckUninstall(ctx context.Context, o Options) (Installation, error) {
	return uninstall(ctx, o, true)
}

func uninstall(ctx context.Context, o Options, dryRun bool) (Installation, error) {
	return on(o, func(e *engine.Engine) (Installation, error) {
		// An unsupported node may have been set up before its other tool was installed.
		if why := Unsupported(o); why != nil && !units.Enabled(e.Observer.Disk(), units.Boot) {
			return refusedInstallation(why), nil
		}
		return install.Uninstall(ctx, e, o.Purge, dryRun)
	})
}
