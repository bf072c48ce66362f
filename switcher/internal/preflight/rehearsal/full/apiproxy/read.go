package apiproxy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"kubelet-switch/switcher/internal/sys/apiserver"
)

// withheld maps the resources that are hidden from the kubelet to their list kinds. It needs them only to create a
// container. So no Secret enters the sandbox, and the cluster's Services are not listed.
var withheld = map[string]string{"secrets": "SecretList", "configmaps": "ConfigMapList", "services": "ServiceList"}

func (p *Proxy) read(w http.ResponseWriter, r *http.Request, t target) {
	query := r.URL.Query()
	p.noteNodeName(t, query)
	ownNode := t.resource == "nodes" && query.Get("fieldSelector") == "metadata.name="+p.nodeName && p.node != nil
	switch {
	case t.subresource != "" || t.resource == "watch" || t.resource == "proxy":
		// A GET of pods/exec or nodes/proxy can do anything.
		refuse(w, http.StatusForbidden, "not in a rehearsal")
	case query.Has("sendInitialEvents"):
		refuse(w, http.StatusBadRequest, "list first, in a rehearsal")
	case query.Has("watch") && ownNode:
		p.watchNode(w, r)
	case query.Has("watch"): // it reports no change, ever
		beginWatch(w)
		<-r.Context().Done()
	case ownNode:
		answer(w, http.StatusOK, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"NodeList","metadata":{"resourceVersion":"1"},"items":[%s]}`, p.node))
	case t.path == "/healthz" || t.path == "/readyz":
		_, _ = w.Write([]byte("ok"))
	case withheld[t.resource] != "" && t.name == "":
		answer(w, http.StatusOK, []byte(`{"apiVersion":"v1","kind":"`+withheld[t.resource]+`","metadata":{"resourceVersion":"1"},"items":[]}`))
	case withheld[t.resource] != "":
		refuse(w, http.StatusNotFound, "not in a rehearsal")
	case t.resource == "pods" && t.name == "":
		p.mu.Lock()
		p.seen.PodsAsked = true
		p.mu.Unlock()
		p.awaitAllocatable(r.Context())
		p.answerPods(w, t)
	case t.resource == "pods":
		p.answerPods(w, t)
	case t.resource == "nodes" && t.name == p.nodeName && p.node != nil:
		answer(w, http.StatusOK, p.currentNode())
	default:
		p.pass(w, r, t, query)
	}
}

func (p *Proxy) noteNodeName(t target, query url.Values) {
	name, selected := strings.CutPrefix(query.Get("fieldSelector"), "metadata.name=")
	if t.resource == "nodes" && selected {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.seen.NodeName = name
	}
}

func beginWatch(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusOK)
	_ = http.NewResponseController(w).Flush() // the kubelet may have gone
}

// pass forwards a request to the cluster, once for each resource. It forwards no header, and only the query's selectors.
func (p *Proxy) pass(w http.ResponseWriter, r *http.Request, t target, query url.Values) {
	// resourceVersion=0 makes the server answer from its cache.
	kept := url.Values{"resourceVersion": {"0"}}
	for _, name := range []string{"fieldSelector", "labelSelector"} {
		if query.Has(name) {
			kept.Set(name, query.Get(name))
		}
	}
	resource := t.path + "?" + kept.Encode()
	p.mu.Lock()
	body, known := p.fetched[resource]
	p.mu.Unlock()
	if !known {
		var err error
		body, err = p.cluster.Fetch(r.Context(), resource)
		if err != nil {
			refuse(w, statusOf(err), err.Error())
			return
		}
		p.mu.Lock()
		p.fetched[resource] = body
		p.mu.Unlock()
	}
	answer(w, http.StatusOK, body)
}

func statusOf(err error) int {
	if status := apiserver.Status(err); status != 0 {
		return status
	}
	return http.StatusServiceUnavailable
}

func answer(w http.ResponseWriter, code int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(body) // the kubelet may have gone
}

// refuse answers with a Status, as the API server does.
func refuse(w http.ResponseWriter, code int, message string) {
	reasons := map[int]string{http.StatusNotFound: "NotFound", http.StatusConflict: "AlreadyExists", http.StatusForbidden: "Forbidden"}
	body, _ := json.Marshal(struct { // strings and a number can't fail
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Status     string `json:"status"`
		Reason     string `json:"reason,omitempty"`
		Message    string `json:"message"`
		Code       int    `json:"code"`
	}{"v1", "Status", "Failure", reasons[code], message, code})
	answer(w, code, body)
}
