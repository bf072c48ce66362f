// Package phases runs a recorded switch until it has an outcome, starting from whichever phase was saved. The node ends
// on the previous kubelet or on the target, never in between. Every step can safely be repeated.
package phases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/scripts"
	"kubelet-switch/switcher/internal/version"
)

// DefaultTimeout limits the wait for a healthy kubelet. An undo gets at least this long, even if the switch had less.
const DefaultTimeout = 2 * time.Minute

// maxResumes prevents a crash loop. A switch that is interrupted more often than this is undone, and after twice as many
// interruptions it ends as failed.
const maxResumes = 5

// Store saves the state and the history.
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

// Kubelet is kubelet.service and the kubelet that it runs.
type Kubelet interface {
	Selected() (version.Build, error)
	Select(version.Build) error
	// InTransaction reports whether a package transaction is open. If so, a package caused any change to the selection.
	InTransaction() bool
	Status() (service.Status, error)
	Stop() error
	Restart() error
	Installed(version.Build) bool
	Verify(context.Context, verify.Want) (verify.Evidence, error)
	// Refresh lists the containers and the pods again. It keeps a list that it can't renew.
	Refresh(context.Context, state.Expect) state.Expect
	LastError(invocation string) string
	// LastGood returns the changes that restore the selected kubelet's last good configuration, or nil.
	LastGood() []state.Change
}

// Cluster drains and uncordons the node.
type Cluster interface {
	Drain(ctx context.Context, d state.Drain, evicted func(pod string)) error
	// ReleaseCordon removes the cordon that Drain set. With keep, the cordon stays for the operator to remove.
	ReleaseCordon(ctx context.Context, keep bool) error
	NodeName() string
}

// Site runs the site's scripts, for a switch that has any.
type Site interface {
	// Run runs those of one folder, and adds them and their findings to the record. It returns the first error, or zero.
	Run(context.Context, *state.Record, scripts.Folder) finding.Finding
	// Replan repeats the checks if a script has run, and updates the record's plan. It returns the first error, or zero.
	Replan(context.Context, *state.Record) (finding.Finding, error)
}

// Switch advances State.Current. The caller holds the lock.
type Switch struct {
	State   *state.State
	Store   Store
	Disk    Disk
	Kubelet Kubelet
	Cluster Cluster
	Site    Site
	// Workload returns a digest of the node's pods and the kubelet's configuration, or "" if they can't be read.
	Workload func() string
	// Announce reports a switch that has ended.
	Announce func(*state.Record)
	// Hide removes credentials from a text.
	Hide     func(string) string
	Progress func(step string)
	Log      *slog.Logger
	// Boot is this boot's id.
	Boot string
	// Resumed means that the switch was interrupted, and its record was loaded from disk.
	Resumed bool

	r *state.Record
	// adopt allows verifying a kubelet that is already running, instead of restarting it.
	adopt bool
	// oldCheckpoints makes the undo restore the saved checkpoints, even though the pods have changed.
	oldCheckpoints bool
	// podFindings are those of the latest verification.
	podFindings []finding.Finding
}

// Advance runs the switch until it has an outcome, and returns its record. Cancelling ctx asks for an undo. The only
// errors are service.ErrShuttingDown, which leaves the rest to the next boot, and ErrStartPending.
func (s *Switch) Advance(ctx context.Context) (*state.Record, error) {
	s.r = s.State.Current
	s.adopt = s.r.Started || s.Resumed && s.startedAfterAllWrites()
	if s.Resumed {
		s.resume()
	}
	for s.r.Phase != state.Ended {
		if s.r.AtStart && !s.Resumed && s.r.Phase != state.Prepared && s.r.Phase != state.Drained {
			return nil, s.leaveToSystemd()
		}
		if s.r.Phase.IsUndo() {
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

// ErrStartPending means that the files are ready for the start that systemd has queued. Another process must resume the
// switch, since that start waits for this one to exit.
var ErrStartPending = errors.New("the unit's start is pending")

func (s *Switch) leaveToSystemd() error {
	if s.r.Phase.IsUndo() {
		s.revertFiles() // the resumed undo repeats this, and reports a failure
	} else {
		_ = s.reach(state.Verifying) // a switch resumes from the phase before as well
	}
	return ErrStartPending
}

// startedAfterAllWrites is false if a boot may have started a kubelet when only some of the switch's files were written.
func (s *Switch) startedAfterAllWrites() bool {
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
	case r.Phase.IsUndo():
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
	state.LogTransition(s.Log, s.r.Phase, phase)
	s.r.Phase = phase
	return s.Store.Save(s.State)
}

// prepare stages the files, runs the scripts, drains the node and saves the checkpoints, so that these fail before any file is changed.
func (s *Switch) prepare(ctx context.Context) error {
	r := s.r
	abort := func(err error) error {
		if len(r.Evicted)+len(r.Scripts) > 0 { // that is a change, so this is an ordinary failure and not a refusal
			return err
		}
		r.Fault, r.Error, r.PublicError = state.DiskFault, err.Error(), "a file could not be written"
		if errors.Is(err, fs.ErrPermission) {
			r.Fault = state.PermissionFault
		}
		s.end(state.Refused)
		return nil
	}
	if err := s.stage(); err != nil {
		return abort(err)
	}
	why, err := s.clearTheWay(ctx)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if why.ID != "" {
		r.Error, r.Details, r.PublicError = why.Summary(), why.Details, why.Public()
		r.Findings = finding.Waive(append(slices.DeleteFunc(r.Findings, func(f finding.Finding) bool { return f == why }), why), nil)
		s.end(state.Refused)
		return nil
	}
	if len(r.Scripts) > 0 {
		if err := s.stage(); err != nil {
			return err
		}
	}
	if err := s.saveCheckpoints(); err != nil {
		return abort(err)
	}
	r.Expect = s.Kubelet.Refresh(ctx, r.Expect) // the checks and the drain took time
	return s.reach(state.Drained)
}

func (s *Switch) stage() error {
	for _, c := range s.r.Changes {
		if err := s.Disk.Stage(c); err != nil {
			return err
		}
	}
	return nil
}

// clearTheWay drains the node, between the site's scripts. It returns the finding that refuses the switch, or zero.
func (s *Switch) clearTheWay(ctx context.Context) (why finding.Finding, err error) {
	r := s.r
	if r.Request == nil {
		return s.drain(ctx), nil
	}
	if why = s.Site.Run(ctx, r, scripts.BeforeDrain); why.ID == "" {
		why = s.drain(ctx)
	}
	if why.ID == "" {
		why = s.Site.Run(ctx, r, scripts.BeforeRestart)
	}
	if why.ID != "" {
		return why, nil
	}
	return s.Site.Replan(ctx, r)
}

func (s *Switch) drain(ctx context.Context) finding.Finding {
	r := s.r
	if r.Drain == nil || ctx.Err() != nil {
		return finding.Finding{}
	}
	s.Progress("draining")
	limit := cmp.Or(r.DrainTimeout, r.Timeout)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := s.Cluster.Drain(ctx, *r.Drain, func(pod string) {
		r.Evicted = append(r.Evicted, pod)
		_ = s.Store.Save(s.State) // the next phase saves it too
	})
	if err == nil {
		return finding.Finding{}
	}
	why := finding.Drain.Error(fmt.Sprintf("the drain did not finish in %s", limit)).Plain().
		WithHint("make room for the pods elsewhere, loosen their disruption budget, or raise --drain-timeout")
	why.Details = err.Error()
	if blocked, ok := errors.AsType[apiserver.Blocked](err); ok {
		why.Details = strings.Join(blocked.Lines(), "\n")
	}
	return why
}

// end saves the outcome before it is announced, so that a crash can't lead to two different outcomes.
func (s *Switch) end(outcome state.Outcome) {
	state.LogTransition(s.Log, s.r.Phase, state.Phase(outcome))
	s.r.Phase, s.r.Outcome = state.Ended, outcome
	for _, f := range s.podFindings {
		s.note(f)
	}
	if outcome != state.Switched && outcome != state.Selected {
		s.r.Fixes = nil
	} else {
		for _, c := range s.r.Changes {
			if c.SaveAs != "" {
				s.r.Restored = append(s.r.Restored, c.Restored())
			}
		}
	}
	_ = s.Store.Save(s.State) // the node is already in its final state; at worst it is verified again
}

// finish cleans up after the outcome, and removes the record from State.Current.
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
	if r.Request != nil {
		s.Site.Run(ctx, r, scripts.AfterSwitch)
	}
	r.Hide(s.Hide)
	st.Conclude()
	_ = s.Store.Append(r.Entry) // on a full disk the journal still has it
	s.Announce(r)
	_ = s.Store.Save(st)
}

// releaseCordon uncordons the node, unless it needs manual repair: no pod should be scheduled to it then.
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
		s.note(finding.Drain.Warning("the node may still be cordoned: " + err.Error()).WithHint("it is uncordoned once the API server answers; or run kubectl uncordon"))
	}
}
