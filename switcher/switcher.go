// Package switcher holds the verbs of kubelet-switch, and their results. A switch never loses a node:
// it is refused beforehand with the cause, or it works, or it is undone. Nothing here prints or exits.
//
// A program that uses this package must call Reenter first in main, and Work when it is started as
// `hook worker ID`.
package switcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/sandbox"
	"kubelet-switch/switcher/internal/state"
)

type (
	// Minor is a release line, such as 1.33. The zero value means none.
	Minor = kubever.Minor
	// Server is an API server.
	Server = kubever.Server
	// Finding is one fact that an operator should know, and what to do about it.
	Finding = finding.Finding
	// Entry is a switch as the history tells it.
	Entry = state.Entry
	// Outcome is how a switch ended.
	Outcome = state.Outcome
)

// The outcomes.
const (
	Switched   = state.Switched
	Unchanged  = state.Unchanged
	Selected   = state.Selected
	Refused    = state.Refused
	RolledBack = state.RolledBack
	Failed     = state.Failed
)

// Options are what a caller chooses. The zero value works on the running system.
type Options struct {
	// Root is a tree to work on in place of the running system. Nothing is restarted then.
	Root       string
	Kubeconfig string
	// APIVersions stand for the API servers, which are then not asked.
	APIVersions []string
	// Ignore lists the finding ids whose errors become warnings; Force takes all that may be.
	Ignore    []string
	Force     bool
	NoRestart bool
	Drain     bool
	Fix       bool
	// Unattended refuses what a person would only be warned of.
	Unattended bool
	// Timeout bounds the drain, and the wait for health. Zero means two minutes.
	Timeout time.Duration
	// Progress hears of each step.
	Progress func(step string) `json:"-"`
}

func (o Options) servers() ([]Server, error) {
	var servers []Server
	for _, text := range o.APIVersions {
		v, err := kubever.Parse(text)
		if err != nil {
			return nil, usage("--api-version: %v", err)
		}
		servers = append(servers, Server{Version: "v" + strings.TrimPrefix(text, "v"), Minor: v.Minor})
	}
	return servers, nil
}

func (o Options) waived() []finding.ID {
	if o.Force {
		return finding.IDs
	}
	var ids []finding.ID
	for _, id := range o.Ignore {
		ids = append(ids, finding.ID(id))
	}
	return ids
}

func (o Options) validate() error {
	for _, id := range o.Ignore {
		if !slices.Contains(finding.IDs, finding.ID(id)) {
			return usage("--ignore: there is no finding %q", id)
		}
	}
	if o.Drain && (o.NoRestart || o.Root != "") {
		return usage("--drain is for a restart, so it goes with neither --no-restart nor --root")
	}
	_, err := o.servers()
	return err
}

// Error is why a verb could not run. Nothing has changed.
type Error struct {
	// ID is usage, locked, permission, interrupted or io.
	ID      string `json:"id"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

func usage(format string, args ...any) error { return &Error{"usage", fmt.Sprintf(format, args...)} }

// AsError gives any error of this package its id.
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

// Reenter becomes the rehearsed kubelet if this process was started for that, and returns nil if it was
// not. An error must be printed as it is, and end the process.
func Reenter() error {
	if len(os.Args) > 0 && os.Args[0] == sandbox.Name {
		return sandbox.Enter()
	}
	return nil
}

// History returns the switches and refusals, the oldest first.
func History(o Options) ([]Entry, error) {
	roots, err := o.roots()
	if err != nil {
		return nil, err
	}
	return state.Store{Roots: roots}.History()
}
