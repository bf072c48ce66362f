// Package criproxy stands between a rehearsed kubelet and the container runtime. It passes a fixed list of
// calls that only read. Every other call, known or not, is recorded and answered on the spot.
package criproxy

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"
)

// maxRequest is far above any real one.
const maxRequest = 4 << 20

// reading calls are passed. The statistics are not among them: they cost the runtime much, and from inside
// a sandbox they could make a kubelet evict. Nor are the events, each of which goes to only one listener.
var reading = []string{
	"RuntimeService/Version", "RuntimeService/Status", "RuntimeService/RuntimeConfig",
	"RuntimeService/ListPodSandbox", "RuntimeService/PodSandboxStatus",
	"RuntimeService/ListContainers", "RuntimeService/ContainerStatus",
	"ImageService/ListImages", "ImageService/ImageStatus", "ImageService/ImageFsInfo",
}

// pretended calls get an empty answer, which means success, so that the kubelet goes on to its next wish.
// To an exec probe it means exit code 0.
var pretended = []string{
	"RuntimeService/StopContainer", "RuntimeService/StopPodSandbox", "RuntimeService/ExecSync", "RuntimeService/UpdateRuntimeConfig",
}

// Tried is what a kubelet asked for, and did not get.
type Tried struct {
	// Stop has the ids of containers and of pods' sandboxes.
	Stop map[string]bool
	// Run has the UIDs of pods.
	Run map[string]bool
}

// Proxy records for one kubelet.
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
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	runtime := &http.Transport{
		Protocols: &protocols,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}
	defer runtime.CloseIdleConnections()
	server := &http.Server{
		Protocols: &protocols, ErrorLog: silent(),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.answer(w, r, runtime) }),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener) // it ends with an error, always
}

func (p *Proxy) answer(w http.ResponseWriter, r *http.Request, runtime http.RoundTripper) {
	parts := p.method.FindStringSubmatch(r.URL.Path)
	if parts == nil {
		fail(w, unimplemented, "not in a rehearsal")
		return
	}
	api, method := parts[1], parts[2]
	request, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	switch {
	case err != nil:
		fail(w, unavailable, err.Error())
	case slices.Contains(reading, method):
		pass(r.Context(), w, runtime, api, method, request)
	case slices.Contains(pretended, method):
		p.record(method, request)
		succeed(w, nil)
	default:
		p.record(method, request)
		// This has a newer kubelet fall back to the calls that we know.
		fail(w, unimplemented, "not in a rehearsal")
	}
}

// The field numbers are those of api.proto in k8s.io/cri-api.
func (p *Proxy) record(method string, request []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch method {
	case "RuntimeService/StopContainer", "RuntimeService/StopPodSandbox":
		p.tried.Stop[text(request, 1)] = true
	case "RuntimeService/RunPodSandbox":
		p.tried.Run[text(request, 1, 1, 2)] = true // config.metadata.uid
	}
}

// pass makes a call of its own, so that no header and no spelling of the path reaches the runtime.
func pass(ctx context.Context, w http.ResponseWriter, runtime http.RoundTripper, api, method string, request []byte) {
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime."+api+"."+method, bytes.NewReader(request))
	if err != nil {
		fail(w, unavailable, err.Error())
		return
	}
	call.Header.Set("Content-Type", contentType)
	call.Header.Set("TE", "trailers")
	response, err := runtime.RoundTrip(call)
	if err != nil {
		fail(w, unavailable, err.Error())
		return
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		fail(w, unavailable, err.Error())
		return
	}
	status := response.Header.Get(statusHeader) + response.Trailer.Get(statusHeader)
	if status == ok && method == "RuntimeService/RuntimeConfig" {
		// The sandbox has no systemd, so whatever the runtime's driver is: linux.cgroup_driver = CGROUPFS.
		succeed(w, []byte{1<<3 | 2, 2, 1 << 3, 1})
		return
	}
	reply(w, body, status, response.Header.Get(messageHeader)+response.Trailer.Get(messageHeader))
}
