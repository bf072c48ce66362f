// Package phases takes a recorded switch to its end, from whatever phase a crash left it in.
// The node ends on the old kubelet or the new, never between. Every step can be done twice.
package phases

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// DefaultTimeout bounds the wait for health. An undo gets at least this, however short the switch's was.
const DefaultTimeout = 2 * time.Minute

// After maxResumes crashes of ours a switch is undone, and after twice as many given up, so none loops.
const maxResumes = 5

// Store keeps the record.
type Store interface {
	Save(*state.State) error
	Append(state.Entry) error
}

// Disk changes the node's files.
type Disk interface {
	Stage(state.Change) error
	Apply(state.Change) error
	Staged(state.Change) bool
	Revert(state.Change) (left []string, err error)
	Discard(path string)
	Checkpoints(dir string) (map[string][]byte, error)
	StageCheckpoint(path string, data []byte) error
	PutCheckpoint(path string, data []byte) error
}

// Kubelet is the unit, and what it runs.
type Kubelet interface {
	Selected() (version.Build, error)
	Select(version.Build) error
	// Held reports whether a package transaction holds the selection, so that a change of it is a package's.
	Held() bool
	Status() (service.Status, error)
	Stop() error
	Restart() error
	Installed(version.Build) bool
	Verify(context.Context, verify.Want) (verify.Evidence, error)
	// Containers lists those that run. Tally compares them with those from before.
	Containers(context.Context, state.Expect) ([]state.Container, error)
	Tally(context.Context, state.Expect) (*state.Pods, []finding.Finding)
	LastError(invocation string) string
	// LastGood returns the changes that give the selected kubelet its last good files, or nil.
	LastGood() []state.Change
}

// Cluster moves the pods.
type Cluster interface {
	Drain(ctx context.Context, d state.Drain, evicted func(pod string)) error
	// ReleaseCordon lifts the cordon of Drain, or with keep leaves it to the operator.
	ReleaseCordon(ctx context.Context, keep bool) error
	NodeName() string
}

// Switch advances State.Current. The caller holds the lock.
type Switch struct {
	State   *state.State
	Store   Store
	Disk    Disk
	Kubelet Kubelet
	Cluster Cluster
	// Workload returns a digest of the node's pods and the kubelet's configuration, or nothing if it can't.
	Workload func() string
	// Announce tells the world of a switch that has ended.
	Announce func(*state.Record)
	// Hide takes the credentials out of a text.
	Hide     func(string) string
	Progress func(step string)
	Log      *slog.Logger
	// Boot is this boot's id.
	Boot string
	// Resumed means that the record was found, not just made.
	Resumed bool

	r *state.Record
	// adopt allows taking a kubelet that is already up for the one that a restart would start.
	adopt bool
	// oldCheckpoints has the undo put the saved ones back, even though the pods have changed.
	oldCheckpoints bool
}

// Advance returns the ended record. Cancelling ctx asks for an undo. The only error is
// service.ErrShuttingDown, which leaves the rest to the next boot.
func (s *Switch) Advance(ctx context.Context) (*state.Record, error) {
	s.r = s.State.Current
	s.adopt = s.r.Started || s.Resumed && s.startedWhole()
	if s.Resumed {
		s.resume()
	}
	for s.r.Phase != state.Ended {
		if s.r.Phase == state.Undoing || s.r.Phase == state.Restoring {
			if err := s.undo(context.WithoutCancel(ctx)); err != nil {
				return nil, err
			}
			continue
		}
		err := s.forward(ctx)
		switch {
		case errors.Is(err, service.ErrShuttingDown):
			return nil, err
		case err != nil && ctx.Err() != nil:
			s.fail(plainError("interrupted"), state.OutsideFault)
		case err != nil:
			s.fail(err, faultOf(err))
		}
	}
	s.finish(context.WithoutCancel(ctx))
	return s.r, nil
}

// startedWhole is false if a boot may have started a kubelet between two of our writes.
func (s *Switch) startedWhole() bool {
	return s.r.Phase == state.Verifying || len(s.r.Changes)+len(s.r.Checkpoints.Replace) <= 1
}

func (s *Switch) resume() {
	r := s.r
	r.Resumes++
	s.Log.Info("resuming an interrupted switch", "phase", r.Phase, "times", r.Resumes)
	_ = s.Store.Save(s.State) // the count only guards against a loop
	selected, _ := s.Kubelet.Selected()
	switch {
	case r.Phase == state.Ended:
	case r.Resumes > 2*maxResumes:
		s.revertFiles()
		s.giveUp(plainError("it was interrupted too many times"))
	case r.Phase == state.Undoing, r.Phase == state.Restoring:
	case r.Resumes > maxResumes:
		s.fail(plainError("the switch was interrupted too many times"), state.OutsideFault)
	case (r.Phase == state.Written || r.Phase == state.Verifying) && selected != r.Target():
		s.fail(plainError("the switch was interrupted, and "+r.Target().String()+" is no longer selected"), state.OutsideFault)
	}
}

// forward takes one step towards the target.
func (s *Switch) forward(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r := s.r
	switch r.Phase {
	case state.Prepared:
		return s.prepare(ctx)
	case state.Drained:
		for _, c := range r.Changes {
			if err := s.Disk.Apply(c); err != nil {
				return err
			}
		}
		if !r.Restart {
			s.end(state.Selected)
			return nil
		}
		return s.reach(state.Written)
	case state.Written, state.Verifying:
		return s.startAndVerify(ctx)
	}
	return fmt.Errorf("the record has the unknown phase %q", r.Phase)
}

func (s *Switch) reach(phase state.Phase) error {
	state.Switches.Log(s.Log, s.r.Phase, phase)
	s.r.Phase = phase
	return s.Store.Save(s.State)
}

// prepare does all that can fail before anything has changed.
func (s *Switch) prepare(ctx context.Context) error {
	r := s.r
	abort := func(err error) error {
		if len(r.Evicted) > 0 { // something has changed, so this is a failure like any other
			return err
		}
		r.Fault, r.Error, r.PublicError = state.DiskFault, err.Error(), "a file could not be written"
		if errors.Is(err, fs.ErrPermission) {
			r.Fault = state.PermissionFault
		}
		s.end(state.Refused)
		return nil
	}
	for _, c := range r.Changes {
		if err := s.Disk.Stage(c); err != nil {
			return abort(err)
		}
	}
	if r.Drain != nil {
		s.Progress("draining")
		limited, cancel := context.WithTimeout(ctx, r.Timeout)
		err := s.Cluster.Drain(limited, *r.Drain, func(pod string) {
			r.Evicted = append(r.Evicted, pod)
			_ = s.Store.Save(s.State) // the next phase saves it too
		})
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			r.Error = fmt.Sprintf("the drain did not finish in %s: %v", r.Timeout, err)
			r.PublicError = fmt.Sprintf("the drain did not finish in %s", r.Timeout)
			r.Findings = slices.Insert(r.Findings, 0, finding.Drain.Error(r.Error).WithHint("make room for the pod elsewhere, loosen its disruption budget, or raise --timeout"))
			s.end(state.Refused)
			return nil
		}
	}
	if err := s.saveCheckpoints(); err != nil {
		return abort(err)
	}
	// The checks and the drain took time. If the runtime doesn't answer now, their listing stands.
	if r.Expect.Containers != nil {
		if now, err := s.Kubelet.Containers(ctx, r.Expect); err == nil {
			r.Expect.Containers = now
		}
	}
	return s.reach(state.Drained)
}

// end records the outcome before anyone hears of it, so that a crash can't make two stories.
func (s *Switch) end(outcome state.Outcome) {
	state.Switches.Log(s.Log, s.r.Phase, state.Phase(outcome))
	s.r.Phase, s.r.Outcome = state.Ended, outcome
	if outcome != state.Switched && outcome != state.Selected {
		s.r.Fixes = nil
	} else {
		for _, c := range s.r.Changes {
			if c.Aside != "" {
				s.r.Restored = append(s.r.Restored, c.Restored())
			}
		}
	}
	_ = s.Store.Save(s.State) // the node is as it should be; the worst case is a second verification
}

// finish tidies up after the outcome, and takes the record out of State.Current.
func (s *Switch) finish(ctx context.Context) {
	r, st := s.r, s.State
	for _, c := range slices.Concat(r.Changes, r.LastGoodChanges) {
		s.Disk.Discard(c.Path)
	}
	for path := range r.Checkpoints.Saved {
		s.Disk.Discard(path)
	}
	if r.Drain != nil {
		s.releaseCordon(ctx)
	}
	r.Hide(s.Hide)
	st.Conclude()
	_ = s.Store.Append(r.Entry) // on a full disk the journal still has it
	s.Announce(r)
	_ = s.Store.Save(st)
}

// releaseCordon lets no pod be scheduled to a node that needs manual repair.
func (s *Switch) releaseCordon(ctx context.Context) {
	r := s.r
	keep := r.Outcome == state.Failed
	if !keep {
		s.Progress("uncordoning")
	}
	err := s.Cluster.ReleaseCordon(ctx, keep)
	s.State.Cordoned = err != nil
	if keep {
		s.note(finding.StaysCordoned(s.Cluster.NodeName()))
	} else if err != nil {
		s.note(finding.Drain.Warning("the node may still be cordoned: " + err.Error()).WithHint("it is lifted once the API server answers; or run kubectl uncordon"))
	}
}
