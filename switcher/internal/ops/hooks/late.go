package hooks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
)

// snapshotPatience is how long the runtime or the network may be missing before a new OS snapshot is blamed for it.
const snapshotPatience = 10 * time.Minute

// awaitRuntime returns once the kubelet has its container runtime and its network, however long that takes: no
// other kubelet or configuration would do better without them. It reports whether it had to wait.
func (g Runner) awaitRuntime(ctx context.Context) (wasLate bool) {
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
			g.giveVerdict(verdictOn(g.Observer.Host.BootedSnapshot(), g.Store.Peek(), why))
		}
	}
	return wasLate
}

// answers reports whether the kubelet is stable and serves healthz, which shows that it has all that it needs.
func (g Runner) answers(ctx context.Context, n facts.Node) bool {
	healthz := n.Launch.Healthz()
	return n.Unit.Process.Stable && healthz != "" && g.Observer.Host.Healthz(ctx, healthz) == nil
}

// restartEarlyKubelet restarts a kubelet that started before its runtime or network, and has exited or is about to.
func (g Runner) restartEarlyKubelet(ctx context.Context) {
	if n, err := g.look(); err == nil && !n.Idle() && !n.Unit.Starting && !g.answers(ctx, n) {
		_ = g.Restart() // the verification that follows detects a failure
	}
}
