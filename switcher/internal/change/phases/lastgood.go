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

// bringBack starts the old kubelet on the files as they are, and only if it fails there on its last good ones.
func (s *Switch) bringBack(ctx context.Context) error {
	r := s.r
	if r.LastResort == nil && s.failedAlready() {
		r.LastResort = s.Kubelet.LastGood()
	}
	if r.LastResort == nil {
		err := s.restoreOrRetry(ctx)
		failure, failed := errors.AsType[*verify.Failure](err)
		if err == nil && r.Origin() == r.Target() && r.Edited {
			s.note(finding.Rollback.Warning("the kubelet runs well on the files as they are, so they were not taken back"))
		}
		if !failed {
			return err
		}
		lastGood := s.Kubelet.LastGood()
		// systemd doesn't start a kubelet whose configuration is gone, which looks like another's stop.
		if lastGood == nil || failure.Blameless && !slices.ContainsFunc(lastGood, func(c state.Change) bool { return c.Before == nil }) {
			return err
		}
		r.LastResort = lastGood
	}
	return s.lastResort(ctx)
}

// failedAlready reports whether the undo would make the very start that has just failed.
func (s *Switch) failedAlready() bool {
	r := s.r
	return !r.Blameless && len(r.Checkpoints.Replace) == 0 &&
		!slices.ContainsFunc(r.Changes, func(c state.Change) bool { return !edits.Same(c.After, c.Undo) })
}

// lastResort is the one place where another's edit is taken back. It stays back only if that saves the node.
func (s *Switch) lastResort(ctx context.Context) error {
	r := s.r
	s.Progress("bringing back the last good configuration")
	s.explain()
	_ = s.Store.Save(s.State) // the files are kept aside whether or not this is on record
	s.adopt = false           // a boot may have started a kubelet between two of the writes
	err := retry(func() error { return s.put(r.LastResort) })
	if err == nil {
		err = s.restoreOrRetry(ctx)
	}
	switch {
	case errors.Is(err, service.ErrShuttingDown):
		return err
	case err == nil:
		for _, c := range r.LastResort {
			r.Findings, r.Restored = append(r.Findings, c.TakenBack(r.Runs.Minor)), append(r.Restored, c.Restored())
		}
		return nil
	}
	if backErr := errors.Join(errors.Join(s.revert(r.LastResort)...), s.Kubelet.Restart()); backErr != nil {
		return fmt.Errorf("%w; and putting your files back failed: %w", err, backErr)
	}
	s.note(finding.Rollback.Warning("the last good configuration did not help, so your files are in place again"))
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
