package phases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// plainError contains only kubelet-switch's own text and version numbers, so it is safe to publish outside the node.
type plainError string

func (e plainError) Error() string { return string(e) }

// public says why a step failed, without quoting a kubelet or a file.
func public(err error) string {
	if failure, ok := errors.AsType[*verify.Failure](err); ok {
		return failure.Summary
	}
	plain, _ := errors.AsType[plainError](err)
	return cmp.Or(string(plain), "a step of the switch failed")
}

// faultOf blames the target only for a failed verification.
func faultOf(err error) state.Fault {
	if failure, ok := errors.AsType[*verify.Failure](err); ok {
		return failure.Fault
	}
	return state.OutsideFault
}

// fail begins the undo. From here on, a failure to save the record does not stop the switch.
func (s *Switch) fail(cause error, fault state.Fault) {
	s.r.Error, s.r.PublicError, s.r.Fault = cause.Error(), public(cause), fault
	if s.r.Failed == "" && s.r.Restart {
		// After a crash the unit may run the previous kubelet again, which the undo can keep.
		if status, _ := s.Kubelet.Status(); !s.Resumed || status.Process.Is(s.r.Target()) {
			s.r.Failed = status.Invocation
		}
	}
	for _, c := range s.r.Changes {
		if s.r.Phase == state.Prepared || s.r.Phase == state.Drained && s.Disk.Staged(c) {
			s.r.Unwritten = append(s.r.Unwritten, c.Path)
		}
	}
	s.adopt = s.adopt && s.Resumed
	_ = s.reach(state.Undoing)
}

func (s *Switch) giveUp(cause error) {
	s.r.Error += "; the undo failed too: " + cause.Error()
	s.r.PublicError += "; the undo failed too: " + public(cause)
	s.end(state.Failed)
}

// attempts is how often a step of the undo is tried, because no operator may be present to retry it.
const attempts = 2

func retry(step func() error) (err error) {
	for range attempts {
		if err = step(); err == nil {
			break
		}
	}
	return err
}

// revertFiles reverts the files that the switch wrote, and adds a finding for each edit that it can't revert.
func (s *Switch) revertFiles() []error {
	r := s.r
	if r.Phase == state.Restoring { // the files were already reverted in the phase before
		return nil
	}
	return s.revert(slices.DeleteFunc(slices.Clone(r.Changes), func(c state.Change) bool { return slices.Contains(r.Unwritten, c.Path) }))
}

func (s *Switch) revert(changes []state.Change) (errs []error) {
	r := s.r
	for _, c := range slices.Backward(changes) {
		errs = append(errs, retry(func() error {
			left, err := s.Disk.Revert(c)
			for _, why := range left {
				if f := finding.Rollback.Warning(why).At(finding.Source{File: c.Path}); !slices.Contains(r.Findings, f) {
					r.Findings = append(r.Findings, f)
				}
			}
			return err
		}))
	}
	return errs
}

// overruleSelection selects the rollback target again if someone selected a third kubelet during the switch. The undo
// must not start a kubelet that has passed no check.
func (s *Switch) overruleSelection() {
	r := s.r
	back := r.RollbackTarget()
	theirs, _ := s.Kubelet.Selected()
	if theirs == r.Target() || theirs == back || !s.Kubelet.Installed(back) || s.Kubelet.Select(back) != nil {
		return
	}
	if now, _ := s.Kubelet.Selected(); now == back && !theirs.IsZero() {
		s.note(finding.Rollback.Warning(fmt.Sprintf("kubelet %s was selected during the switch and has passed no check, so the undo selected %s again", theirs, back)).
			WithHint("to move to it: kubelet-switch use " + theirs.String()))
	}
}

// undo reverts the files, and restarts the rollback target.
func (s *Switch) undo(ctx context.Context) error {
	r := s.r
	if gone := s.lostRollbackTarget(); !gone.IsZero() {
		s.stay(ctx, fmt.Sprintf("the switch can't be undone, since kubelet %s is no longer installed", gone))
		return nil
	}
	s.Progress("undoing: " + r.Error)
	r.Runs, r.Allocatable = state.Verified{}, nil
	if r.Restart && !s.untouched() {
		s.overruleSelection()
	}
	err := errors.Join(s.revertFiles()...)
	reverted := err == nil
	if reverted && r.Restart && !s.untouched() {
		err = s.startPrevious(ctx)
		if errors.Is(err, service.ErrShuttingDown) {
			return err
		}
	}
	s.explain()
	failure, failed := errors.AsType[*verify.Failure](err)
	switch {
	case err == nil:
		s.excuseUnreadyPods()
		s.end(state.RolledBack)
	case reverted && s.isStopped():
		const stays = "; the files were reverted, and the unit stays stopped"
		r.Error, r.PublicError, r.Runs = r.Error+stays, r.PublicError+stays, state.Verified{}
		s.end(state.RolledBack)
	case failed && failure.Down != "":
		r.Error += fmt.Sprintf("; kubelet %s runs again, but %s", r.Runs.Minor, failure.Down)
		r.PublicError += fmt.Sprintf("; kubelet %s runs again, but a static pod is down", r.Runs.Minor)
		s.end(state.Failed)
	case failed:
		s.giveUp(withLastError(err, s.Kubelet.LastError(failure.Invocation)))
	default:
		r.UndoBlocked = true
		s.giveUp(err)
	}
	return nil
}

// excuseUnreadyPods takes the blame off a target whose only fault was pods that are not Ready on the previous kubelet either.
func (s *Switch) excuseUnreadyPods() {
	r := s.r
	blames := func(h state.Harmed) bool { return h.Reason != verify.NotReady || h.Recovered == nil || *h.Recovered }
	if r.Harmful && r.Pods != nil && len(r.Pods.Harmed) > 0 && !slices.ContainsFunc(r.Pods.Harmed, blames) {
		const excuse = "; they are not Ready on the previous kubelet either, so the target was not to blame"
		r.Error, r.PublicError, r.Fault = r.Error+excuse, r.PublicError+excuse, state.OutsideFault
	}
}

// lostRollbackTarget returns the rollback target if it is no longer installed while the target is selected and running.
// Otherwise it returns the zero Build.
func (s *Switch) lostRollbackTarget() version.Build {
	r := s.r
	back := r.RollbackTarget()
	if !r.Restart || back.IsZero() || back == r.Target() || s.Kubelet.Installed(back) {
		return version.Build{}
	}
	selected, _ := s.Kubelet.Selected()
	status, _ := s.Kubelet.Status()
	if selected != r.Target() || status.Process.Minor != r.To {
		return version.Build{}
	}
	return back
}

// stay leaves the node on the target, which is better than no kubelet. If the target was not at fault, it is verified
// again, and the switch can still succeed.
func (s *Switch) stay(ctx context.Context, why string) {
	r := s.r
	s.Progress(why)
	want := verify.Want{Minor: r.To, Pin: r.Pin, Expect: r.Expect, Timeout: max(r.Timeout, DefaultTimeout), APIOptional: true}
	healthy := r.Fault == state.OutsideFault && s.Kubelet.Installed(r.Target()) && s.verify(ctx, want) == nil
	if !healthy {
		r.Error += "; " + why
		r.PublicError += "; " + why
		s.end(state.Failed)
		return
	}
	r.Findings = append(r.Findings, finding.Rollback.Warning("the switch was to be undone ("+r.Error+"), but "+why))
	r.Error, r.PublicError, r.Fault = "", "", state.TargetFault
	s.end(state.Switched)
}

// restoreOrRetry calls restore, and retries if a step or a checkpoint caused the failure. Any other
// failed verification is final.
func (s *Switch) restoreOrRetry(ctx context.Context) (err error) {
	for range attempts {
		err = s.restore(ctx)
		failure, failed := errors.AsType[*verify.Failure](err)
		if err == nil || failed && !s.needsOldCheckpoints(failure.Invocation) {
			break
		}
	}
	return err
}

// untouched reports whether the unit has not been stopped or restarted since the switch began.
func (s *Switch) untouched() bool {
	if s.r.Started || s.r.Fault == state.TargetFault {
		return false
	}
	status, err := s.Kubelet.Status()
	return err == nil && status.Invocation == s.r.Original && status.State != service.Stopped && !status.Starting
}

func (s *Switch) restore(ctx context.Context) error {
	r := s.r
	back, err := s.Kubelet.Selected()
	if err != nil {
		return fmt.Errorf("there is no previous kubelet to start: %w", err)
	}
	want := verify.Want{Minor: back.Minor, Pin: back.Pin, Not: r.Failed, Expect: r.Expect, Timeout: max(r.Timeout, DefaultTimeout), APIOptional: true, ReportHarm: true}
	want.Expect.PredictedStops = nil // the prediction applies only to the target
	return s.startKubelet(ctx, want, s.savedCheckpoints, func() error {
		s.explain()
		_ = s.Store.Save(s.State) // a power cut would lose the journal's last lines
		return nil
	})
}

// explain adds the target's last logged error to the record's error, once. It is called after the undo's restart, because
// reading the journal first would leave the node without a kubelet for longer.
func (s *Switch) explain() {
	r := s.r
	if r.Fault == state.OutsideFault || r.Explained {
		return
	}
	said := s.Kubelet.LastError(r.Failed)
	r.Error, r.Explained = withLastError(errors.New(r.Error), said).Error(), said != ""
	if f, ok := s.blameCheckpoint(said); ok {
		r.Findings = slices.Insert(r.Findings, 0, f.As(finding.Error))
	}
}

func withLastError(err error, said string) error {
	if said == "" {
		return err
	}
	return fmt.Errorf("%w; its last error: %s", err, said)
}
