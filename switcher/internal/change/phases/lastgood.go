package phases

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
)

// startPrevious starts the previous kubelet with the current files. Only if that fails does it restore
// the last good configuration.
func (s *Switch) startPrevious(ctx context.Context) error {
	r := s.r
	// Edits that may have harmed the pods get no second chance: under the previous kubelet they would harm more.
	if r.Phase == state.Undoing && (s.failedAlready() || r.Harmful && r.Edited) {
		r.LastGoodChanges = s.Kubelet.LastGood()
	}
	if r.LastGoodChanges == nil && r.Phase == state.Undoing && s.failedAlready() {
		return s.leaveRunning(ctx)
	}
	if r.LastGoodChanges == nil {
		err := s.restoreOrRetry(ctx)
		failure, failed := errors.AsType[*verify.Failure](err)
		if err == nil && r.Origin() == r.Target() && r.Edited {
			s.note(finding.Rollback.Warning("the kubelet is healthy with your edited files, so they were not reverted"))
		}
		if !failed {
			return err
		}
		lastGood := s.Kubelet.LastGood()
		// systemd doesn't start a kubelet whose configuration file is missing, which looks as if someone else stopped it.
		if lastGood == nil || failure.Fault == state.OutsideFault && !slices.ContainsFunc(lastGood, func(c state.Change) bool { return c.Before == nil }) {
			return err
		}
		r.LastGoodChanges = lastGood
	}
	return s.restoreLastGood(ctx)
}

// leaveRunning stands in for an undo that can't help. A restart would only set back a node that is still coming up, so the
// kubelet is verified as it runs.
func (s *Switch) leaveRunning(ctx context.Context) error {
	r := s.r
	s.note(finding.Rollback.Warning("the kubelet was not restarted again, since an undo would start the same kubelet on the same files").Plain())
	return s.verify(ctx, verify.Want{Minor: r.To, Pin: r.Pin, Expect: r.Expect, Timeout: max(r.Timeout, DefaultTimeout), APIOptional: true, ReportHarm: true})
}

// failedAlready reports whether the undo would repeat exactly the start that has just failed.
func (s *Switch) failedAlready() bool {
	r := s.r
	return r.Fault == state.TargetFault && len(r.Checkpoints.Replace) == 0 &&
		!slices.ContainsFunc(r.Changes, func(c state.Change) bool { return !edits.Same(c.After, c.Undo) })
}

// restoreLastGood restores the last good configuration, and is the only step that reverts someone else's edits. If the
// kubelet is still not healthy, the edited files are reinstated.
func (s *Switch) restoreLastGood(ctx context.Context) error {
	r := s.r
	if r.Phase != state.Restoring && s.isStopped() { // as by kubeadm reset, which has deleted the files
		return errStopped
	}
	s.Progress("restoring the last good configuration")
	s.explain()
	_ = s.reach(state.Restoring) // copies of the edited files are saved even if this phase is not
	s.adopt = false              // a boot may have started a kubelet between two of the writes
	err := retry(func() error { return s.put(r.LastGoodChanges) })
	if err == nil {
		err = s.restoreOrRetry(ctx)
	}
	switch {
	case errors.Is(err, service.ErrShuttingDown):
		return err
	case err == nil:
		for _, c := range r.LastGoodChanges {
			r.Findings, r.Restored = append(r.Findings, c.RestoredFinding(r.Runs.Minor)), append(r.Restored, c.Restored())
		}
		return nil
	}
	if backErr := errors.Join(errors.Join(s.revert(r.LastGoodChanges)...), s.restart()); backErr != nil {
		return fmt.Errorf("%w; and restoring your edited files failed: %w", err, backErr)
	}
	s.note(finding.Rollback.Warning("the last good configuration did not help, so your edited files are in place again"))
	return err
}

// put keeps every file aside before it changes the first.
func (s *Switch) put(changes []state.Change) error {
	for _, step := range []func(state.Change) error{s.Disk.Stage, s.Disk.Apply} {
		for _, c := range changes {
			if err := step(c); err != nil {
				return err
			}
		}
	}
	return nil
}
