// Package status reports the state of a node and the outcome of a switch: in list and status, the journal, Events and
// annotations, the login notice, and metrics. A failure to report never fails a switch.
package status

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// Reporter reports on the running system.
type Reporter struct {
	Observer *facts.Observer
	Journal  func(warning bool, message string, fields map[string]string)
}

// Discard is a reporter that does nothing, for a file tree that is not the running system.
type Discard struct{}

func (Discard) Log(bool, string)             {}
func (Discard) Announce(*state.Record)       {}
func (Discard) Publish() bool                { return true }
func (Discard) ReviseNotice(context.Context) {}

// Log sends a line to the journal.
func (rep Reporter) Log(warning bool, message string) {
	rep.Journal(warning, finding.Printable(rep.Observer.Hide(message)), nil)
}

// eventReasons are the Events' reasons, which people filter by.
var eventReasons = map[state.Outcome]string{
	state.Switched: "KubeletSwitched", state.Selected: "KubeletSelected", state.Refused: "KubeletSwitchRefused",
	state.RolledBack: "KubeletSwitchUndone", state.Failed: "KubeletSwitchFailed", state.Upgraded: "KubeadmUpgraded",
}

func describe(e state.Entry) (message string, bad bool) {
	message = fmt.Sprintf("kubelet %s to %s (%s by %s): %s", cmp.Or(e.Origin().String(), "none"), cmp.Or(e.Target().String(), "none"), e.Trigger, e.User, e.Outcome)
	if e.Trigger == state.KubeadmTrigger {
		message = fmt.Sprintf("kubeadm's step to %s (by %s): %s", e.Target(), e.User, e.Outcome)
	}
	if e.Error != "" {
		message += ": " + log.Short(e.Error)
	}
	if e.Cause != "" {
		message += "; this switch was automatic, because " + e.Cause
	}
	failed := e.Outcome != state.Switched && e.Outcome != state.Selected && e.Outcome != state.Upgraded
	return finding.Printable(strings.Join(append([]string{message}, e.Effects()...), "; ")), failed || e.Cause != "" || e.Pods != nil && len(e.Pods.Rejected)+len(e.Pods.Harmed) > 0
}

// public returns the part of a record that is safe to publish. It copies each field by name, so that a
// new field is private by default.
func public(r *state.Record) state.Entry {
	e := state.Entry{
		User: r.User, Trigger: r.Trigger, From: r.From, FromPin: r.FromPin, To: r.To, Pin: r.Pin, Outcome: r.Outcome,
		Error: r.PublicError, Cause: r.PublicCause, Evicted: r.Evicted, Pods: r.Pods.Rewritten(state.Harmed.Public), Allocatable: r.Allocatable,
	}
	if len(r.Fixes) > 0 {
		e.Fixes = append(e.Fixes, "--fix edited the kubelet's settings")
	}
	if len(r.Restored) > 0 {
		e.Fixes = append(e.Fixes, "the last good configuration was restored")
	}
	if r.Error != "" {
		e.Fixes = append(e.Fixes, "for details, run on the node: kubelet-switch history")
	}
	return e
}

// Announce logs a switch that has ended or was refused, and queues an Event for Publish.
func (rep Reporter) Announce(r *state.Record) {
	ignored := make([]string, len(r.Ignored))
	for i, id := range r.Ignored {
		ignored[i] = string(id)
	}
	message, bad := describe(r.Entry)
	rep.Journal(bad, message, map[string]string{
		"ID": r.ID, "USER": r.User, "TRIGGER": r.Trigger, "FROM": r.From.String(), "TO": r.To.String(),
		"OUTCOME": string(r.Outcome), "IGNORED": strings.Join(ignored, ","), "ERROR": r.Error,
	})
	message, _ = describe(public(r))
	rep.queue(apiserver.Event{ID: r.ID, Reason: eventReasons[r.Outcome], Message: message, Warning: bad})
}
