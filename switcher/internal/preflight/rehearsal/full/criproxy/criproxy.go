// Package criproxy is a proxy between a rehearsed kubelet and the container runtime. It forwards a fixed list of
// read-only calls, and records and answers every other call, known or not, itself.
package criproxy

import (
	"context"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"sync"

	"kubelet-switch/switcher/internal/sys/cri"
)

// maxRequest is far larger than any real request.
const maxRequest = 4 << 20

// reading calls are forwarded. Statistics are not: they are expensive for the runtime, and inside a sandbox they
// could make a kubelet evict pods. Events are not forwarded either, since each event goes to only one listener.
var reading = []string{
	"RuntimeService/Version", "RuntimeService/Status", "RuntimeService/RuntimeConfig",
	"RuntimeService/ListPodSandbox", "RuntimeService/PodSandboxStatus",
	"RuntimeService/ListContainers", "RuntimeService/ContainerStatus",
	"ImageService/ListImages", "ImageService/ImageStatus", "ImageService/ImageFsInfo",
}

// faked calls get an empty response, which means success, so that the kubelet continues with its next call. For
// an exec probe it means exit code 0.
var faked = []string{
	"RuntimeService/StopContainer", "RuntimeService/StopPodSandbox", "RuntimeService/ExecSync", "RuntimeService/UpdateRuntimeConfig",
}

// Tried holds the calls that a kubelet made, and that the proxy did not forward.
type Tried struct {
	// Stop has the ids of containers and of pods' sandboxes.
	Stop map[string]bool
	// Run has the UIDs of pods.
	Run map[string]bool
}

// Proxy serves one kubelet and records its calls.
type Proxy struct {
	method *regexp.Regexp
	mu     sync.Mutex
	tried  Tried
}

func New() *Proxy {
	return &Proxy{
		method: regexp.MustCompile(`^/runtime\.(v1|v1alpha2)\.(\w+/\w+)$`),
		tried:  Tried{Stop: map[string]bool{}, Run: map[string]bool{}},
	}
}

// Tried returns the record so far.
func (p *Proxy) Tried() Tried {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Tried{maps.Clone(p.tried.Stop), maps.Clone(p.tried.Run)}
}

// Serve answers on a listener for the runtime at socket, until ctx ends.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener, socket string) {
	transport := cri.Transport(socket, true)
	runtime := &http.Client{Transport: transport}
	defer runtime.CloseIdleConnections()
	server := &http.Server{
		Protocols: transport.Protocols,
		ErrorLog:  log.New(io.Discard, "", 0), // every connection breaks when the kubelet is killed
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.answer(r, runtime).Send(w) }),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener) // it always returns an error
}

func (p *Proxy) answer(r *http.Request, runtime *http.Client) cri.Reply {
	// This status makes a newer kubelet fall back to the calls that the proxy knows.
	refused := cri.Reply{Status: cri.StatusUnimplemented, Message: url.PathEscape("not in a rehearsal")}
	parts := p.method.FindStringSubmatch(r.URL.Path)
	if parts == nil {
		return refused
	}
	api, method := parts[1], parts[2]
	request, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxRequest))
	if err != nil {
		return unavailable(err)
	}
	if slices.Contains(reading, method) {
		return pass(r.Context(), runtime, api, method, request)
	}
	p.record(method, request)
	if slices.Contains(faked, method) {
		return cri.Reply{Frames: cri.Frame(nil), Status: cri.StatusOK}
	}
	return refused
}

func unavailable(err error) cri.Reply {
	return cri.Reply{Status: cri.StatusUnavailable, Message: url.PathEscape(err.Error())}
}

// The field numbers are those of api.proto in k8s.io/cri-api.
func (p *Proxy) record(method string, request []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch method {
	case "RuntimeService/StopContainer", "RuntimeService/StopPodSandbox":
		p.tried.Stop[cri.Text(request, 1)] = true
	case "RuntimeService/RunPodSandbox":
		p.tried.Run[cri.Text(request, 1, 1, 2)] = true // config.metadata.uid
	}
}

// pass builds a new request, so that neither the kubelet's headers nor its raw path reach the runtime.
func pass(ctx context.Context, runtime *http.Client, api, method string, request []byte) cri.Reply {
	reply, err := cri.Exchange(ctx, runtime, api, method, request)
	if err != nil {
		return unavailable(err)
	}
	if reply.Status == cri.StatusOK && method == "RuntimeService/RuntimeConfig" {
		// The sandbox has no systemd, so always report linux.cgroup_driver = CGROUPFS, whatever the runtime uses.
		reply.Frames = cri.Frame([]byte{1<<3 | 2, 2, 1 << 3, 1})
	}
	return reply
}
