package cri

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"kubelet-switch/switcher/internal/testing/testtree"
)

func field(n protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, n, protowire.BytesType), strings.Join(parts, "")))
}

func number(n protowire.Number, value int64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, n, protowire.VarintType), uint64(value)))
}

// answers are messages by "api method", or a plain HTTP body by its path.
type answers map[string]string

// standIn serves a runtime's socket.
func standIn(t *testing.T, a answers) string {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	testtree.Must(t, err)
	server := http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 1 {
			_, _ = io.WriteString(w, a[r.URL.Path])
			return
		}
		request, _ := io.ReadAll(r.Body)
		name := strings.Replace(strings.TrimPrefix(r.URL.Path, "/runtime."), ".RuntimeService/", " ", 1)
		answer, ok := a[name]
		switch {
		case !ok:
			w.Header().Set("Grpc-Status", "12")
		case answer == "fail" || strings.HasSuffix(name, "Status") && string(request) != "\x00\x00\x00\x00\x02"+number(1, 1):
			w.Header().Set("Grpc-Status", "2")
			w.Header().Set("Grpc-Message", "not initialized")
		default:
			w.Header().Set("Trailer", "Grpc-Status")
			_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(answer))), answer...))
			w.Header().Set("Grpc-Status", "0")
		}
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return socket
}

func TestAsk(t *testing.T) {
	containerd, crio := field(2, "containerd")+field(3, "1.6"), field(2, "cri-o")+field(3, "1.20")
	status := func(runtime string) string {
		return field(2, field(1, "golang"), field(2, "go1")) + field(2, field(1, "config"), field(2, `{"containerd":{"defaultRuntimeName":"r","runtimes":{"r":`+runtime+`}}}`))
	}
	for want, a := range map[string]answers{
		"containerd 1.6 [v1 v1alpha2] systemd false": {"v1 Version": containerd, "v1alpha2 Version": containerd, "v1 Status": status(`{"runtimeType":"io.containerd.runc.v2","options":{"SystemdCgroup":true}}`)},
		"containerd 1.6 [v1alpha2] cgroupfs false":   {"v1alpha2 Version": containerd, "v1alpha2 Status": status(`{"runtimeType":"io.containerd.runc.v2"}`)},
		"containerd 1.6 [v1]  false":                 {"v1 Version": containerd, "v1 Status": status(`{"runtimeType":"io.containerd.kata.v2"}`)},
		"containerd 1.6 [v1] systemd true":           {"v1 Version": containerd, "v1 RuntimeConfig": field(1)},
		"containerd 1.6 [v1] cgroupfs true":          {"v1 Version": containerd, "v1 RuntimeConfig": field(1, number(1, 1))},
		"cri-o 1.20 [v1alpha2] systemd false":        {"v1alpha2 Version": crio, "/info": `{"cgroup_driver":"systemd"}`},
		"  [v1]  false":                              {"v1 Version": "\x12\xff"},
		" []  false":                                 {},
	} {
		if r := Ask(t.Context(), standIn(t, a)); r.Down != "" || fmt.Sprintf("%s %s %s %t", r.Name, r.APIs, r.Driver, r.ReportsDriver) != want {
			t.Errorf("got %+v, want %s", r, want)
		}
	}
	for socket, want := range map[string]string{t.TempDir() + "/none": "no such file", standIn(t, answers{"v1 Version": "fail"}): "not initialized"} {
		if r := Ask(t.Context(), socket); !strings.Contains(r.Down, want) {
			t.Errorf("got %+v, want %s", r, want)
		}
	}
}

func TestContainers(t *testing.T) {
	now := time.Unix(2e9, 0)
	pod := func(name, source string, state int64) string {
		return field(1, field(1, "id-"+name), field(2, field(1, name), field(2, "uid-"+name), field(3, "ns")), number(3, state), field(6, field(1, "kubernetes.io/config.source"), field(2, source)))
	}
	container := func(pod, name string, state int64, age time.Duration) string {
		return field(1, field(2, "id-"+pod), field(3, field(1, name)), number(6, state), number(7, now.Add(-age).UnixNano()),
			field(1, pod+name), field(9, field(1, "io.kubernetes.pod.terminationGracePeriod"), field(2, "30")))
	}
	const day = 24 * time.Hour
	successor := field(1, field(1, "id-new"), field(2, field(1, "replaced"), field(3, "ns")), number(4, 1), field(6, field(1, "kubernetes.io/config.source"), field(2, "file")))
	for _, api := range []string{V1, V1alpha2} {
		socket := standIn(t, answers{
			api + " ListPodSandbox": pod("etcd", "file", 0) + pod("web", "api", 0) + pod("stopped", "file", 1) + successor + pod("replaced", "file", 0),
			api + " ListContainers": container("etcd", "young", 1, 0) + container("etcd", "old", 1, day) + container("etcd", "exited", 2, day) + container("web", "c", 1, day) + container("stopped", "c", 1, day) + container("replaced", "c", 1, day),
		})
		want := []Container{
			{"etcdold", "ns/etcd/old", "uid-etcd", true, now.Add(-day), 30 * time.Second}, {"etcdyoung", "ns/etcd/young", "uid-etcd", true, now, 30 * time.Second},
			{"webc", "ns/web/c", "uid-web", false, now.Add(-day), 30 * time.Second},
		}
		if got, err := Containers(t.Context(), socket); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", api, got, err)
		}
	}
}
