// Package apiproxy is a proxy between a rehearsed kubelet and the API server. It sends only GET requests, and records
// and answers every write itself. The kubelet sees the cluster as it was at one moment, plus one extra pod.
package apiproxy

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
)

const maxRequest = 4 << 20

// Cluster is all that the proxy can do to the API server.
type Cluster interface {
	Fetch(ctx context.Context, resource string) (json.RawMessage, error)
}

// Traffic is what the cluster holds, and what the kubelet tried to write to it.
type Traffic struct {
	// Unreadable says why the Node or its pods are not known.
	Unreadable string
	// Unauthorized means that the server does not accept the credential.
	Unauthorized bool
	// NoNode means that the cluster does not have the Node.
	NoNode bool
	Pods   []Pod
	// Allocatable is the Node's current allocatable.
	Allocatable map[string]string

	// NodeName is the Node name that the kubelet used for itself.
	NodeName string
	// PodsAsked means that the kubelet has asked for the list of its pods.
	PodsAsked bool
	// Reported means that the kubelet has sent the Node's status. NewAllocatable holds the values that it changed.
	Reported       bool
	NewAllocatable map[string]string
	// Failed are the pods that the kubelet marked as Failed, by namespace/name.
	Failed map[string]Failure
}

// Failure is the kubelet's reason for failing a pod.
type Failure struct{ Reason, Message string }

// Proxy serves one kubelet.
type Proxy struct {
	cluster  Cluster
	nodeName string
	// These two are set once, by New.
	node json.RawMessage
	pods podList

	mu      sync.Mutex
	seen    Traffic
	fetched map[string]json.RawMessage
	patches int

	// reported is closed once the kubelet has sent its allocatable, and updated once it has been sent a Node with that.
	reported, updated chan struct{}
	closeUpdated      sync.Once
}

// New reads the Node and its pods. If that fails, the kubelet gets an error, as it would from the real server.
func New(ctx context.Context, cluster Cluster, nodeName string, hiddenPods ...string) *Proxy {
	p := &Proxy{cluster: cluster, nodeName: nodeName, fetched: map[string]json.RawMessage{}, reported: make(chan struct{}), updated: make(chan struct{})}
	p.seen.Failed, p.seen.NewAllocatable = map[string]Failure{}, map[string]string{}
	var nodeErr, podsErr error
	var wg sync.WaitGroup
	wg.Go(func() { nodeErr = p.readNode(ctx) })
	wg.Go(func() { podsErr = p.readPods(ctx, hiddenPods) })
	wg.Wait()
	for _, err := range []error{nodeErr, podsErr} {
		if err != nil {
			p.seen.Unreadable, p.seen.Unauthorized = err.Error(), statusOf(err) == http.StatusUnauthorized
		}
	}
	return p
}

// Shown returns what decides a kubelet's treatment of the pods, without what changes at each heartbeat.
func (p *Proxy) Shown() []byte {
	var node struct {
		Metadata struct{ Labels json.RawMessage }
		Spec     struct{ Taints, PodCIDRs json.RawMessage }
		Status   struct{ Allocatable, Capacity json.RawMessage }
	}
	_ = json.Unmarshal(p.node, &node) // there may be none
	shown := fmt.Appendf(nil, "%s %t %q", node, p.seen.NoNode, p.seen.Unreadable)
	for _, name := range slices.Sorted(maps.Keys(p.pods.byName)) {
		if name != NewPod {
			shown = append(shown, p.pods.byName[name]...)
		}
	}
	return shown
}

// Traffic returns the record so far.
func (p *Proxy) Traffic() Traffic {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.seen
	seen.Failed, seen.NewAllocatable = maps.Clone(seen.Failed), maps.Clone(seen.NewAllocatable)
	return seen
}

// Serve answers on a listener until ctx ends.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener, certificate tls.Certificate) {
	server := &http.Server{
		Handler: p, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}},
		// Each connection breaks when the kubelet is killed.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.ServeTLS(listener, "", "") // it always returns an error
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, ok := parsePath(r.URL.Path)
	switch {
	case !ok:
		refuse(w, http.StatusForbidden, "not in a rehearsal")
	case r.Method == http.MethodGet:
		p.read(w, r, target)
	default:
		p.write(w, r, target)
	}
}
