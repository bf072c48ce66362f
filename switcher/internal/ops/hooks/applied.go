package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// remounted is created by systemd-tmpfiles, the only thing that runs when a snapshot is applied without a reboot.
const remounted = paths.Run + "/remounted"

// Applied verifies a snapshot that was applied without a reboot, as Boot does for a booted one. It does nothing if the
// snapshot already has a verdict.
func (g Runner) Applied(ctx context.Context) error {
	if err := g.Observer.Disk().Remove(remounted); err != nil {
		return err
	}
	if g.Observer.Host.BootedSnapshot() == 0 {
		return nil
	}
	g.awaitBoot(ctx)
	live := g.Observer.Host.BootedSnapshot()
	judged, known := g.verdict().Snapshot, g.Store.Peek().Snapshot
	if judged == live {
		return nil
	}
	// With no verdict at all, kubelet-switch was installed during this boot, so only a newer snapshot counts as applied.
	if g.Policy == policy.Off || judged == 0 && (known == 0 || live <= known) {
		g.giveVerdict(verdict{Snapshot: live})
		return nil
	}
	unlock, err := g.Lock(ctx, engine.NewJob(g.Options, plan.Goal{}, "apply"), true)
	if err != nil {
		return err
	}
	defer unlock()
	st, err := g.Recover(ctx, "")
	if err != nil {
		return err
	}
	err = g.verifyApplied(ctx, st)
	g.giveVerdict(verdictOn(live, st, err))
	if err != nil {
		g.Reporter.Log(true, "in the applied snapshot: "+err.Error())
	}
	g.postNotice(ctx)
	g.CleanUp(ctx, st)
	return err
}

// verifyApplied starts the kubelet that a boot would start, but runs the checks first, because a kubelet is still running.
func (g Runner) verifyApplied(ctx context.Context, st *state.State) error {
	n, err := g.Observer.Node(st)
	if err != nil || n.Idle() {
		return err
	}
	running := cmp.Or(n.Running(), st.Verified.Minor)
	if why := unusable(n); why.ID != "" {
		return g.fallBack(ctx, n, running, why, "apply")
	}
	if n.Running() == n.Selected {
		return g.verifyRunning(ctx, n)
	}
	j := engine.NewJob(g.Options, plan.Goal{Version: n.Selected.String(), AsWritten: true}, "apply")
	result, err := g.Use(ctx, j)
	switch {
	case err != nil, result.OK, result.Outcome == state.RolledBack:
		return err
	case result.Outcome == state.Refused && n.Unit.State == service.Running && n.Kubelets.Usable(running):
		return g.stayOn(running)
	}
	return g.fallBack(ctx, n, running, finding.Start.Error(result.Reason).Publicly("the switch to the snapshot's kubelet "+n.Selected.String()+" ended as "+string(result.Outcome)), "apply")
}

// verifyRunning restarts an updated kubelet if the policy is follow. Otherwise it only checks what the next start would run.
func (g Runner) verifyRunning(ctx context.Context, n facts.Node) error {
	if n.Unit.Process.Replaced && g.Policy == policy.Follow {
		outcome, err := g.switching(ctx, "apply")(version.Build{Minor: n.Selected}, g.Options, finding.Finding{})
		if err != nil || outcome == state.Switched {
			return err
		}
	}
	why, err := g.refusal(ctx, n.Selected, g.lenient())
	if why.ID != "" && err == nil {
		return fmt.Errorf("%w after the next restart: %s", ErrNoKubelet, why.Summary())
	}
	return err
}

// stayOn selects the running kubelet again, so that the next restart does not start one that was refused.
func (g Runner) stayOn(running version.Minor) error {
	if err := g.write(running); err != nil {
		return errors.Join(ErrNoKubelet, err)
	}
	g.Reporter.Log(true, "the kubelet that the applied snapshot selects was refused; "+running.String()+" is selected again")
	return nil
}
