package switcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/ops/status"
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

// hiddenError is an error whose text has no credentials.
type hiddenError struct {
	cause error
	text  string
}

func (e hiddenError) Error() string { return e.text }

func (e hiddenError) Unwrap() error { return e.cause }

// List works without the API server, and without root.
func List(ctx context.Context, o Options) (Listing, error) {
	return on(o, func(e *engine.Engine) (Listing, error) { return status.List(ctx, e.Observer, e.Servers) })
}

// Status says what needs attention. It takes away a login notice that is no longer true.
func Status(ctx context.Context, o Options) (Report, error) {
	return on(o, func(e *engine.Engine) (Report, error) {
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
	for i, entry := range entries { // an earlier release stored them as they came
		entries[i] = entry.Hidden(e.Observer.Hide)
	}
	return entries, err
}

// Check is Use without the change. With no version it checks the selected kubelet.
func Check(ctx context.Context, o Options, version string) (Verdict, error) {
	return check(ctx, o, plan.Goal{Version: version})
}

// CheckRollback is Rollback without the change.
func CheckRollback(ctx context.Context, o Options) (Verdict, error) {
	return check(ctx, o, plan.Goal{Rollback: true})
}

// CheckRestart is Restart without the change.
func CheckRestart(ctx context.Context, o Options) (Verdict, error) {
	return check(ctx, o, plan.Goal{Restart: true})
}

func check(ctx context.Context, o Options, g plan.Goal) (Verdict, error) {
	if _, err := g.Named(); err != nil {
		return Verdict{}, usage("%v", err)
	}
	return on(o, func(e *engine.Engine) (Verdict, error) {
		addErr := provide(ctx, e, o, g)
		if addErr != nil && !o.Publish {
			return Verdict{}, addErr
		}
		// With the servers' versions given, only a drain is worth asking the cluster for.
		e.Workload = e.Workload && (o.Drain || e.Servers == nil)
		// Use would set a damaged state aside, and has the permission. It could not get past any other error.
		st, err := e.Store.Load()
		if err != nil && !errors.Is(err, state.ErrDamaged) && !errors.Is(err, fs.ErrPermission) {
			return Verdict{}, err
		}
		e.Observer.OwnPod = host.OwnPod()
		n, p, err := e.Plan(ctx, st, g, engine.Rules(o))
		if err != nil || !o.Publish {
			return p.Verdict, err
		}
		if addErr != nil { // the fleet must hear of that too
			p.OK, p.Findings = false, slices.Insert(p.Findings, 0, finding.NotInstalled.Error("the target could not be added: "+e.Observer.Hide(addErr.Error())).Publicly("the target could not be added"))
		}
		return published(p.Verdict, reporter(e).PublishVerdict(ctx, n, p.Verdict, plan.Published(g, p)))
	})
}

// published lets a refusal stand, since it says more than the failure to publish it.
func published(v Verdict, err error) (Verdict, error) {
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
	return request(ctx, engine.NewJob(o, plan.Goal{Version: version}, "use"))
}

// Rollback reverses the last successful switch and its fixes, as Use would.
func Rollback(ctx context.Context, o Options) (Result, error) {
	return request(ctx, engine.NewJob(o, plan.Goal{Rollback: true}, plan.RollbackTrigger))
}

// Restart is a switch to the selected kubelet, with the configuration that is now on disk. If that fails,
// the kubelet gets its last good one.
func Restart(ctx context.Context, o Options) (Result, error) {
	return request(ctx, engine.NewJob(o, plan.Goal{Restart: true}, "restart"))
}

// request hands a job to a worker wherever there is a systemd to run one.
func request(ctx context.Context, j engine.Job) (Result, error) {
	if _, err := j.Goal.Named(); err != nil {
		return Result{}, usage("%v", err)
	}
	return on(j.Options, func(e *engine.Engine) (Result, error) {
		live := j.Options.Root == ""
		if live && os.Geteuid() != 0 {
			return Result{}, &Error{ID: "permission", Message: "a switch needs root; to check without switching, run: kubelet-switch check"}
		}
		if err := provide(ctx, e, j.Options, j.Goal); err != nil {
			return Result{}, err
		}
		switch {
		case live && !isLive(j.Options):
			return hooks.Runner{Engine: e, Reporter: reporter(e), Options: j.Options}.UseInSnapshot(ctx, j.Goal)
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
	return on(o, func(e *engine.Engine) (Installation, error) { return install.Install(ctx, e) })
}

// Uninstall brings the old loader back, and takes out the units and hooks that no package owns.
// The binary, the settings, the history and the store stay.
func Uninstall(ctx context.Context, o Options) (Installation, error) {
	return on(o, func(e *engine.Engine) (Installation, error) { return install.Uninstall(ctx, e) })
}
