package criproxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// changing lists all methods of api.proto in k8s.io/cri-api that the proxy must not forward, plus an unknown one.
const changing = `RunPodSandbox StopPodSandbox RemovePodSandbox StreamPodSandboxes CreateContainer StartContainer StopContainer
	RemoveContainer StreamContainers UpdateContainerResources ReopenContainerLog ExecSync Exec Attach PortForward ContainerStats
	ListContainerStats StreamContainerStats PodSandboxStats ListPodSandboxStats StreamPodSandboxStats UpdateRuntimeConfig
	CheckpointContainer CheckpointPod RestorePod GetContainerEvents ListMetricDescriptors ListPodSandboxMetrics
	StreamPodSandboxMetrics UpdatePodSandboxResources StreamImages PullImage RemoveImage NotInventedYet`

// rig is a proxy in front of a stand-in runtime, which echoes each request.
type rig struct {
	*Proxy
	t       *testing.T
	client  *http.Client
	mu      sync.Mutex
	reached []string
}

func newRig(t *testing.T) *rig {
	dir := t.TempDir()
	listen := func(name string) net.Listener {
		listener, err := net.Listen("unix", filepath.Join(dir, name))
		testtree.Must(t, err)
		return listener
	}
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	r := &rig{Proxy: New(), t: t}
	runtime := &http.Server{Protocols: &protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reached = append(r.reached, call.URL.Path)
		request, _ := io.ReadAll(call.Body)
		if strings.Contains(call.URL.Path, "v1alpha2") {
			cri.Reply{Status: cri.StatusUnimplemented, Message: "too old"}.Send(w)
			return
		}
		cri.Reply{Frames: request, Status: cri.StatusOK}.Send(w)
	})}
	behind := listen("r")
	go func() { _ = runtime.Serve(behind) }()
	t.Cleanup(func() { _ = runtime.Close() })
	go r.Serve(t.Context(), listen("p"), filepath.Join(dir, "r"))
	r.client = &http.Client{Transport: &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", filepath.Join(dir, "p"))
	}}}
	return r
}

func (r *rig) call(path string, message []byte) (answer []byte, status string) {
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	response, err := r.client.Post("http://localhost"+path, "application/grpc", bytes.NewReader(frame))
	testtree.Must(r.t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	testtree.Must(r.t, err)
	return body[min(len(cri.Frame(nil)), len(body)):], response.Trailer.Get("Grpc-Status")
}

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func TestNothingThatChangesReachesTheRuntime(t *testing.T) {
	r := newRig(t)
	paths := []string{
		"/containerd.services.tasks.v1.Tasks/Kill", "/runtime.v2.RuntimeService/Version", "/info",
		"/runtime.v1.RuntimeService/Version/../StopContainer", "/runtime.v1.RuntimeService/StopContainer?/Version",
	}
	for method := range strings.FieldsSeq(changing) {
		for _, service := range []string{"v1.RuntimeService", "v1.ImageService", "v1alpha2.RuntimeService", "v1alpha2.ImageService"} {
			paths = append(paths, "/runtime."+service+"/"+method)
		}
	}
	for _, path := range paths {
		if _, status := r.call(path, field(1, []byte("id"))); status != cri.StatusOK && status != cri.StatusUnimplemented {
			t.Errorf("%s is not answered: %q", path, status)
		}
	}
	if len(r.reached) > 0 {
		t.Fatal("the runtime got ", r.reached)
	}
}

func TestReadsPass(t *testing.T) {
	r := newRig(t)
	if answer, status := r.call("/runtime.v1.RuntimeService/ListContainers", []byte("filter")); string(answer) != "filter" || status != cri.StatusOK {
		t.Errorf("%q, %q", answer, status)
	}
	for _, method := range []string{"Version", "RuntimeConfig"} {
		if _, status := r.call("/runtime.v1alpha2.RuntimeService/"+method, nil); status != cri.StatusUnimplemented {
			t.Errorf("the runtime's refusal of %s became %q", method, status)
		}
	}
	cgroupfs := field(1, []byte{1 << 3, 1})
	if answer, _ := r.call("/runtime.v1.RuntimeService/RuntimeConfig", field(1, nil)); !slices.Equal(answer, cgroupfs) {
		t.Errorf("the driver is %v", answer)
	}
}

func TestRefusedCallsAreRecorded(t *testing.T) {
	r := newRig(t)
	r.call("/runtime.v1.RuntimeService/StopContainer", field(1, []byte("container")))
	r.call("/runtime.v1alpha2.RuntimeService/StopPodSandbox", field(1, []byte("sandbox")))
	r.call("/runtime.v1.RuntimeService/RunPodSandbox", field(1, field(1, append(field(1, []byte("name")), field(2, []byte("uid"))...))))
	r.call("/runtime.v1.RuntimeService/RunPodSandbox", []byte{0x0a, 0xff})
	if tried := r.Tried(); !tried.Stop["container"] || !tried.Stop["sandbox"] || len(tried.Stop) != 2 || !tried.Run["uid"] {
		t.Errorf("%+v", tried)
	}
}
