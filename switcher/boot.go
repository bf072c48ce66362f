package switcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/atomicfile"
	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/snapshot"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/verify"
)

// verdictFile is empty if this boot may stay, and otherwise says why not.
const verdictFile = paths.Run + "/boot-verdict"

// ErrNoKubelet means that no kubelet could be brought up.
var ErrNoKubelet = errors.New("no kubelet runs")

// Boot ends a switch that a power cut left, verifies a selection that is not the proven one, and falls
// back if the kubelet can't run. It tries once, and an absent API server is no failure.
func Boot(ctx context.Context, s Settings, progress func(string)) error {
	m, err := open(s.unattended(progress))
	if err != nil {
		return err
	}
	defer m.close()
	if m.systemd == nil {
		return m.noSystemd
	}
	j := newJob(m.Options, goal{}, "boot")
	unlock, err := m.store.Lock(ctx, j.String(), true)
	if err != nil {
		return err
	}
	defer unlock()
	m.awaitRuntime(ctx)
	st, err := m.recover(ctx, "")
	if err != nil {
		return err
	}
	m.unguardBoot()
	ranBefore, firstBoot := !st.Proven.Minor.IsZero(), snapshot.Booted() > st.Snapshot
	err = m.proveBoot(ctx, st, firstBoot)
	var verdict []byte
	if errors.Is(err, ErrNoKubelet) && ranBefore && firstBoot {
		verdict = []byte(err.Error())
	}
	// The verdict first: if this process is killed between the two, the next still sees a first boot.
	_ = atomicfile.Write(verdictFile, verdict, 0o644)
	if firstBoot {
		st.Snapshot = snapshot.Booted()
		_ = m.store.Save(st)
	}
	if s.OnUpdate != policy.Off {
		m.refreshNotice(ctx)
	}
	m.publish(nil)
	return err
}

// awaitRuntime keeps a kubelet from being blamed for a runtime that is slow to start.
func (m *machine) awaitRuntime(ctx context.Context) {
	n, err := m.observe(&state.State{})
	socket, ok := cri.Socket(checks.Endpoint(n.Launch))
	if err != nil || !ok || !n.Joined || n.Unit.State == service.Stopped && !n.Unit.Starting {
		return
	}
	for deadline := time.Now().Add(m.Timeout); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		if status, _ := m.systemd.Status(n.Kubelets); !status.Starting && (status.Process.Settled || cri.Ask(ctx, socket).Down == "") {
			return
		}
	}
}

func (m *machine) proveBoot(ctx context.Context, st *state.State, firstBoot bool) error {
	n, err := m.observe(st)
	if err != nil || !n.Joined || n.Unit.State == service.Stopped && !n.Unit.Starting {
		return err
	}
	proven := st.Proven
	n.Kubelets.Probe(ctx, n.Selected, proven.Minor)
	n.Kubelets.Remember(m.roots)
	selected, _ := n.Kubelets.Find(n.Selected)
	isProven := proven == state.Proven{Minor: n.Selected, Version: selected.Version}
	// The API server is asked whether it shows the kubelet, but Ready waits for more than the kubelet at boot.
	expect := state.Expect{Healthz: healthz(n.Launch), Kubeconfig: m.kubeconfig(n)}
	why := n.Unselected.Summary()
	switch {
	case n.Selected.IsZero():
	case !n.Kubelets.Usable(n.Selected):
		why = "kubelet " + n.Selected.String() + " " + cmp.Or(selected.Problem, "is not installed")
	case isProven && !firstBoot:
		return nil
	default:
		// A new OS may break the same kubelet. That it doesn't is not worth a line of history.
		if isProven {
			if _, err := (kubeletUnit{m}).Verify(ctx, verify.Want{Minor: n.Selected, Expect: expect, Timeout: m.Timeout, APIMayBeAway: true}); err == nil {
				return nil
			}
		}
		r, err := m.adopt(ctx, st, n, expect)
		if err != nil || r.Outcome == Switched || r.Outcome == RolledBack {
			return err
		} else if r.Aborted {
			return errors.New(r.Error)
		}
		// The minor changes unattended only if the kubelet that ran well is gone.
		if was, _ := n.Kubelets.Find(proven.Minor); proven.Minor.IsZero() || was.Version == proven.Version {
			return fmt.Errorf("%w: %s", ErrNoKubelet, r.Error)
		}
		why = r.Error
	}
	anchor := cmp.Or(proven.Minor, n.Selected)
	if anchor.IsZero() {
		return fmt.Errorf("%w: %s", ErrNoKubelet, why)
	}
	candidates := policy.Nearest(anchor, n.Kubelets.Minors())
	if n.Kubelets.Usable(anchor) && !n.Kubelets.Usable(n.Selected) {
		candidates = slices.Insert(candidates, 0, anchor)
	}
	if done, err := m.replace(anchor, candidates, m.attempt(ctx, st, "boot")); done || err != nil {
		return err
	}
	return fmt.Errorf("%w: %s; and no other passes the checks", ErrNoKubelet, why)
}

// adopt makes a switch of what the boot has started, so that it is verified, recorded and undone like any other.
func (m *machine) adopt(ctx context.Context, st *state.State, n node, expect state.Expect) (*state.Record, error) {
	n.Unit, n.Cluster.Kubeconfig = service.Status{State: service.Failing}, expect.Kubeconfig // nothing has run well in this boot yet
	p := plan{node: n, tree: paths.Overlay{Roots: m.roots}, back: m.wayBackTree(n, n.Selected)}
	p.Target, p.From, p.Restart, p.Findings = n.Selected, st.Proven.Minor, true, []finding.Finding{}
	p.fingerprint, p.checkpoints.Dir = fingerprint(n, p.Target, n.Launch), kubeletDir(n.Launch)
	m.planFiles(&p)
	r := m.record(p, newJob(m.Options, goal{}, "boot"))
	r.Started, r.Expect, r.Drain = true, expect, nil
	return m.begin(ctx, st, r)
}

// BootVerdict waits for Boot, and fails only on a snapshot's first boot, when a kubelet ran before and none can now.
func BootVerdict(ctx context.Context) error {
	const patience = 15 * time.Minute // a switch, its undo and a replacement
	systemd, err := service.Connect()
	if err != nil {
		return nil // not knowing must not roll the OS back
	}
	defer systemd.Close()
	for deadline := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		busy, _ := systemd.Busy(bootUnit)
		if verdict, err := paths.Host.Read(verdictFile); len(verdict) > 0 {
			return errors.New(string(verdict))
		} else if err == nil || !busy {
			break
		}
	}
	return nil
}
