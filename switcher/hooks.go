package switcher

import (
	"cmp"
	"context"
	"os"

	"kubelet-switch/switcher/internal/atomicfile"
	"kubelet-switch/switcher/internal/engine"
	"kubelet-switch/switcher/internal/fullsandbox"
	"kubelet-switch/switcher/internal/guard"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/sandbox"
)

var (
	// ErrNoKubelet means that no kubelet could be brought up.
	ErrNoKubelet = guard.ErrNoKubelet
	// ErrVeto means that nobody should reboot into a snapshot. It comes only if the settings ask for it.
	ErrVeto = guard.ErrVeto
)

// Reenter becomes the rehearsed kubelet if this process was started for that, and returns nil if it was
// not. An error must be printed as it is, and end the process.
func Reenter() error {
	if len(os.Args) > 0 && os.Args[0] == sandbox.Name {
		return sandbox.Enter()
	}
	if len(os.Args) > 0 && os.Args[0] == fullsandbox.Name {
		return fullsandbox.Enter()
	}
	return nil
}

// Work is the worker of one job. Cancelling ctx asks for an undo. It is started again if it is killed.
func Work(ctx context.Context, id string) error {
	if id == engine.RetryID {
		s, _ := ReadSettings("") // what is valid in them will do
		e, release, err := open(s.unattended(nil))
		if err != nil {
			return err
		}
		defer release()
		return e.Retry(ctx)
	}
	return engine.Work(ctx, paths.Host, id, func(ctx context.Context, j engine.Job) (Result, error) {
		return on(j.Options, func(e *engine.Engine) (Result, error) {
			if err := e.Systemd.Present(); err != nil {
				return Result{}, err
			}
			if j.Update == nil {
				return e.Use(ctx, j)
			}
			return Result{}, guard.Guard{Engine: e, Reporter: reporter(e), Policy: j.Update.Policy, Options: j.Options}.AfterUpdate(ctx, j)
		})
	})
}

// Boot ends a switch that a power cut left, verifies a selection that is not the proven one, and falls
// back if the kubelet can't run. It tries once, and an absent API server is no failure.
func Boot(ctx context.Context, s Settings, progress func(string)) error {
	g := guardOf(s.unattended(progress), s.OnUpdate, "/")
	release := connect(g.Engine)
	defer release()
	return g.Boot(ctx)
}

// BootVerdict waits for Boot, and fails only on a snapshot's first boot, when a kubelet ran before and none can now.
func BootVerdict(ctx context.Context) error {
	g := guardOf(Options{}, policy.Off, "/")
	release := connect(g.Engine)
	defer release()
	return g.BootVerdict(ctx)
}

// Update is a package transaction that has begun.
type Update struct {
	guard      guard.Guard
	found      policy.Transaction
	inSnapshot bool
}

// BeginUpdate notes what is installed and selected. snapshot is the folder of the OS snapshot that the
// transaction writes to, if it does. It runs no kubelet, and sends no request.
func BeginUpdate(s Settings, snapshot string) *Update {
	g := guardOf(s.unattended(nil), s.OnUpdate, cmp.Or(snapshot, "/"))
	return &Update{g, g.BeginUpdate(), snapshot != ""}
}

// End applies the policy. On the running system it hands that to a worker, and doesn't wait.
func (u *Update) End(ctx context.Context) error {
	if !u.guard.Concerns(u.found) {
		return nil
	}
	if u.inSnapshot {
		return u.guard.EndUpdateInSnapshot(ctx, u.found)
	}
	release := connect(u.guard.Engine)
	defer release()
	return u.guard.EndUpdate(ctx, u.found)
}

// UpdateHint is what to say in the package manager's output when a kubelet is installed. It may be empty.
func UpdateHint(s Settings) string { return guardOf(Options{}, s.OnUpdate, "/").UpdateHint() }

// FinalizeSnapshot applies the policy to a snapshot that is about to be closed, by how it differs from
// the running system.
func FinalizeSnapshot(ctx context.Context, s Settings, dir string) error {
	return guardOf(s.unattended(nil), s.OnUpdate, dir).FinalizeSnapshot(ctx, guardOf(Options{}, s.OnUpdate, "/"), s.Veto)
}

// WriteMetrics replaces a file for node_exporter, which never sees half of it.
func WriteMetrics(file string, text []byte) error { return atomicfile.Write(file, text, 0o644) }
