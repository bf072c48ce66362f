package apiproxy

import (
	"encoding/json"
	"io"
	"net/http"
)

// write sends the response that lets a kubelet continue. It never contacts the cluster.
func (p *Proxy) write(w http.ResponseWriter, r *http.Request, t target) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	patch, create := r.Method == http.MethodPatch, r.Method == http.MethodPost
	switch {
	case err != nil:
		refuse(w, http.StatusBadRequest, err.Error())
	case create && t.resource == "nodes" && t.name == "":
		refuse(w, http.StatusConflict, "the Node exists")
	case patch && t.resource == "nodes" && p.node != nil:
		p.noteNodeStatus(body)
		answer(w, http.StatusOK, p.node)
	case patch && t.resource == "pods":
		p.notePodStatus(t, body)
		p.answerPods(w, t)
	case r.Method == http.MethodDelete:
		answer(w, http.StatusOK, []byte(`{"apiVersion":"v1","kind":"Status","status":"Success"}`))
	case (create || r.Method == http.MethodPut) && t.subresource == "":
		// An Event, a Lease or a mirror pod comes back as it was sent, in JSON or protobuf.
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		_, _ = w.Write(body)
	default:
		refuse(w, http.StatusForbidden, "not in a rehearsal")
	}
}

func (p *Proxy) notePodStatus(t target, body []byte) {
	var patch struct {
		Status struct{ Phase, Reason, Message string }
	}
	// A pod that failed because of its containers has no reason, and is skipped.
	if json.Unmarshal(body, &patch) != nil || patch.Status.Phase != "Failed" || patch.Status.Reason == "" {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.seen.Failed[t.object()]; !known {
		p.seen.Failed[t.object()] = Failure{patch.Status.Reason, patch.Status.Message}
	}
}
