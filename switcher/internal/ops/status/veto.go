package status

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
)

// vetoFile exists from a veto until an OS update passes.
const vetoFile = paths.State + "/veto.json"

type veto struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	Public string    `json:"public,omitempty"`
}

// Veto logs and records a vetoed OS update, and queues an Event for Publish.
func (rep Reporter) Veto(ctx context.Context, id, reason, public string) {
	const lead = "an OS update was vetoed, since "
	rep.Log(true, lead+reason)
	data, err := json.Marshal(veto{time.Now().UTC(), reason, public})
	if err == nil {
		err = rep.Observer.Disk().Write(vetoFile, data, 0o600)
	}
	if err != nil {
		rep.Log(true, "status will not report the veto: "+err.Error())
	}
	rep.queue(apiserver.Event{ID: id, Reason: "KubeletUpdateVetoed", Message: finding.Printable(lead + public), Warning: true})
	rep.PostNotice(ctx)
}

// HasVeto reports whether the last OS update was vetoed.
func (rep Reporter) HasVeto() bool { return rep.Observer.Disk().Has(vetoFile) }

// LiftVeto clears the last veto, after an OS update has passed.
func (rep Reporter) LiftVeto(ctx context.Context) {
	if !rep.HasVeto() {
		return
	}
	if err := rep.Observer.Disk().Remove(vetoFile); err != nil {
		rep.Log(true, "status will still report the last veto: "+err.Error())
	}
	rep.ReviseNotice(ctx)
}

// vetoed reports whether the last OS update was vetoed. The result is nil if the caller may not read the veto file.
func vetoed(roots paths.Roots) (*bool, []finding.Finding) {
	data, err := roots.Read(vetoFile)
	if errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	if !roots.Exists(vetoFile) {
		return new(false), nil
	}
	var v veto
	message := "the last OS update was vetoed"
	public := message
	if json.Unmarshal(data, &v) == nil {
		message += " at " + v.Time.Format(time.RFC3339)
		message, public = message+", since "+v.Reason, strings.TrimSuffix(message+", since "+v.Public, ", since ")
	}
	return new(true), []finding.Finding{finding.Veto.Warning(message).Publicly(public).
		WithHint("this node gets no OS updates until one brings or keeps a kubelet that passes; to let them through, set KUBELET_SWITCH_VETO=no in " + paths.Settings)}
}
