package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Boot finishes a switch that a power cut interrupted, verifies the selected kubelet if it is not the verified one, and
// falls back if the kubelet can't run. It tries once, and an unreachable API server is not a failure.
func (g Runner) Boot(ctx context.Context) error {
	if err := g.Systemd.Present(); err != nil {
		return err
	}
	boot := state.Boots.Track(g.Observer.Log, state.BootWaiting)
	// Wait without the lock, because an operator may need it to repair what is missing.
	wasLate := g.awaitRuntime(ctx)
	unlock, err := g.Lock(ctx, engine.NewJob(g.Options, plan.Goal{}, "boot"), true)
	if err != nil {
		return err
	}
	defer unlock()
	if wasLate {
		g.restartEarlyKubelet(ctx)
	}
	boot.Enter(state.BootResuming)
	st, err := g.Recover(ctx, "")
	if err != nil {
		return err
	}
	booted := g.Observer.Host.BootedSnapshot()
	boot.Enter(state.BootChecking)
	err = g.verifyStart(ctx, boot, st, "boot", booted > st.Snapshot)
	if errors.Is(err, ErrNoKubelet) {
		boot.Enter(state.BootNoKubelet)
	}
	g.giveVerdict(verdictOn(booted, st, err))
	// A snapshot that fails still counts as new, because it may be booted again before the OS is rolled back.
	if err == nil && booted > st.Snapshot {
		st.Snapshot = booted
		_ = g.Store.Save(st)
	}
	g.CleanUpAfterBoot(ctx, st)
	if g.Policy != policy.Off || g.Reporter.HasVeto() || st.Last.Unrequested() {
		g.Reporter.PostNotice(ctx)
	}
	return err
}

func (g Runner) timeout() time.Duration { return engine.Rules(g.Options).Timeout }

// verifyStart verifies a kubelet that systemd has just started. It returns nil if a kubelet runs in the end, or if none is
// meant to run.
func (g Runner) verifyStart(ctx context.Context, boot *state.Tracker[state.Boot], st *state.State, trigger string, newSnapshot bool) error {
	n, err := g.Observer.Node(st)
	if err != nil {
		return err
	}
	if n.Idle() {
		boot.Enter(state.BootUnchanged)
		return nil
	}
	verified := st.Verified
	g.Observer.Probe(ctx, &n, n.Selected, verified.Minor)
	n.Kubelets.Remember(g.Observer.Roots)
	n.Cluster.Kubeconfig = g.Observer.Credential(n.Launch, n.Joined)
	fallBack := func(why finding.Finding) error {
		boot.Enter(state.BootFallingBack)
		err := g.fallBack(ctx, n, verified.Minor, why, trigger)
		if err == nil {
			boot.Enter(state.BootFellBack)
		}
		return err
	}
	if why := unusable(n); why.ID != "" {
		return fallBack(why)
	}
	// A new OS snapshot may break the same kubelet. If it does not, the history needs no entry.
	selected, _ := n.Kubelets.Find(n.Selected)
	isVerified := verified == state.Verified{Minor: n.Selected, Version: selected.Version}
	if isVerified && g.stays(ctx, n, newSnapshot) {
		boot.Enter(state.BootUnchanged)
		return nil
	}
	boot.Enter(state.BootVerifying)
	r, j := plan.Adopt(n, g.timeout()), engine.NewJob(g.Options, plan.Goal{}, trigger)
	r.ID, r.User, r.Trigger = j.ID, j.User, j.Trigger
	err = g.Run(ctx, st, r)
	switch {
	case err != nil:
		return err
	case r.Outcome == state.Switched:
		boot.Enter(state.BootVerified)
		return nil
	case r.Outcome == state.RolledBack:
		boot.Enter(state.BootRolledBack)
		return nil
	case r.Fault.CouldNotBegin():
		return errors.New(r.Error)
	}
	// The minor changes unattended only if the last verified kubelet is gone.
	was, _ := n.Kubelets.Find(verified.Minor)
	if verified.Minor.IsZero() || was.Version == verified.Version || was.Silent {
		return fmt.Errorf("%w: %s", ErrNoKubelet, r.Error)
	}
	return fallBack(finding.Start.Error(r.Error).Publicly(r.PublicError))
}

// unusable says why the selected kubelet can't be started at all, or returns the zero Finding.
func unusable(n facts.Node) finding.Finding {
	if n.Selected.IsZero() {
		return n.Unselected
	}
	selected, _ := n.Kubelets.Find(n.Selected)
	if n.Kubelets.Usable(n.Selected) || selected.Silent { // slow is not broken
		return finding.Finding{}
	}
	name := "kubelet " + n.Selected.String()
	if selected.Problem == "" {
		return finding.NotInstalled.Error(name + " is not installed").Plain()
	}
	return finding.Binary.Error(name + " " + selected.Problem).Publicly(name + " can't be run")
}

// stays reports whether the verified kubelet can be left as the boot started it. If the OS snapshot is new or its files
// differ from the last good ones, it must be healthy.
func (g Runner) stays(ctx context.Context, n facts.Node, newSnapshot bool) bool {
	g.Observer.ReadGood(&n)
	edited := plan.LastGoodChanges(n) != nil
	if !newSnapshot && !edited && len(n.Good) > 0 {
		return true
	}
	healthy := g.isHealthy(ctx, n)
	if healthy {
		g.KeepGood(true)
	}
	return healthy || !newSnapshot && !edited
}

func (g Runner) isHealthy(ctx context.Context, n facts.Node) bool {
	_, err := g.Verify(ctx, verify.Want{Minor: n.Selected, Pin: n.Pin, Expect: plan.AtBoot(n), Timeout: g.timeout(), APIOptional: true})
	return err == nil
}

// fallBack switches to the kubelet that is nearest to the verified one. why says what is wrong with the selected kubelet.
func (g Runner) fallBack(ctx context.Context, n facts.Node, verified version.Minor, why finding.Finding, trigger string) error {
	anchor := cmp.Or(verified, n.Selected)
	if anchor.IsZero() {
		return fmt.Errorf("%w: %s", ErrNoKubelet, why.Summary())
	}
	candidates := policy.Nearest(anchor, n.Kubelets.Minors())
	if n.Kubelets.Usable(anchor) && !n.Kubelets.Usable(n.Selected) {
		candidates = slices.Insert(candidates, 0, anchor)
	}
	done, err := g.replace(ctx, anchor, candidates, why, g.switching(ctx, trigger))
	if done || err != nil {
		return err
	}
	return fmt.Errorf("%w: %s; and no other passes the checks", ErrNoKubelet, why.Summary())
}
