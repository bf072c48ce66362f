package phases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/state"
)

// startAndVerify starts the target, and verifies it.
func (s *Switch) startAndVerify(ctx context.Context) error {
	r := s.r
	want := verify.Want{
		Minor: r.To, Pin: r.Pin, Not: r.Original, Expect: r.Expect, Timeout: r.Timeout, Soak: r.Soak,
		APIOptional: r.Started || r.Boot != s.Boot || r.Expect.NodeUnknown,
		ReportHarm:  r.Boot != s.Boot, // after a power cut, every pod starts again whichever kubelet runs
	}
	replaced := func() map[string][]byte { return r.Checkpoints.Replace }
	err := s.startKubelet(ctx, want, replaced, func() error { return s.reach(state.Verifying) })
	failure, failed := errors.AsType[*verify.Failure](err)
	if failed {
		r.Failed, r.Explained, r.Harmful = failure.Invocation, failure.Explained, failure.Harmful
	}
	switch {
	case (failed || err == nil) && !s.Kubelet.Installed(r.Target()):
		return plainError("kubelet " + r.Target().String() + " was removed during the switch")
	case err == nil:
		if err := s.stillSelected(); err != nil {
			return err
		}
		s.end(state.Switched)
		return nil
	case failed && r.Checkpoints.SetAside && s.setAside(s.Kubelet.LastError(r.Failed)):
		return s.reach(state.Written)
	}
	return err
}

// stillSelected returns nil if the kubelet's next start also runs the target. If a package transaction changed the
// selection, it selects the target again.
func (s *Switch) stillSelected() error {
	selected, _ := s.Kubelet.Selected() // an unreadable selection counts as none
	switch {
	case selected == s.r.Target():
		return nil
	case s.Kubelet.InTransaction():
		return s.Kubelet.Select(s.r.Target())
	}
	return plainError("someone changed the selection to " + cmp.Or(selected.String(), "none") + " during the switch")
}

// startKubelet restarts the unit with the given checkpoints, calls started, and verifies the kubelet. A kubelet that the
// boot or an earlier worker started is verified first, and restarted if it dies: at boot it may have died only because
// its runtime was not up yet.
func (s *Switch) startKubelet(ctx context.Context, want verify.Want, checkpoints func() map[string][]byte, started func() error) error {
	status, err := s.Kubelet.Status()
	up := status.Starting || status.Process.Is(want.Build()) && status.Invocation != want.Not
	if s.adopt && err == nil && up {
		err := s.verify(ctx, want)
		if failure, ok := errors.AsType[*verify.Failure](err); !ok || failure.TimedOut || failure.Harmful {
			return err
		}
	}
	s.adopt, want.Not = false, status.Invocation
	s.Progress("restarting with kubelet " + want.Build().String())
	// Restart even if the checkpoints could not be written, so that the unit is not left stopped.
	checkpointErr := retry(func() error { return s.putCheckpoints(checkpoints) })
	if err := errors.Join(s.restart(), started()); err != nil {
		return err
	}
	err = s.verify(ctx, want)
	if err != nil && checkpointErr != nil {
		return fmt.Errorf("%w; before that: %w", err, checkpointErr)
	}
	return err
}

const errStopped = plainError("someone has stopped " + launch.UnitName)

// isStopped reports, and records, whether someone else has stopped the unit. The switch must not start it then.
func (s *Switch) isStopped() bool {
	_ = retry(func() error { // if systemd does not answer, it starts nothing either
		status, err := s.Kubelet.Status()
		s.r.Stopped = err == nil && status.StoppedByHand() && !s.r.MayStart
		return err
	})
	return s.r.Stopped
}

func (s *Switch) restart() error {
	if s.isStopped() {
		return errStopped
	}
	err := s.Kubelet.Restart()
	s.r.MayStart = s.r.MayStart && err != nil
	return err
}

// verify verifies the kubelet, and records what was confirmed and what could not be checked.
func (s *Switch) verify(ctx context.Context, want verify.Want) error {
	r := s.r
	evidence, err := s.Kubelet.Verify(ctx, want)
	r.Runs, r.Allocatable = evidence.Binary, evidence.Allocatable
	r.Runs.Minor, r.Runs.Version = want.Minor, evidence.Version
	s.podFindings = evidence.Findings
	if r.Phase.IsUndo() {
		r.Pods = verify.AfterUndo(r.Pods, evidence.Pods)
	} else {
		r.Pods = evidence.Pods
	}
	if evidence.Unverified != "" {
		s.note(finding.Unverified.Warning(fmt.Sprintf("kubelet %s is healthy by the checks on the node, but there was no answer from %s", want.Minor, evidence.Unverified)))
	}
	return err
}

// note adds a finding. Only the first Unverified finding is kept, because one outage causes several.
func (s *Switch) note(f finding.Finding) {
	if f.ID != finding.Unverified || !slices.ContainsFunc(s.r.Findings, func(said finding.Finding) bool { return said.ID == f.ID }) {
		s.r.Findings = append(s.r.Findings, f)
	}
}
