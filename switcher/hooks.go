package switcher

import (
	"context"
	"os"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/upgrade"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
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
			if j.Trigger == state.UpgradeTrigger {
				return upgrade.Run(ctx, e, j)
			}
			return e.Use(ctx, j)
		})
	})
}

// Boot is the reconciler. It finishes an interrupted switch, verifies a kubelet that is not the verified one, falls back if the
// kubelet can't run, and applies the update policy. An unreachable API server is not a failure.
func Boot(ctx context.Context, s Settings, progress func(string)) error {
	if !units.Enabled(edits.Disk{Roots: paths.Host}, units.Boot) { // it runs only once, after a power cut in a switch
		s.OnUpdate = policy.Off
	}
	g, release := unitRunner(s, progress)
	defer release()
	g.Connect()
	if err := g.Systemd.Present(); err != nil {
		return err
	}
	return g.Reconcile(ctx)
}

// BeforeStart is the gate. It decides what the kubelet's unit starts, and systemd calls it before each start.
func BeforeStart(ctx context.Context, s Settings) error {
	g, release := unitRunner(s, nil)
	defer release()
	return g.BeforeStart(ctx)
}

// unitRunner returns the runner for a hook that runs as a systemd unit, whose stderr is the journal.
func unitRunner(s Settings, progress func(string)) (g hooks.Runner, release func()) {
	o := s.unattended(progress)
	o.Log = os.Stderr
	return liveRunner(o, s.OnUpdate)
}

// BootVerdict waits for Boot, and returns an error if the OS should be rolled back: a kubelet ran on an earlier snapshot,
// and none has run on this new one yet.
func BootVerdict(ctx context.Context) error {
	g, release := liveRunner(Options{}, policy.Off)
	defer release()
	g.Connect()
	return g.SnapshotHealth(ctx)
}

// Update is a package transaction that has begun.
type Update struct{ end func(context.Context) error }

// BeginUpdate notes what is installed and selected, and protects the selection until End. snapshot is the folder
// of the OS snapshot that the transaction writes to, if it does. It runs no kubelet, and sends no request.
func BeginUpdate(s Settings, snapshot string) *Update {
	if snapshot != "" {
		g := runnerOf(s.unattended(nil), s.OnUpdate, snapshot)
		found := g.BeginUpdateInSnapshot()
		return &Update{func(ctx context.Context) error { return g.EndUpdateInSnapshot(ctx, found) }}
	}
	g, release := liveRunner(s.unattended(nil), s.OnUpdate)
	update := g.BeginUpdate(context.Background())
	return &Update{func(ctx context.Context) error {
		defer release()
		return update.End(ctx)
	}}
}

// End applies the policy. On the running system it leaves that to the reconciler, and doesn't wait.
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

// Hold restores a selection that a package has overwritten. BeforeStart does so too.
func Hold(ctx context.Context) error { return runnerOf(Options{}, policy.Off, "/").Reselect(ctx) }

// HoldFromScript protects the selection from a package script, unless BeginUpdate already does. Boot ends that.
func HoldFromScript(ctx context.Context, s Settings) {
	if service.Booted() && isLive(Options{}) {
		runnerOf(Options{}, s.OnUpdate, "/").MarkFromScript(ctx)
	}
}

// Settle is Boot, which also finishes a package transaction that no plugin is watching, and verifies an applied snapshot.
func Settle(ctx context.Context, s Settings, progress func(string)) error {
	return Boot(ctx, s, progress)
}

// UpdateHint returns a line for the package manager's output when a kubelet is installed. It may be empty.
func UpdateHint(s Settings) string { return runnerOf(Options{}, s.OnUpdate, "/").UpdateHint() }

// FinalizeSnapshot applies the policy to a snapshot that is about to be closed, based on how it
// differs from the running system.
func FinalizeSnapshot(ctx context.Context, s Settings, dir string) error {
	live, release := liveRunner(s.unattended(nil), s.OnUpdate)
	defer release()
	live.Connect()
	return runnerOf(s.unattended(nil), s.OnUpdate, dir).FinalizeSnapshot(ctx, live, s.Veto)
}

// WriteMetrics replaces a metrics file atomically, so that node_exporter never reads a partial one.
func WriteMetrics(file string, text []byte) error { return atomicfile.Write(file, text, 0o644) }

// Annotate updates the Node's annotations, if those that Status saw are out of date. A failure goes to the journal.
func Annotate(o Options, r Report) {
	if o.Root == "" {
		e := offline(o, paths.Host)
		defer connect(e)() // the digest of the setup covers systemd's own environment
		reporter(e).Refresh(r)
	}
}

// ReviseVerdict marks the Node's published verdict as stale, if the node's kubelets or their settings have changed since.
func ReviseVerdict(s Settings) error {
	e := offline(s.unattended(nil), paths.Host)
	defer connect(e)()
	reporter(e).Publish() // a failure is in the journal
	return nil
}
