package hooks

import (
	"context"
	"errors"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
)

// judgeSnapshot records whether the running OS snapshot may stay, once in each boot. It is rejected only if a kubelet ran before
// it, and none has ever run on it. Such a snapshot still counts as new, because it may be booted again before the OS is rolled back.
func (g Runner) judgeSnapshot(s rule.Situation, err error) {
	booted := g.Observer.Host.BootedSnapshot()
	if !s.Booted && !s.NewSnapshot && !s.Applied && booted == g.memory().Snapshot {
		return
	}
	g.recordHealth(err)
	if err != nil || !s.NewSnapshot {
		return
	}
	if unlock, err := g.Lock(context.Background(), engine.NewJob(g.Options, plan.Goal{}, state.CleanUp), true); err == nil {
		defer unlock()
		if st, err := g.Load(); err == nil && booted > st.Snapshot {
			st.Snapshot = booted
			_ = g.Store.Save(st) // the next boot verifies it again
		}
	}
}

func (g Runner) recordHealth(err error) {
	st := g.Store.Peek()
	g.remember(func(m *memory) {
		m.Snapshot, m.Against = g.Observer.Host.BootedSnapshot(), ""
		if errors.Is(err, ErrNoKubelet) && !st.Verified.Minor.IsZero() && m.Snapshot > st.Snapshot {
			m.Against = err.Error()
		}
	})
}

// SnapshotHealth waits for the reconciler, and returns an error if the OS should be rolled back.
func (g Runner) SnapshotHealth(ctx context.Context) error {
	const limit = 15 * time.Minute // a switch, its undo and a replacement
	booted := g.Observer.Host.BootedSnapshot()
	for deadline := time.Now().Add(limit); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(patience) {
		busy, _ := g.Systemd.Busy(units.Boot) // an error must not cause an OS rollback
		// A rejection does not end the wait, because it may be from before a soft reboot.
		if m := g.memory(); !busy || m.Snapshot == booted && m.Against == "" {
			break
		}
	}
	if m := g.memory(); m.Against != "" && m.Snapshot == booted && booted > g.Store.Peek().Snapshot {
		return errors.New(m.Against)
	}
	return nil
}
