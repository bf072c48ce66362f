package switcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"

	"kubelet-switch/switcher/internal/kubelet/service"
)

var (
	// ErrNoKubelet means that no kubelet could be brought up.
	ErrNoKubelet = hooks.ErrNoKubelet
	// ErrVeto means that the node must not reboot into a snapshot. It is returned only if the settings enable the veto.
	ErrVeto = hooks.ErrVeto
)

// Reenter replaces this process with the rehearsed kubelet if it was started for that, and otherwise returns nil. On an
// error, the caller must print it unchanged and exit.
func Reenter() error {
	if len(os.Args) > 0 && os.Args[0] == sandbox.Name {
		return sandbox.Enter()
	}
	if len(os.Args) > 0 && os.Args[0] == sandbox.FullName {
		return sandbox.EnterFull()
	}
	return nil
}

// Work runs one job as its worker. Cancelling ctx asks for an undo. systemd restarts a worker that is killed.
func Work(ctx context.Context, id string) error {
	if id == engine.RetryID {
		s, _ := ReadSettings("") // on an error, the valid settings are still returned
		e, release, err := open(s.unattended(nil))
		if err != nil {
			return err
		}
		defer release()
		return e.Retry(ctx)
	}
	return engine.Work(ctx, paths.Host, id, os.Stderr, func(ctx context.Context, j engine.Job) (Result, error) {
		return on(j.Options, func(e *engine.Engine) (Result, error) {
			if err := e.Systemd.Present(); err != nil {
				return Result{}, err
			}
			return hooks.Runner{Engine: e, Reporter: reporter(e), Policy: e.Observer.Policy, Options: j.Options}.Work(ctx, j)
		})
	})
}

// Boot finishes a switch that a power cut interrupted, verifies the selected kubelet if it is not the verified one, and
// falls back if the kubelet can't run. It tries once, and an unreachable API server is not a failure.
func Boot(ctx context.Context, s Settings, progress func(string)) error {
	g := unitRunner(s, progress)
	release := connect(g.Engine)
	defer release()
	return g.Boot(ctx)
}

// BeforeStart decides what the kubelet's unit starts, on a node with one kubelet. systemd calls it before a start, if the
// distribution's kubelet or the unit may have changed.
func BeforeStart(ctx context.Context, s Settings) error {
	g := unitRunner(s, nil)
	release := connect(g.Engine)
	defer release()
	if err := install.Finish(ctx, g.Engine); err != nil {
		return fmt.Errorf("the distribution's kubelet starts, and no copy of it is kept: %w", err)
	}
	return g.BeforeStart(ctx)
}

// unitRunner returns the runner for a hook that runs as a systemd unit, whose stderr is the journal.
func unitRunner(s Settings, progress func(string)) hooks.Runner {
	o := s.unattended(progress)
	o.Log = os.Stderr
	return runnerOf(o, s.OnUpdate, "/")
}

// BootVerdict waits for Boot, and returns an error if the OS should be rolled back: a kubelet ran on an earlier snapshot,
// and none has run on this new one yet.
func BootVerdict(ctx context.Context) error {
	g := runnerOf(Options{}, policy.Off, "/")
	release := connect(g.Engine)
	defer release()
	return g.BootVerdict(ctx)
}

// Update is a package transaction that has begun.
type Update struct{ end func(context.Context) error }

// BeginUpdate notes what is installed and selected, and holds the selection until End. snapshot is the folder
// of the OS snapshot that the transaction writes to, if it does. It runs no kubelet, and sends no request.
func BeginUpdate(s Settings, snapshot string) *Update {
	g := runnerOf(s.unattended(nil), s.OnUpdate, cmp.Or(snapshot, "/"))
	if snapshot != "" {
		found := g.BeginUpdateInSnapshot()
		return &Update{func(ctx context.Context) error { return g.EndUpdateInSnapshot(ctx, found) }}
	}
	update := g.BeginUpdate(context.Background())
	return &Update{func(ctx context.Context) error {
		defer update.Close()
		t, concerns, err := update.End(ctx)
		if !concerns {
			return err
		}
		release := connect(g.Engine)
		defer release()
		return errors.Join(err, g.HandOver(ctx, t))
	}}
}

// End applies the policy. On the running system it hands that to a worker, and doesn't wait.
func (u *Update) End(ctx context.Context) error { return u.end(ctx) }

// UpdatedSnapshot returns the snapshot for BeginUpdate. It may start this program again, as EnterSnapshot does.
// With an error the snapshot is not guarded, and the journal says so.
func UpdatedSnapshot() (string, error) {
	err := EnterSnapshot()
	var dir string
	if err == nil {
		dir, err = openSnapshot()
	}
	if err != nil {
		service.Log(true, Printable(err.Error()), nil)
	}
	return dir, err
}

// Hold restores a selection that a package has overwritten. systemd calls it before it starts the kubelet.
func Hold(ctx context.Context) error { return runnerOf(Options{}, policy.Off, "/").Hold(ctx) }

// HoldFromScript holds the selection from a package script, unless BeginUpdate already does. Settle ends the hold.
func HoldFromScript(ctx context.Context, s Settings) {
	if service.Booted() && isLive(Options{}) {
		runnerOf(Options{}, s.OnUpdate, "/").HoldFromScript(ctx)
	}
}

// Settle finishes a package transaction that no plugin is watching, and verifies a snapshot applied without a reboot.
func Settle(ctx context.Context, s Settings, progress func(string)) error {
	g := unitRunner(s, progress)
	release := connect(g.Engine)
	defer release()
	return errors.Join(g.EndAbandoned(ctx), g.Applied(ctx))
}

// UpdateHint returns a line for the package manager's output when a kubelet is installed. It may be empty.
func UpdateHint(s Settings) string { return runnerOf(Options{}, s.OnUpdate, "/").UpdateHint() }

// FinalizeSnapshot applies the policy to a snapshot that is about to be closed, based on how it
// differs from the running system.
func FinalizeSnapshot(ctx context.Context, s Settings, dir string) error {
	live := runnerOf(s.unattended(nil), s.OnUpdate, "/")
	release := connect(live.Engine)
	defer release()
	return runnerOf(s.unattended(nil), s.OnUpdate, dir).FinalizeSnapshot(ctx, live, s.Veto)
}

// WriteMetrics replaces a metrics file atomically, so that node_exporter never reads a partial one.
func WriteMetrics(file string, text []byte) error { return atomicfile.Write(file, text, 0o644) }

// Annotate updates the Node's annotations, if those that Status saw are out of date. A failure goes to the journal.
func Annotate(o Options, r Report) {
	if o.Root == "" {
		reporter(offline(o, paths.Host)).Refresh(r)
	}
}

// ReviseVerdict marks the Node's published verdict as stale, if the node's kubelets or their settings have changed since.
func ReviseVerdict(s Settings) error {
	return reporter(offline(s.unattended(nil), paths.Host)).ReviseVerdict()
}
