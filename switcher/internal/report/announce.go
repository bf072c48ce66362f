// Package report tells people how a node stands and what became of a switch: in list and status, the
// journal, Events and annotations, the notice at login, and metrics. A failure to tell fails no switch.
package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/kubelog"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/state"
)

// Reporter speaks for the running system.
type Reporter struct {
	Observer *observe.Observer
	Journal  func(warning bool, message string, fields map[string]string)
}

// Silent speaks for a tree, of which nobody needs to hear.
type Silent struct{}

func (Silent) Announce(*state.Record)       {}
func (Silent) Publish() bool                { return true }
func (Silent) ReviseNotice(context.Context) {}

// Log sends a line to the journal.
func (rep Reporter) Log(warning bool, message string) { rep.Journal(warning, Printable(message), nil) }

// eventReasons are the Events' reasons, which people filter by.
var eventReasons = map[state.Outcome]string{
	state.Switched: "KubeletSwitched", state.Selected: "KubeletSelected", state.Refused: "KubeletSwitchRefused",
	state.RolledBack: "KubeletSwitchUndone", state.Failed: "KubeletSwitchFailed",
}

func describe(r *state.Record) (message string, bad bool) {
	message = fmt.Sprintf("kubelet %s to %s (%s by %s): %s", cmp.Or(r.Origin().String(), "none"), cmp.Or(r.Target().String(), "none"), r.Trigger, r.User, r.Outcome)
	if r.Error != "" {
		message += ": " + kubelog.Short(r.Error)
	}
	if r.Cause != "" {
		message += "; nobody asked for it, but " + r.Cause
	}
	failed := r.Outcome != state.Switched && r.Outcome != state.Selected
	return Printable(strings.Join(append([]string{message}, r.Effects()...), "; ")), failed || r.Cause != "" || r.Pods != nil && len(r.Pods.Rejected) > 0
}

// Announce tells the journal of a switch that has ended, or was refused, and leaves an Event for Publish.
func (rep Reporter) Announce(r *state.Record) {
	ignored := make([]string, len(r.Ignored))
	for i, id := range r.Ignored {
		ignored[i] = string(id)
	}
	message, bad := describe(r)
	rep.Journal(bad, message, map[string]string{
		"ID": r.ID, "USER": r.User, "TRIGGER": r.Trigger, "FROM": r.From.String(), "TO": r.To.String(),
		"OUTCOME": string(r.Outcome), "IGNORED": strings.Join(ignored, ","), "ERROR": r.Error,
	})
	// Before the error is cut short, which could leave half a value.
	public := *r
	public.Error = launch.HideValues(r.Error, rep.envFiles(r)...)
	message, _ = describe(&public)
	rep.queue(apiserver.Event{ID: r.ID, Reason: eventReasons[r.Outcome], Message: message, Warning: bad})
}

// envFiles returns the environment files as they are, and as they were before a switch took them back.
func (rep Reporter) envFiles(r *state.Record) (contents [][]byte) {
	for _, file := range rep.Observer.Launch().EnvFiles {
		data, _ := rep.Observer.Disk().Read(file) // what can't be read was not quoted either
		contents = append(contents, data)
	}
	for _, c := range slices.Concat(r.Changes, r.LastResort) {
		contents = append(contents, c.Before)
	}
	return contents
}
