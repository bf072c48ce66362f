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

// verdict names its snapshot, since /run outlives a soft reboot.
type verdict struct {
	Snapshot uint64 `json:"snapshot"`
	// Against says why the snapshot must not stay.
	Against string `json:"against,omitempty"`
}

// verdictOn is against a snapshot only if a kubelet ran before it, and none ever has on it.
func verdictOn(snapshot uint64, st *state.State, err error) verdict {
	v := verdict{Snapshot: snapshot}
	if errors.Is(err, ErrNoKubelet) && !st.Verified.Minor.IsZero() && snapshot > st.Snapshot {
		v.Against = err.Error()
	}
	return v
}

func (g Runner) giveVerdict(v verdict) {
	data, _ := json.Marshal(v)
	_ = g.Observer.Disk().Write(verdictFile, data, 0o600) // with none, the snapshot stays
}

func (g Runner) verdict() (v verdict) {
	data, _ := g.Observer.Roots.Read(verdictFile)
	_ = json.Unmarshal(data, &v) // none is for no snapshot
	return v
}

// BootVerdict waits for Boot. It fails on each boot of a new snapshot until a kubelet has run on it, if one
// ran before.
func (g Runner) BootVerdict(ctx context.Context) error {
	g.awaitBoot(ctx)
	v, booted := g.verdict(), g.Observer.Host.BootedSnapshot()
	if v.Against == "" || v.Snapshot != booted || booted <= g.Store.Peek().Snapshot {
		return nil
	}
	return errors.New(v.Against)
}

// awaitBoot returns once the running snapshot has passed, or the boot unit has ended. A verdict against it
// may be from before a soft reboot.
func (g Runner) awaitBoot(ctx context.Context) {
	const patience = 15 * time.Minute // a switch, its undo and a replacement
	passed := verdict{Snapshot: g.Observer.Host.BootedSnapshot()}
	for deadline := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		busy, _ := g.Systemd.Busy(units.Boot) // not knowing must not roll the OS back
		if !busy || g.verdict() == passed {
			return
		}
	}
}
