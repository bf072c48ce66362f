package apiproxy

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/sys/apiserver"
)

const pods = `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7"},"items":[{
	"metadata":{"namespace":"default","name":"db","uid":"u1"},
	"spec":{"future":1,"volumes":[{"name":"data","csi":{"driver":"x"}}],
		"containers":[{"name":"c","image":"db:1","imagePullPolicy":"Never","resources":{"limits":{"example.com/gpu":"1"}}}]}}]}`

// cluster is a stand-in for the API server.
type cluster struct {
	mu    sync.Mutex
	asked []string
	fails int // an HTTP status
}

func (c *cluster) Fetch(_ context.Context, resource string) (json.RawMessage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked = append(c.asked, resource)
	switch {
	case c.fails != 0:
		return nil, &apiserver.Error{Status: c.fails}
	case strings.HasPrefix(resource, "/api/v1/pods?"):
		return []byte(pods), nil
	}
	return []byte(`{"metadata":{"resourceVersion":"7"},"status":{"allocatable":{"cpu":"2"}}}`), nil
}

func start(t *testing.T) (*Proxy, *cluster) {
	c := &cluster{}
	p := New(t.Context(), c, "node1")
	c.asked = nil
	return p, c
}

// ask doesn't wait for a watch to end.
func ask(p *Proxy, method, resource, body string) (code int, answer string) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequestWithContext(ctx, method, resource, strings.NewReader(body)))
	return w.Code, w.Body.String()
}

func TestOnlyPlainReadsReachTheCluster(t *testing.T) {
	p, c := start(t)
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "TRACE", "get", "NEW"} {
		for _, resource := range []string{
			"/api/v1/nodes", "/api/v1/nodes/node1", "/api/v1/nodes/node1/status?dryRun=All", "/api/v1/namespaces/default/pods/db",
			"/api/v1/namespaces/default/pods/db/eviction", "/api/v1/namespaces/default/serviceaccounts/a/token", "/api/v1/namespaces/default/events",
			"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node1", "/apis/resource.k8s.io/v1/resourceslices", "/version",
		} {
			ask(p, method, resource, "{}")
		}
	}
	for _, resource := range []string{
		"/api/v1/namespaces/default/pods/db/exec?command=rm", "/api/v1/nodes/node1/proxy", "/api/v1/nodes/node1/proxy/run/x", "/api/v1/proxy/nodes",
		"/api/v1/nodes/..", "/api/v1/nodes/node1%2Fproxy", "/api/v1/nodes/node1%3Fx", "/logs", "/debug/pprof/profile",
		"/api/v1/namespaces/default/secrets/word", "/apis/storage.k8s.io/v1/csidrivers?watch=true&sendInitialEvents=true",
	} {
		if code, _ := ask(p, "GET", resource, ""); code < http.StatusBadRequest {
			t.Errorf("GET %s: %d", resource, code)
		}
	}
	for _, resource := range []string{"/api/v1/services", "/api/v1/namespaces/default/secrets?fieldSelector=metadata.name%3Dword"} {
		if _, answer := ask(p, "GET", resource, ""); !strings.Contains(answer, `"items":[]`) {
			t.Errorf("GET %s: %s", resource, answer)
		}
	}
	if code, answer := ask(p, "GET", "/api/v1/nodes?watch=true", ""); code != http.StatusOK || answer != "" {
		t.Errorf("a watch: %d %s", code, answer)
	}
	for range 2 {
		ask(p, "GET", "/apis/node.k8s.io/v1/runtimeclasses?limit=500&labelSelector=a", "")
	}
	if want := []string{"/apis/node.k8s.io/v1/runtimeclasses?labelSelector=a&resourceVersion=0"}; !slices.Equal(c.asked, want) {
		t.Fatal("the cluster was asked for ", c.asked)
	}
}

func TestPodsAsTheKubeletSeesThem(t *testing.T) {
	p, _ := start(t)
	_, list := ask(p, "GET", "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode1", "")
	for _, want := range []string{`"resourceVersion":"7"`, `"future":1`, `"volumes":[{"name":"data","emptyDir":{}}]`, NewPodUID, `"nodeName":"node1"`} {
		if !strings.Contains(list, want) {
			t.Errorf("%s is missing from %s", want, list)
		}
	}
	if _, pod := ask(p, "GET", "/api/v1/namespaces/default/pods/db", ""); !strings.Contains(pod, `"kind":"Pod"`) || strings.Contains(pod, "csi") {
		t.Error(pod)
	}
	if db := p.Traffic().Pods[0]; !p.Traffic().PodsAsked || db.Name != "default/db" || !db.Devices || db.Images["c"] != (Image{"db:1", "Never"}) {
		t.Errorf("%+v", db)
	}
}

func TestWritesAreAnsweredAndRecorded(t *testing.T) {
	p, _ := start(t)
	if code, answer := ask(p, "POST", "/api/v1/nodes", "k8s\x00"); code != http.StatusConflict || !strings.Contains(answer, "AlreadyExists") {
		t.Error(code, answer)
	}
	if _, answer := ask(p, "POST", "/api/v1/namespaces/default/events", "k8s\x00event"); answer != "k8s\x00event" {
		t.Error(answer)
	}
	ask(p, "PATCH", "/api/v1/nodes/node1/status", `{"metadata":{"labels":{}}}`)
	if p.Traffic().Reported {
		t.Error("a patch of labels is taken for the status")
	}
	ask(p, "GET", "/api/v1/nodes?fieldSelector=metadata.name%3Dnode2", "")
	ask(p, "PATCH", "/api/v1/nodes/node1/status", `{"status":{"allocatable":{"cpu":"1"},"conditions":[{}]}}`)
	ask(p, "PATCH", "/api/v1/namespaces/default/pods/db/status", `{"status":{"phase":"Failed","reason":"OutOfcpu","message":"no cpu"}}`)
	ask(p, "PATCH", "/api/v1/namespaces/default/pods/job/status", `{"status":{"phase":"Failed"}}`)
	s := p.Traffic()
	if !s.Reported || s.Allocatable["cpu"] != "2" || s.NewAllocatable["cpu"] != "1" || s.NodeName != "node2" || len(s.Failed) != 1 || s.Failed["default/db"].Message != "no cpu" {
		t.Errorf("%+v", s)
	}
}

// An empty list would make the kubelet stop every pod.
func TestUnreadablePodsAreNotNone(t *testing.T) {
	p := New(t.Context(), &cluster{fails: http.StatusUnauthorized}, "node1")
	if code, _ := ask(p, "GET", "/api/v1/pods", ""); code == http.StatusOK || p.Traffic().Unreadable == "" || !p.Traffic().Unauthorized {
		t.Errorf("%d, %+v", code, p.Traffic())
	}
}

func TestPodsComeAfterTheKubeletsOwnAllocatable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := start(t)
		get := func(resource string) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			go p.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "GET", resource, nil))
			return w
		}
		node, pods := get("/api/v1/nodes?watch=true&fieldSelector=metadata.name%3Dnode1"), get("/api/v1/pods")
		patch := func(cpu, message string) {
			ask(p, "PATCH", "/api/v1/nodes/node1/status", `{"status":{"allocatable":{"cpu":"`+cpu+`","example.com/gpu":"0"},"conditions":[{"message":"`+message+`"}]}}`)
			time.Sleep(time.Second)
			synctest.Wait()
		}
		patch("1500m", stillStarting)
		if node.Body.Len()+pods.Body.Len() > 0 {
			t.Fatal("too early: ", node.Body, pods.Body)
		}
		patch("1", "kubelet is posting ready status")
		if !strings.Contains(node.Body.String(), `"allocatable":{"cpu":"1"}`) || !strings.Contains(pods.Body.String(), "db:1") {
			t.Error(node.Body, pods.Body)
		}
	})
}

func TestDrainedPodsAreNotShown(t *testing.T) {
	if _, list := ask(New(t.Context(), &cluster{}, "node1", "u1"), "GET", "/api/v1/pods", ""); strings.Contains(list, "db:1") || !strings.Contains(list, NewPodUID) {
		t.Error(list)
	}
}

func TestNodeWithTheNewAllocatableIsNewer(t *testing.T) {
	p, _ := start(t)
	get := func() (resourceVersion, cpu string) {
		var node struct {
			Metadata struct{ ResourceVersion string }
			nodeStatus
		}
		if _, answer := ask(p, "GET", "/api/v1/nodes/node1", ""); json.Unmarshal([]byte(answer), &node) != nil {
			t.Fatal(answer)
		}
		return node.Metadata.ResourceVersion, node.Status.Allocatable["cpu"]
	}
	before, _ := get()
	ask(p, "PATCH", "/api/v1/nodes/node1/status", `{"status":{"allocatable":{"cpu":"1"},"conditions":[{}]}}`)
	if after, cpu := get(); after <= before || cpu != "1" {
		t.Errorf("from %s to %s, with %s CPUs", before, after, cpu)
	}
}
