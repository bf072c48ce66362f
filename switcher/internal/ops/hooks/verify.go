package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
)

// snapshotPatience is how long the runtime or the network may be missing before a new OS snapshot is blamed for it.
const snapshotPatience = 10 * time.Minute

// awaitRuntime returns once the kubelet has its container runtime and its network, however long that takes: no
// other kubelet or configuration would do better without them. It then restarts a kubelet that started too early.
func (g Runner) awaitRuntime(ctx context.Context) {
	if !g.wasRuntimeLate(ctx) {
		return
	}
	g.awaitLock(ctx)
	if n, err := g.look(); err == nil && !n.Idle() && !n.Unit.Starting && !g.answers(ctx, n) {
		_ = g.Restart() // the verification that follows detects a failure
	}
}

func (g Runner) wasRuntimeLate(ctx context.Context) (wasLate bool) {
	began := time.Now()
	lastSilent := began
	for logged := false; ctx.Err() == nil; time.Sleep(min(time.Second+time.Since(began)/50, 10*time.Second)) {
		n, err := g.look()
		if err != nil || n.Idle() {
			return wasLate
		}
		missing := g.Observer.Missing(ctx, cmp.Or(n.Selected, g.Store.Peek().Verified.Minor), n.Launch)
		overdue := time.Since(began) > g.timeout()
		if missing.What == "" || overdue && g.Observer.Misconfigured(ctx) {
			return wasLate
		}
		// A kubelet serves healthz for a moment before it exits for lack of its address, so one answer is not enough.
		if !g.answers(ctx, n) {
			lastSilent, wasLate = time.Now(), true
		} else if time.Since(lastSilent) > service.StableAfter {
			return wasLate
		}
		g.Progress("waiting for " + missing.What)
		why := fmt.Errorf("%w, since %s is missing (%s)", ErrNoKubelet, missing.What, missing.Why)
		if overdue && !logged {
			logged = true
			g.Reporter.Log(true, why.Error()+"; the kubelet is verified once that is there")
		}
		if time.Since(began) > snapshotPatience {
			g.recordHealth(why)
		}
	}
	return wasLate
}

// answers reports whether the kubelet is stable and serves healthz, which shows that it has all that it needs.
func (g Runner) answers(ctx context.Context, n facts.Node) bool {
	healthz := n.Launch.Healthz()
	return n.Unit.Process.Stable && healthz != "" && g.Observer.Host.Healthz(ctx, healthz) == nil
}

func (g Runner) timeout() time.Duration { return engine.Rules(g.Options).Timeout }

// observe records the running kubelet and its files as verified, if it proves healthy. The history needs no entry for that.
func (g Runner) observe(ctx context.Context, n facts.Node, s rule.Situation, a rule.Action) (healthy bool, err error) {
	n.Cluster.Kubeconfig = g.Observer.Credential(n.Launch, n.Joined)
	err = g.unlessLocked(ctx, func(ctx context.Context) {
		_, failure := g.Verify(ctx, verify.Want{Minor: n.Selected, Pin: n.Pin, Expect: plan.AtBoot(n), Timeout: g.timeout(), APIOptional: true})
		healthy = failure == nil
	})
	if !healthy || err != nil {
		return false, err
	}
	return true, g.locked(ctx, state.CleanUp, s, a, func(now facts.Node) error {
		g.KeepGood(true)
		g.NoteVerified(now.State, now)
		return nil
	})
}

// adopt makes a switch of the start that systemd has made, so that it is verified, recorded and undone like any other. The
// caller holds the lock.
func (g Runner) adopt(ctx context.Context, n facts.Node, trigger string) error {
	n.Cluster.Kubeconfig = g.Observer.Credential(n.Launch, n.Joined)
	r, j := plan.Adopt(n, g.timeout()), g.job(n, plan.Goal{}, trigger)
	r.ID, r.User, r.Trigger, r.Choice = j.ID, j.User, j.Trigger, j.Choice
	if !n.IsVerified(n.Selection()) {
		r.Choice.Wanted = n.Selection()
	}
	r.Automatic = true
	switch err := g.Run(ctx, n.State, r); {
	case err != nil, r.Outcome == state.Switched, r.Outcome == state.RolledBack:
		return err
	case r.Fault.CouldNotBegin():
		return errors.New(r.Error)
	}
	// The minor changes unattended only if the last verified kubelet is gone.
	if was, _ := n.Kubelets.Find(n.State.Verified.Minor); n.IsVerified(was.Build()) || was.NoAnswer || r.UndoBlocked {
		return fmt.Errorf("%w: %s", ErrNoKubelet, r.Error)
	}
	return g.fallBack(ctx, n, finding.Start.Error(r.Error).Publicly(r.PublicError), trigger)
}
