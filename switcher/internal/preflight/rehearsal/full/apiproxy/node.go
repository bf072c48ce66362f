package apiproxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// A kubelet admits pods against the allocatable in its Node, which after a restart is still the previous kubelet's. So a pod
// that no longer fits is rejected only at the next restart. The proxy shows both at once: it holds the pods back until the
// kubelet has reported its own allocatable, and has received a Node with that.

// nodeStatus is a Node, or a patch of one.
type nodeStatus struct {
	Status struct {
		Allocatable map[string]string
		Conditions  []condition
	}
}

type condition struct{ Type, Message string }

// notReady makes a kubelet since 1.27 report as soon as it is ready, where it would otherwise wait ten seconds.
const notReady = `[{"type": "Ready", "status": "False", "reason": "Rehearsal", "message": "rehearsal"}]`

// stillStarting is in the Ready condition until the kubelet has measured its local storage.
const stillStarting = "container runtime status check may not have completed yet"

func (p *Proxy) readNode(ctx context.Context) error {
	raw, err := p.cluster.Fetch(ctx, "/api/v1/nodes/"+url.PathEscape(p.nodeName)+"?resourceVersion=0")
	if statusOf(err) == http.StatusNotFound {
		p.seen.NoNode = true
		return nil
	}
	if err != nil {
		return err
	}
	var node nodeStatus
	if err := json.Unmarshal(raw, &node); err != nil {
		return err
	}
	p.seen.Allocatable = node.Status.Allocatable
	if raw, err = withField(raw, "metadata", "resourceVersion", []byte(`"1"`)); err != nil {
		return err
	}
	p.node, err = withField(raw, "status", "conditions", []byte(notReady))
	return err
}

// withField replaces one field of an object's metadata, spec or status.
func withField(raw json.RawMessage, section, name string, value json.RawMessage) (json.RawMessage, error) {
	var whole object
	if err := json.Unmarshal(raw, &whole); err != nil {
		return nil, err
	}
	var part object
	if json.Unmarshal(whole[section], &part) != nil || part == nil {
		return nil, errors.New("an object from the cluster has no " + section)
	}
	part[name] = value
	var err error
	if whole[section], err = json.Marshal(part); err != nil {
		return nil, err
	}
	return json.Marshal(whole)
}

func (p *Proxy) noteNodeStatus(body []byte) {
	const patience = 3 // patches, in case a kubelet never stops saying that it is starting
	var patch nodeStatus
	if json.Unmarshal(body, &patch) != nil || len(patch.Status.Conditions) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.patches++
	starting := slices.ContainsFunc(patch.Status.Conditions, func(c condition) bool { return strings.Contains(c.Message, stillStarting) })
	if p.seen.Reported || starting && p.patches < patience {
		return
	}
	p.seen.Reported, p.seen.NewAllocatable = true, patch.Status.Allocatable
	// No device plugin reaches the sandbox, so the kubelet reports none of their resources.
	maps.DeleteFunc(p.seen.NewAllocatable, func(resource, _ string) bool { return strings.Contains(resource, "/") })
	close(p.reported)
}

// currentNode returns the Node, with the kubelet's allocatable once it has reported that. From 1.35 a kubelet keeps the
// Node that it last admitted a pod against until it sees a higher resourceVersion, and gets the Node again before it
// rejects a pod for its affinity.
func (p *Proxy) currentNode() json.RawMessage {
	seen := p.Traffic()
	if !seen.Reported {
		return p.node
	}
	allocatable := map[string]string{}
	maps.Copy(allocatable, seen.Allocatable)
	maps.Copy(allocatable, seen.NewAllocatable)
	maps.DeleteFunc(allocatable, func(_, amount string) bool { return amount == "" }) // in a patch, null removes one
	amounts, _ := json.Marshal(allocatable)
	// readNode has made such edits, so these can't fail.
	node, _ := withField(p.node, "status", "allocatable", amounts)
	node, _ = withField(node, "metadata", "resourceVersion", []byte(`"2"`))
	return node
}

// watchNode sends one event: the Node with the allocatable that the kubelet has reported.
func (p *Proxy) watchNode(w http.ResponseWriter, r *http.Request) {
	beginWatch(w)
	select {
	case <-r.Context().Done():
		return
	case <-p.reported:
	}
	_, _ = fmt.Fprintf(w, `{"type": "MODIFIED", "object": %s}`+"\n", p.currentNode())
	_ = http.NewResponseController(w).Flush() // the kubelet may have gone
	// The kubelet reads the Node and the pods in different goroutines.
	const headStart = 300 * time.Millisecond
	time.AfterFunc(headStart, func() { p.closeUpdated.Do(func() { close(p.updated) }) })
	<-r.Context().Done()
}

// awaitAllocatable returns once the kubelet would admit pods against its own allocatable.
func (p *Proxy) awaitAllocatable(ctx context.Context) {
	if p.node == nil {
		return
	}
	select {
	case <-ctx.Done():
	case <-p.reported:
	}
	if len(p.Traffic().NewAllocatable) > 0 {
		select {
		case <-ctx.Done():
		case <-p.updated:
		}
	}
}
