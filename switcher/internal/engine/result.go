package engine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/state"
)

// Result is how a switch went.
type Result struct {
	plan.Verdict
	Outcome state.Outcome `json:"outcome"`
	// Reason says why it was refused or undone.
	Reason string `json:"reason"`
	// Running is the full version of the kubelet that was verified in the end, if one was.
	Running string `json:"running"`
}

func resultOf(v plan.Verdict, r *state.Record) (Result, error) {
	if r.Aborted {
		e := &Error{"io", r.Error + "; nothing was changed"}
		if r.Denied {
			e.ID = "permission"
		}
		return Result{}, e
	}
	v.Findings, v.OK = r.Told(), r.Outcome == state.Switched || r.Outcome == state.Selected
	v.Changed = v.OK || r.Outcome == state.Failed
	return Result{Verdict: v, Outcome: r.Outcome, Reason: r.Error, Running: r.Runs.Version}, nil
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

// recalled is the result of a switch that another process has planned.
func recalled(r *state.Record) (Result, error) {
	return resultOf(plan.Verdict{Target: r.To, From: r.From, Restart: r.Restart}, r)
}

// Error is why a verb could not run. Nothing has changed.
type Error struct {
	// ID is usage, locked, permission, interrupted or io.
	ID      string `json:"id"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// AsError gives any error its id.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	_, locked := errors.AsType[*state.LockedError](err)
	switch {
	case locked:
		return &Error{"locked", err.Error()}
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return &Error{"permission", err.Error() + "; run this as root"}
	case errors.Is(err, fs.ErrPermission):
		return &Error{"permission", err.Error()}
	case errors.Is(err, context.Canceled):
		return &Error{"interrupted", "interrupted; nothing was changed"}
	}
	return &Error{"io", err.Error()}
}
