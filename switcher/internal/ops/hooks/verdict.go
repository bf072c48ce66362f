package hooks

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
)

const verdictFile = paths.Run + "/verdict.json"

// verdict says whether an OS snapshot may stay. It names the snapshot, because /run survives a soft reboot.
type verdict struct {
	Snapshot uint64 `json:"snapshot"`
	// Against says why the snapshot must be rolled back.
	Against string `json:"against,omitempty"`
}

// verdictOn rejects a snapshot only if a kubelet ran before it, and none has ever run on it.
func verdictOn(snapshot uint64, st *state.State, err error) verdict {
	v := verdict{Snapshot: snapshot}
	if errors.Is(err, ErrNoKubelet) && !st.Verified.Minor.IsZero() && snapshot > st.Snapshot {
		v.Against = err.Error()
	}
	return v
}

func (g Runner) giveVerdict(v verdict) {
	data, _ := json.Marshal(v)
	_ = g.Observer.Disk().Write(verdictFile, data, 0o600) // without a verdict, the snapshot stays
}

func (g Runner) verdict() (v verdict) {
	data, _ := g.Observer.Roots.Read(verdictFile)
	_ = json.Unmarshal(data, &v) // a missing verdict matches no snapshot
	return v
}

// BootVerdict waits for Boot, and returns an error if the OS should be rolled back: a kubelet ran on an earlier snapshot,
// and none has run on this new one yet.
func (g Runner) BootVerdict(ctx context.Context) error {
	g.awaitBoot(ctx)
	v, booted := g.verdict(), g.Observer.Host.BootedSnapshot()
	if v.Against == "" || v.Snapshot != booted || booted <= g.Store.Peek().Snapshot {
		return nil
	}
	return errors.New(v.Against)
}

// awaitBoot waits until the running snapshot has passed, or the boot unit has ended. A rejection does not end the wait,
// because it may be from before a soft reboot.
func (g Runner) awaitBoot(ctx context.Context) {
	const patience = 15 * time.Minute // a switch, its undo and a replacement
	passed := verdict{Snapshot: g.Observer.Host.BootedSnapshot()}
	for deadline := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		busy, _ := g.Systemd.Busy(units.Boot) // an error must not cause an OS rollback
		if !busy || g.verdict() == passed {
			return
		}
	}
}
