// Package report tells people how a node stands and what became of a switch: in list and status, the
// journal, Events and annotations, the notice at login, and metrics. A failure to tell fails no switch.
package report

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/kubelog"
	"kubelet-switch/switcher/internal/kubever"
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
func (Silent) Annotate()                    {}
func (Silent) ReviseNotice(context.Context) {}

// Log sends a line to the journal.
func (rep Reporter) Log(warning bool, message string) { rep.Journal(warning, Printable(message), nil) }

// eventReasons are the Events' reasons, which people filter by.
var eventReasons = map[state.Outcome]string{
	state.Switched: "KubeletSwitched", state.Selected: "KubeletSelected", state.Refused: "KubeletSwitchRefused",
	state.RolledBack: "KubeletSwitchUndone", state.Failed: "KubeletSwitchFailed",
}

func describe(r *state.Record) (message string, bad bool) {
	message = fmt.Sprintf("kubelet %s to %s (%s by %s): %s", cmp.Or(r.From.String(), "none"), cmp.Or(r.To.String(), "none"), r.Trigger, r.User, r.Outcome)
	if r.Error != "" {
		message += ": " + r.Error
	}
	return Printable(message), r.Outcome != state.Switched && r.Outcome != state.Selected
}

// Announce tells the journal and the cluster of a switch that has ended, or was refused.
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
	rep.publish(r)
}

// Annotate has the Node say what is selected and installed.
func (rep Reporter) Annotate() { rep.publish(nil) }

// publish annotates the Node, and with a record adds an Event. A failure goes to the journal, and no further.
func (rep Reporter) publish(r *state.Record) {
	n, err := rep.Observer.Node(&state.State{})
	if err != nil {
		return
	}
	kubeconfig := rep.Observer.Credential(n.Launch, n.Joined)
	if kubeconfig == "" {
		return
	}
	client, err := rep.Observer.Client(n.Launch, kubeconfig)
	if err != nil || client.Away() {
		return
	}
	log := func(err error) {
		if err != nil {
			rep.Log(true, "the cluster was not told: "+err.Error())
		}
	}
	annotations := map[string]string{"selected": n.Selected.String(), "installed": strings.ReplaceAll(kubever.Join(n.Kubelets.Minors()), " ", "")}
	var wg sync.WaitGroup
	if r != nil {
		annotations["last-outcome"], annotations["last-target"], annotations["last-time"] = string(r.Outcome), r.To.String(), r.Time.Format(time.RFC3339)
		message, bad := describe(r)
		wg.Go(func() {
			log(client.SendEvent(context.Background(), apiserver.Event{ID: r.ID, Reason: eventReasons[r.Outcome], Message: kubelog.Short(message), Warning: bad}))
		})
	}
	log(client.Annotate(context.Background(), annotations))
	wg.Wait()
}
