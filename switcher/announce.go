package switcher

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/atomicfile"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelog"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// eventReasons are the Events' reasons, which people filter by.
var eventReasons = map[Outcome]string{
	Switched: "KubeletSwitched", Selected: "KubeletSelected", Refused: "KubeletSwitchRefused",
	RolledBack: "KubeletSwitchUndone", Failed: "KubeletSwitchFailed",
}

func describe(r *state.Record) (message string, bad bool) {
	message = fmt.Sprintf("kubelet %s to %s (%s by %s): %s", cmp.Or(r.From.String(), "none"), cmp.Or(r.To.String(), "none"), r.Trigger, r.User, r.Outcome)
	if r.Error != "" {
		message += ": " + r.Error
	}
	return Printable(message), r.Outcome != Switched && r.Outcome != Selected
}

// announce tells the journal and the cluster of a switch that has ended, or was refused.
func (m *machine) announce(r *state.Record) {
	if !m.live {
		return
	}
	ignored := make([]string, len(r.Ignored))
	for i, id := range r.Ignored {
		ignored[i] = string(id)
	}
	message, bad := describe(r)
	service.Log(bad, message, map[string]string{
		"ID": r.ID, "USER": r.User, "TRIGGER": r.Trigger, "FROM": r.From.String(), "TO": r.To.String(),
		"OUTCOME": string(r.Outcome), "IGNORED": strings.Join(ignored, ","), "ERROR": r.Error,
	})
	m.publish(r)
}

// publish annotates the Node, and with a record adds an Event. A failure goes to the journal, and no further.
func (m *machine) publish(r *state.Record) {
	if !m.live || m.apiAway {
		return
	}
	n, err := m.observe(&state.State{})
	if err != nil || m.kubeconfig(n) == "" {
		return
	}
	client, err := m.client(n.Launch, m.kubeconfig(n))
	if err != nil {
		return
	}
	report := func(err error) {
		if err != nil {
			service.Log(true, "the cluster was not told: "+Printable(err.Error()), nil)
		}
	}
	annotations := map[string]string{"selected": n.Selected.String(), "installed": strings.ReplaceAll(kubever.Join(n.Kubelets.Minors()), " ", "")}
	var wg sync.WaitGroup
	if r != nil {
		annotations["last-outcome"], annotations["last-target"], annotations["last-time"] = string(r.Outcome), r.To.String(), r.Time.Format(time.RFC3339)
		message, bad := describe(r)
		wg.Go(func() {
			report(client.SendEvent(context.Background(), apiserver.Event{ID: r.ID, Reason: eventReasons[r.Outcome], Message: kubelog.Short(message), Warning: bad}))
		})
	}
	report(client.Annotate(context.Background(), annotations))
	wg.Wait()
}

// refreshNotice has the message at login say what status says, and returns that.
func (m *machine) refreshNotice(ctx context.Context) []Finding {
	r, err := m.with(func(o *Options) { o.APIVersions = nil }).status(ctx)
	if err != nil {
		return nil
	}
	return m.writeNotice(r)
}

func (m *machine) writeNotice(r Report) (said []Finding) {
	var text strings.Builder
	for _, f := range r.Findings {
		if f.ID != finding.APIUnreachable && f.ID != finding.Config {
			said = append(said, f)
			fmt.Fprintf(&text, "kubelet-switch: %s\n", Printable(f.Summary()))
			if f.Hint != "" {
				fmt.Fprintf(&text, "  %s\n", Printable(f.Hint))
			}
		}
	}
	// Without root these fail, and the timer does it later.
	if said == nil {
		_ = atomicfile.Remove(paths.Notice)
	} else if old, _ := m.roots.Read(paths.Notice); string(old) != text.String() {
		_ = atomicfile.Write(paths.Notice, []byte(text.String()), 0o644)
	}
	return said
}

// WriteMetrics replaces a file for node_exporter, which never sees half of it.
func WriteMetrics(file string, text []byte) error { return atomicfile.Write(file, text, 0o644) }
