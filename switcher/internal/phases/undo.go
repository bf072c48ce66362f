package phases

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/verify"
)

// fail turns the switch round. From here on a record that can't be saved stops nothing.
func (s *Switch) fail(cause error, blameless bool) {
	s.r.Error, s.r.Blameless = cause.Error(), blameless
	if s.r.Failed == "" && s.r.Restart {
		// After a crash the unit may run the old kubelet again, which the undo can keep.
		if status, _ := s.Kubelet.Status(); !s.Resumed || status.Process.Minor == s.r.To {
			s.r.Failed = status.Invocation
		}
	}
	s.adopt = s.adopt && s.Resumed
	_ = s.reach(state.Undoing)
}

func (s *Switch) giveUp(cause error) {
	s.r.Error += "; the undo failed too: " + cause.Error()
	s.end(state.Failed)
}

// attempts is how often a step of the undo is tried: nobody is there to try it again.
const attempts = 2

func retry(step func() error) (err error) {
	for range attempts {
		if err = step(); err == nil {
			break
		}
	}
	return err
}

func (s *Switch) revertFiles() (errs []error) {
	for _, c := range slices.Backward(s.r.Changes) {
		errs = append(errs, retry(func() error {
			left, err := s.Disk.Revert(c)
			for _, sentence := range left {
				s.Progress(sentence)
			}
			return err
		}))
	}
	return errs
}

// undo puts the files back, and the kubelet that they select: after someone else's edit that may be a third.
func (s *Switch) undo(ctx context.Context) error {
	r := s.r
	s.Progress("undoing: " + r.Error)
	err := errors.Join(s.revertFiles()...)
	if err == nil && r.Restart && !s.untouched() {
		for range attempts {
			err = s.restore(ctx)
			if _, verified := errors.AsType[*verify.Failure](err); verified || err == nil {
				break
			}
		}
	} else {
		r.Runs = state.Proven{}
	}
	switch {
	case errors.Is(err, service.ErrShuttingDown):
		return err
	case err != nil:
		s.explain()
		if failure, ok := errors.AsType[*verify.Failure](err); ok {
			err = withLastError(err, s.Kubelet.LastError(failure.Invocation))
		}
		s.giveUp(err)
	default:
		s.explain()
		s.end(state.RolledBack)
	}
	return nil
}

// untouched reports whether the unit still is as the switch found it.
func (s *Switch) untouched() bool {
	status, err := s.Kubelet.Status()
	return err == nil && status.Invocation == s.r.Original && status.State != service.Stopped && !status.Starting && !s.r.Started && s.r.Blameless
}

func (s *Switch) restore(ctx context.Context) error {
	r := s.r
	back, err := s.Kubelet.Selected()
	if err != nil {
		return fmt.Errorf("there is no kubelet to go back to: %w", err)
	}
	want := verify.Want{Minor: back, Not: r.Failed, Expect: r.Expect, Timeout: max(r.Timeout, DefaultTimeout), APIMayBeAway: true}
	return s.bringUp(ctx, want, s.savedCheckpoints(), func() error {
		s.explain()
		_ = s.Store.Save(s.State) // a power cut would take the journal's last lines with it
		return nil
	})
}

// explain adds the target's own last error to the error, once. It waits for the undo's restart, since
// reading the journal before that would leave the node without a kubelet for longer.
func (s *Switch) explain() {
	r := s.r
	if r.Blameless || r.Explained {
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
