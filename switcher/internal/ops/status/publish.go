package status

import (
	"context"
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// eventQueue holds a file for each Event that has not been sent yet.
const eventQueue = paths.Run + "/events"

func (rep Reporter) queue(e apiserver.Event) {
	const longest = 1000 // an API server may refuse a longer message
	e.Message = strings.ToValidUTF8(e.Message[:min(len(e.Message), longest)], "")
	data, err := json.Marshal(e)
	if err == nil {
		err = rep.Observer.Disk().Write(path.Join(eventQueue, e.ID+".json"), data, 0o600)
	}
	if err != nil {
		rep.Log(true, "the Event or annotation can't be sent: "+err.Error())
	}
}

// HasEvents reports whether an Event has not been sent yet.
func (rep Reporter) HasEvents() bool {
	names, _ := rep.Observer.Roots.List(eventQueue)
	return len(names) > 0
}

// Publish annotates the Node with what is selected and installed, and sends the queued Events. It
// returns false if that should be retried.
func (rep Reporter) Publish() (done bool) {
	o := rep.Observer
	n, err := o.Node(&state.State{})
	if err != nil {
		return rep.final(err)
	}
	kubeconfig := o.Credential(n.Launch, n.Joined)
	if kubeconfig == "" {
		return true
	}
	client, err := o.Client(n.Launch, kubeconfig)
	if err != nil {
		return rep.final(err)
	}
	if client.WasUnreachable() || !rep.final(client.Annotate(context.Background(), rep.annotations(n))) {
		return false
	}
	names, _ := o.Roots.List(eventQueue)
	for _, name := range names {
		var event apiserver.Event
		if data, _ := o.Roots.Read(path.Join(eventQueue, name)); json.Unmarshal(data, &event) == nil {
			err := client.SendEvent(context.Background(), event)
			if apiserver.Status(err) != http.StatusConflict && !rep.final(err) { // a conflict means that the Event exists
				return false
			}
		}
		_ = o.Disk().Remove(path.Join(eventQueue, name)) // sending it again creates no duplicate
	}
	return true
}

// final logs an error, if there is one. It returns false if a retry may succeed.
func (rep Reporter) final(err error) bool {
	if err != nil {
		rep.Log(true, "the Event or annotation was not sent: "+err.Error())
	}
	return !apiserver.Retryable(err)
}

func (rep Reporter) annotations(n facts.Node) map[string]string {
	annotations := map[string]string{"selected": n.Selected.String(), "installed": strings.ReplaceAll(version.Join(n.Kubelets.Minors()), " ", "")}
	annotations[fleet.SetupKey] = rep.setup(n)
	annotations[fleet.UnfinishedKey] = ""
	if step, _ := (state.Store{Roots: rep.Observer.Roots}).Upgrade(); !step.Done {
		annotations[fleet.UnfinishedKey] = step.Cluster
	}
	if history, _ := (state.Store{Roots: rep.Observer.Roots}).History(); len(history) > 0 {
		last := history[len(history)-1]
		annotations["last-outcome"], annotations["last-target"], annotations["last-time"] = string(last.Outcome), last.To.String(), last.Time.Format(time.RFC3339)
	}
	return annotations
}

// ForgetCluster removes the login notice and the Events that were not sent, since they are about the previous cluster.
func (rep Reporter) ForgetCluster() {
	names, _ := rep.Observer.Roots.List(eventQueue)
	for _, name := range names {
		_ = rep.Observer.Disk().Remove(path.Join(eventQueue, name)) // a reboot removes them too
	}
	_ = rep.Observer.Disk().Remove(paths.Notice) // its timer does so too
}
