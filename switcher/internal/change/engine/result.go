package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// Result describes how a switch ended.
type Result struct {
	plan.Verdict
	Outcome state.Outcome `json:"outcome"`
	// Reason says why the switch was refused or undone.
	Reason string `json:"reason"`
	// Running is the full version of the kubelet that was verified in the end, if one was.
	Running string `json:"running"`
	// Evicted are the pods that the drain removed.
	Evicted []string `json:"evicted"`
	// Restored are the files that were restored from the last good configuration.
	Restored []state.Restored `json:"restored,omitempty"`
	// Allocatable holds the Node's resources that changed.
	Allocatable map[string]state.Amounts `json:"allocatable,omitempty"`
}

func resultOf(v plan.Verdict, r *state.Record) (Result, error) {
	if r.Fault.CouldNotBegin() {
		e := &Error{ID: "io", Message: r.Error + "; nothing was changed"}
		if r.Fault == state.PermissionFault {
			e.ID = "permission"
		}
		return Result{}, e
	}
	v.Findings, v.OK = r.FinalFindings(), r.Outcome == state.Switched || r.Outcome == state.Selected
	v.Changed, v.Pods = v.OK || r.Outcome == state.Failed || len(r.Evicted)+len(r.Restored)+len(r.Scripts) > 0, r.Pods
	v.OK = v.OK && !slices.ContainsFunc(v.Findings, func(f finding.Finding) bool { return f.ID == finding.Script && f.Severity == finding.Error })
	return Result{Verdict: v, Outcome: r.Outcome, Reason: r.Error, Running: r.Runs.Version, Evicted: append([]string{}, r.Evicted...), Restored: r.Restored, Allocatable: r.Allocatable}, nil
}

// deferredToBoot returns the result of a switch that a shutdown interrupted. Its files are already written or reverted.
func deferredToBoot(v plan.Verdict, r *state.Record) Result {
	const why = "the system is shutting down, and the next boot finishes the switch"
	sofar := *r
	sofar.Outcome, sofar.Runs, v.NoRestart = state.Selected, state.Verified{}, why
	if r.Phase.IsUndo() {
		sofar.Outcome, sofar.Error = state.RolledBack, r.Error+"; "+why
	}
	result, _ := resultOf(v, &sofar) // only a switch that could not begin gives an error
	return result
}

// markBegun writes a marker file, so that a restarted worker or its caller knows that the switch began
// even if the state file is lost.
func (e *Engine) markBegun(r *state.Record) {
	files := filesOf(e.Observer.Roots, r.ID)
	if entry, err := json.Marshal(r.Entry); err == nil && vfs.Exists(files.request) {
		_ = vfs.WriteFile(files.begun, entry, 0o600) // needed only if the state file is lost
	}
}

// unlessBegun returns err, which implies that nothing was changed, if the switch has not begun.
// Otherwise it returns a failed result.
func (e *Engine) unlessBegun(j Job, err error) (Result, error) {
	r := &state.Record{Findings: []finding.Finding{}}
	entry, readErr := vfs.ReadFile(filesOf(e.Observer.Roots, j.ID).begun)
	if readErr != nil || json.Unmarshal(entry, &r.Entry) != nil {
		return Result{}, err
	}
	r.Outcome, r.Error = state.Failed, "it was interrupted, and its progress is not known: "+err.Error()
	return resultFromRecord(r)
}

// ended returns the record of a switch that has ended, or nil.
func (e *Engine) ended(st *state.State, id string) *state.Record {
	if st.Last != nil && st.Last.ID == id {
		return st.Last
	}
	history, _ := e.Store.History()
	i := slices.IndexFunc(history, func(entry state.Entry) bool { return entry.ID == id })
	if i < 0 {
		return nil
	}
	return &state.Record{Entry: history[i], Findings: []finding.Finding{}}
}

// resultFromRecord builds the result of a switch that another process planned, from its record.
func resultFromRecord(r *state.Record) (Result, error) {
	return resultOf(plan.Verdict{Target: r.To, From: r.From, Pin: r.Pin, FromPin: r.FromPin, Restart: r.Restart}, r)
}

// Error says why a command could not run. Nothing has changed.
type Error = finding.CommandError

// AsError converts any error to an Error with the matching ID.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	_, locked := errors.AsType[*state.LockedError](err)
	switch {
	case locked:
		return &Error{ID: "locked", Message: err.Error()}
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return &Error{ID: "permission", Message: err.Error() + "; run this as root"}
	case errors.Is(err, fs.ErrPermission):
		return &Error{ID: "permission", Message: err.Error()}
	case errors.Is(err, context.Canceled):
		return &Error{ID: "interrupted", Message: "interrupted; nothing was changed"}
	}
	return &Error{ID: "io", Message: err.Error()}
}
