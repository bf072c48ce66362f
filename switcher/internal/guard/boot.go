package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/engine"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/units"
	"kubelet-switch/switcher/internal/verify"
)

// verdictFile is empty if this boot may stay, and otherwise says why not.
const verdictFile = paths.Run + "/boot-verdict"

// Boot ends a switch that a power cut left, verifies a selection that is not the proven one, and falls
// back if the kubelet can't run. It tries once, and an absent API server is no failure.
func (g Guard) Boot(ctx context.Context) error {
	if err := g.Systemd.Present(); err != nil {
		return err
	}
	unlock, err := g.Lock(ctx, engine.NewJob(g.Options, plan.Goal{}, "boot"), true)
	if err != nil {
		return err
	}
	defer unlock()
	g.awaitRuntime(ctx)
	st, err := g.Recover(ctx, "")
	if err != nil {
		return err
	}
	booted := g.Observer.Host.BootedSnapshot()
	ranBefore, firstBoot := !st.Proven.Minor.IsZero(), booted > st.Snapshot
	err = g.proveBoot(ctx, st, firstBoot)
	var verdict []byte
	if errors.Is(err, ErrNoKubelet) && ranBefore && firstBoot {
		verdict = []byte(err.Error())
	}
	// The verdict first: if this process is killed between the two, the next still sees a first boot.
	_ = g.Observer.Disk().Write(verdictFile, verdict, 0o644)
	if firstBoot {
		st.Snapshot = booted
		_ = g.Store.Save(st)
	}
	g.TidyAfterBoot(ctx, st)
	if g.Policy != policy.Off || st.Last != nil && st.Last.Cause != "" {
		g.Reporter.PostNotice(ctx)
	}
	return err
}

func (g Guard) timeout() time.Duration { return engine.Rules(g.Options).Timeout }

// awaitRuntime keeps a kubelet from being blamed for a runtime that is slow to start.
func (g Guard) awaitRuntime(ctx context.Context) {
	n, err := g.look()
	socket, ok := cri.Socket(n.Launch.Endpoint())
	if err != nil || !ok || n.Idle() {
		return
	}
	for deadline := time.Now().Add(g.timeout()); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		status, _ := g.Observer.Systemd.Status(n.Kubelets)
		if !status.Starting && (status.Process.Stable || g.Observer.Host.Runtime(ctx, socket).Down == "") {
			return
		}
	}
}

// proveBoot is nil if the boot ends on a kubelet that runs, or none is meant to.
func (g Guard) proveBoot(ctx context.Context, st *state.State, firstBoot bool) error {
	n, err := g.Observer.Node(st)
	if err != nil || n.Idle() {
		return err
	}
	proven := st.Proven
	g.Observer.Probe(ctx, &n, n.Selected, proven.Minor)
	n.Kubelets.Remember(g.Observer.Roots)
	n.Cluster.Kubeconfig = g.Observer.Credential(n.Launch, n.Joined)
	selected, _ := n.Kubelets.Find(n.Selected)
	if n.Selected.IsZero() {
		return g.fallBack(ctx, n, proven, n.Unselected.Summary())
	}
	if !n.Kubelets.Usable(n.Selected) {
		return g.fallBack(ctx, n, proven, "kubelet "+n.Selected.String()+" "+cmp.Or(selected.Problem, "is not installed"))
	}
	// A new OS may break the same kubelet. That it doesn't is not worth a line of history.
	isProven := proven == state.Proven{Minor: n.Selected, Version: selected.Version}
	if isProven && (!firstBoot || g.runsWell(ctx, n)) {
		return nil
	}
	r, j := plan.Adopt(n, g.timeout()), engine.NewJob(g.Options, plan.Goal{}, "boot")
	r.ID, r.User, r.Trigger = j.ID, j.User, j.Trigger
	if err := g.Run(ctx, st, r); err != nil || r.Outcome == state.Switched || r.Outcome == state.RolledBack {
		return err
	}
	if r.Aborted {
		return errors.New(r.Error)
	}
	// The minor changes unattended only if the kubelet that ran well is gone.
	was, _ := n.Kubelets.Find(proven.Minor)
	if proven.Minor.IsZero() || was.Version == proven.Version {
		return fmt.Errorf("%w: %s", ErrNoKubelet, r.Error)
	}
	return g.fallBack(ctx, n, proven, r.Error)
}

func (g Guard) runsWell(ctx context.Context, n observe.Node) bool {
	_, err := g.Verify(ctx, verify.Want{Minor: n.Selected, Expect: plan.AtBoot(n), Timeout: g.timeout(), APIMayBeAway: true})
	return err == nil
}

// fallBack switches to the kubelet that is nearest to the proven one. why says what is wrong with the selected.
func (g Guard) fallBack(ctx context.Context, n observe.Node, proven state.Proven, why string) error {
	anchor := cmp.Or(proven.Minor, n.Selected)
	if anchor.IsZero() {
		return fmt.Errorf("%w: %s", ErrNoKubelet, why)
	}
	candidates := policy.Nearest(anchor, n.Kubelets.Minors())
	if n.Kubelets.Usable(anchor) && !n.Kubelets.Usable(n.Selected) {
		candidates = slices.Insert(candidates, 0, anchor)
	}
	done, err := g.replace(ctx, anchor, candidates, why, g.switching(ctx, "boot"))
	if done || err != nil {
		return err
	}
	return fmt.Errorf("%w: %s; and no other passes the checks", ErrNoKubelet, why)
}

// BootVerdict waits for Boot, and fails only on a snapshot's first boot, when a kubelet ran before and none can now.
func (g Guard) BootVerdict(ctx context.Context) error {
	const patience = 15 * time.Minute // a switch, its undo and a replacement
	for deadline := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		busy, _ := g.Systemd.Busy(units.Boot) // not knowing must not roll the OS back
		verdict, err := g.Observer.Roots.Read(verdictFile)
		if len(verdict) > 0 {
			return errors.New(string(verdict))
		}
		if err == nil || !busy {
			break
		}
	}
	return nil
}
