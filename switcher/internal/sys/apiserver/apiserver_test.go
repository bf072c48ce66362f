package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

func says(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func TestKubeconfig(t *testing.T) {
	id := newIdentity(t)
	address := id.serve(t, nil)
	if c := id.client(t, address); c.NodeName != "a" || !c.Expiry.Equal(id.Leaf.NotAfter) {
		t.Errorf("node %s, expiry %s", c.NodeName, c.Expiry)
	}
	plugin := id.access(t, address, "exec: {apiVersion: client.authentication.k8s.io/v1, command: /none, interactiveMode: Never}")
	for _, plugin.Plugins = range []bool{false, true} {
		if c, err := New(plugin); err != nil || c.NodeName != "host" || (c.config.ExecProvider != nil) != plugin.Plugins {
			t.Errorf("plugins %t: %+v, %v", plugin.Plugins, c, err)
		}
	}
	outside := plugin.Roots.Data + "/pki/1.pem"
	_, err := New(id.access(t, address, "tokenFile: "+outside))
	says(t, err, paths.Kubeconfig, "no such file")
	for _, content := range []string{"", "{", "current-context: c\ncontexts: [{name: c, context: {cluster: none}}]"} {
		testtree.Write(t, plugin.Roots, testtree.Files{paths.Kubeconfig: content})
		_, err := New(plugin)
		says(t, err, paths.Kubeconfig+" can't be used")
	}
}

func TestProxyIsTheKubelets(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://ours.test")
	pick := proxy(func(name string) (string, bool) {
		value, ok := map[string]string{"https_proxy": "http://its.test", "NO_PROXY": "192.0.2.0/24"}[name]
		return value, ok
	})
	for address, want := range map[string]string{"api.test": "http://its.test", "192.0.2.1:6443": "<nil>"} {
		request, _ := http.NewRequest(http.MethodGet, "https://"+address, nil) // never sent
		if got, err := pick(request); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v", address, got, err)
		}
	}
}

func TestEachFailureHasItsOwnMessage(t *testing.T) {
	id := newIdentity(t)
	for want, address := range map[string]string{
		"does not accept the node's credential (401": id.serve(t, routes{"/": reply(401, "")}),
		"(403 Forbidden): not you":                   id.serve(t, routes{"/": reply(403, `{"message":"not you"}`)}),
		"answered 502 Bad Gateway":                   id.serve(t, routes{"/": reply(502, "<html>")}),
		"its answer can't be read":                   id.serve(t, routes{"/": reply(200, "<html>")}),
		`gave "x" for its version`:                   id.serve(t, routes{"/": reply(200, `{"gitVersion":"x"}`)}),
		"the kubeconfig doesn't trust":               newIdentity(t).serve(t, nil),
		"refused the connection":                     closed(t),
	} {
		_, _, err := id.client(t, address).Servers(t.Context())
		says(t, err, address, want)
	}
}

func TestServerThatHangs(t *testing.T) {
	t.Parallel()
	id := newIdentity(t)
	c, hung := connect(t, routes{"/": hang}), id.serve(t, routes{"/": hang})
	beside := id.client(t, id.serve(t, routes{"/version": serveVersion("v1.34.3"), endpointsPath: endpoints(&hung)}))
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { _, _, err := c.Servers(t.Context()); says(t, err, "did not answer") })
	wg.Go(func() { says(t, c.WatchNode(t.Context(), func(NodeStatus) {}), "did not answer") })
	if servers, unasked, err := beside.Servers(t.Context()); err != nil || len(servers) != 1 || !strings.Contains(fmt.Sprint(unasked), hung+" did not answer") {
		t.Error(servers, unasked, err)
	}
}

const endpointsPath = "/api/v1/namespaces/default/endpoints/kubernetes"

func serveVersion(v string) http.HandlerFunc { return reply(200, `{"gitVersion":"`+v+`"}`) }

func endpoints(addresses ...*string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var subsets []string
		for _, address := range addresses {
			ip, port, _ := net.SplitHostPort(*address)
			subsets = append(subsets, fmt.Sprintf(`{"addresses":[{"ip":%q}],"ports":[{"port":%s}]}`, ip, port))
		}
		reply(200, `{"subsets":[`+strings.Join(subsets, ",")+`]}`)(w, r)
	}
}

func TestEveryServerIsAsked(t *testing.T) {
	id := newIdentity(t)
	direct := func(body string) *string {
		return new(id.serve(t, routes{"/version": func(w http.ResponseWriter, r *http.Request) {
			reply(map[bool]int{true: 200, false: 400}[r.TLS.ServerName == "kubernetes.default.svc"], body)(w, r)
		}}))
	}
	same, older := direct(`{"gitVersion":"v1.34.3"}`), direct(`{"gitVersion":"v1.33.4-gke.1"}`)
	for name, c := range map[string]struct {
		endpoints     http.HandlerFunc
		want, unasked string
	}{
		"behind a load balancer": {endpoints(same, older), "1.33, 1.34", ""},
		"one is not yet listed":  {endpoints(older), "1.33, 1.34", ""},
		"emulation":              {endpoints(same, direct(`{"gitVersion":"v1.34.3","emulationMajor":"1","emulationMinor":"32"}`)), "1.32, 1.34", ""},
		"a vendor's minor":       {endpoints(direct(`{"gitVersion":"custom","major":"1","minor":"21+"}`)), "1.21, 1.34", ""},
		"one is down":            {endpoints(same, new(closed(t))), "1.34", "refused"},
		"no list":                {reply(500, ""), "1.34", "500"},
	} {
		servers, unasked, err := id.client(t, id.serve(t, routes{"/version": serveVersion("v1.34.3"), endpointsPath: c.endpoints})).Servers(t.Context())
		var minors []version.Minor
		for _, s := range servers {
			minors = append(minors, s.Minor)
		}
		slices.SortFunc(minors, version.Minor.Compare)
		if err != nil || version.Join(minors) != c.want || len(unasked) != min(1, len(c.unasked)) || !strings.Contains(fmt.Sprint(unasked), c.unasked) {
			t.Errorf("%s: got %v, %q, %v", name, servers, unasked, err)
		}
	}
}

func TestServersWithoutTheRightToReadEndpoints(t *testing.T) {
	const slicePath = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
	id := newIdentity(t)
	ip, port, _ := net.SplitHostPort(id.serve(t, routes{"/version": serveVersion("v1.32.1")}))
	listed := reply(200, fmt.Sprintf(`{"endpoints":[{"addresses":[%q]}],"ports":[{"port":%s}]}`, ip, port))
	for want, slice := range map[string]http.HandlerFunc{"[v1.32.1 false v1.34.3 false]": listed, "[v1.33.4 true v1.34.3 true]": reply(403, "")} {
		// This load balancer sends the fourth connection to an older server.
		var connections []string
		balanced := func(w http.ResponseWriter, r *http.Request) {
			if !slices.Contains(connections, r.RemoteAddr) {
				connections = append(connections, r.RemoteAddr)
			}
			serveVersion(map[bool]string{true: "v1.33.4", false: "v1.34.3"}[slices.Index(connections, r.RemoteAddr) == 3])(w, r)
		}
		servers, unasked, err := id.client(t, id.serve(t, routes{"/version": balanced, endpointsPath: reply(403, ""), slicePath: slice})).Servers(t.Context())
		var got []string
		for _, s := range servers {
			got = append(got, fmt.Sprint(s, " ", s.Unlisted))
		}
		if slices.Sort(got); fmt.Sprint(got) != want || unasked != nil || err != nil {
			t.Errorf("got %s, %q, %v; want %s", got, unasked, err, want)
		}
	}
}

func TestWatchNode(t *testing.T) {
	event := func(kind, ready string) string {
		return `{"type":"` + kind + `","object":{"metadata":{"annotations":{"kubelet-switch/selected":"1.34","other":"x"}},
			"status":{"nodeInfo":{"kubeletVersion":"v1.34.3"},"conditions":[{"type":"Ready","status":"` + ready +
			`","message":"m","lastHeartbeatTime":"2026-01-01T00:00:00Z"},{"type":"DiskPressure","status":"False"}]}}}`
	}
	var seen []NodeStatus
	c := connect(t, routes{"/api/v1/nodes": func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("fieldSelector") == "metadata.name=a" {
			reply(200, event("ADDED", "Unknown")+event("MODIFIED", "True")+event("BOOKMARK", "True"))(w, r)
		}
	}})
	says(t, c.WatchNode(t.Context(), func(n NodeStatus) { seen = append(seen, n) }), "the watch ended")
	unknown := NodeStatus{Version: "v1.34.3", Heartbeat: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Message: "m", Annotations: map[string]string{"selected": "1.34"}}
	ready := unknown
	ready.Ready = true
	if !reflect.DeepEqual(seen, []NodeStatus{unknown, ready}) {
		t.Errorf("got %+v", seen)
	}
}

// cluster is a fake API server with one Node and its pods, keyed by name.
type cluster struct {
	cordoned, marked bool
	revision         int
	// meanwhile runs between the first read of the Node and the write.
	meanwhile func(*cluster)
	pods      map[string]string
	evictions []string
	// allowed is how many of the pods named shared-* their common disruption budget allows to be evicted.
	allowed int
}

func (k *cluster) connect(t *testing.T) *Client { return connect(t, k.routes()) }

func (k *cluster) routes() routes {
	return routes{
		"GET /api/v1/nodes/a": func(w http.ResponseWriter, _ *http.Request) {
			mark := map[bool]string{true: `"` + cordonMark + `":"true"`}[k.marked]
			_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"%d","annotations":{%s}},"spec":{"unschedulable":%t}}`, k.revision, mark, k.cordoned)
			if k.meanwhile != nil {
				k.meanwhile(k)
				k.revision, k.meanwhile = k.revision+1, nil
			}
		},
		"PATCH /api/v1/nodes/a": func(w http.ResponseWriter, r *http.Request) {
			var patch nodePatch
			_ = json.NewDecoder(r.Body).Decode(&patch)
			if v := patch.Metadata.ResourceVersion; v != "" && v != fmt.Sprint(k.revision) || r.Header.Get("Content-Type") != "application/merge-patch+json" {
				w.WriteHeader(http.StatusConflict)
				return
			}
			if mark, given := patch.Metadata.Annotations[cordonMark]; given {
				k.marked = mark != nil
			}
			k.cordoned = patch.Spec.Unschedulable
		},
		"GET /api/v1/pods": func(w http.ResponseWriter, r *http.Request) {
			var items []string
			for _, name := range slices.Sorted(maps.Keys(k.pods)) {
				items = append(items, `{"metadata":{"namespace":"ns","name":"`+name+`","uid":"uid-`+name+`"`+k.pods[name]+`}`)
			}
			reply(map[bool]int{true: 200, false: 403}[r.FormValue("fieldSelector") == "spec.nodeName=a"], `{"items":[`+strings.Join(items, ",")+`]}`)(w, r)
		},
		"POST /api/v1/namespaces/ns/pods/{name}/eviction": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			name := r.PathValue("name")
			shared := strings.HasPrefix(name, "shared-")
			switch {
			case name == "guarded" || shared && k.allowed == 0:
				w.Header().Set("Retry-After", "10")
				reply(429, `{"message":"Cannot evict.","details":{"causes":[{"reason":"DisruptionBudget","message":"The disruption budget db needs 1"}]}}`)(w, r)
			case r.FormValue("dryRun") == "All" && strings.Contains(string(body), `"dryRun":["All"]`):
			case k.cordoned && strings.Contains(string(body), `"uid":"uid-`+name+`"`):
				if shared {
					k.allowed--
				}
				if name != "lingers" {
					delete(k.pods, name)
				}
				k.evictions = append(k.evictions, string(body))
			}
		},
	}
}

func TestOnlyOurCordonIsLifted(t *testing.T) {
	for name, c := range map[string]struct {
		cluster
		stays bool
	}{
		"ours":                   {cluster{}, false},
		"ours, after a conflict": {cluster{meanwhile: func(*cluster) {}}, false},
		"theirs":                 {cluster{cordoned: true}, true},
		"theirs, just before":    {cluster{meanwhile: func(k *cluster) { k.cordoned = true }}, true},
	} {
		client := c.connect(t)
		for range 2 {
			if err := client.Cordon(t.Context()); err != nil || !c.cordoned {
				t.Errorf("%s: not cordoned: %v", name, err)
			}
		}
		if err := client.Uncordon(t.Context()); err != nil || c.cordoned != c.stays || c.marked {
			t.Errorf("%s: %+v, %v", name, c.cluster, err)
		}
	}
}

// The rest of a pod's JSON, starting inside its metadata.
const (
	managed = `,"ownerReferences":[{"kind":"ReplicaSet","controller":true}]}`
	daemon  = `,"ownerReferences":[{"kind":"DaemonSet","controller":true}]}`
	mirror  = `,"annotations":{"kubernetes.io/config.mirror":"x"}}`
	scratch = managed + `,"spec":{"volumes":[{"name":"tmp","emptyDir":{}},{"secret":{}}]}`
)

func TestDrain(t *testing.T) {
	t.Parallel()
	for api, server := range map[string]version.Minor{`"policy/v1"`: version.V1(22), `"policy/v1beta1"`: version.V1(21)} {
		k := cluster{pods: map[string]string{"web": managed, "daemon": daemon, "mirror": mirror, "bare": "}", "scratch": scratch}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		err := k.connect(t).Drain(ctx, Drain{Unmanaged: true, LocalData: true, Server: server}, func(string) {}, func(string) {})
		cancel()
		if left := fmt.Sprint(slices.Sorted(maps.Keys(k.pods))); err != nil || left != "[daemon mirror]" || !strings.Contains(k.evictions[0], api) {
			t.Error(err, left, k.evictions)
		}
	}
}

func TestDrainNamesThePodsThatStay(t *testing.T) {
	k := cluster{pods: map[string]string{
		"guarded": managed, "bare": "}", "scratch": scratch, "slow": `,"deletionTimestamp":"2026-01-01T00:00:00Z"}`, "done": managed + `,"status":{"phase":"Succeeded"}`,
	}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	says(t, k.connect(t).Drain(ctx, Drain{}, func(string) { cancel() }, func(string) {}),
		"ns/guarded: the disruption budget db", "ns/bare: it has no controller", "ns/scratch: it has emptyDir", "ns/slow: it is still terminating")
	if left := fmt.Sprint(slices.Sorted(maps.Keys(k.pods))); left != "[bare done guarded scratch slow]" {
		t.Error(left)
	}
}

func TestPodsNodeLabels(t *testing.T) {
	k := cluster{pods: map[string]string{"p": `},"spec":{"nodeSelector":{"a":"1"},"affinity":{"nodeAffinity":{
		"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"b"}]}]},
		"preferredDuringSchedulingIgnoredDuringExecution":[{"preference":{"matchExpressions":[{"key":"c"}]}}]}}}`}}
	if pods, err := k.connect(t).Pods(t.Context()); !reflect.DeepEqual(pods, []Pod{{Namespace: "ns", Name: "p", UID: "uid-p", NodeLabels: []string{"a", "b", "c"}, Requests: map[string]float64{"pods": 1}}}) {
		t.Errorf("%#v, %v", pods, err)
	}
}

func TestPodsStatus(t *testing.T) {
	k := cluster{pods: map[string]string{
		"a": `},"status":{"phase":"Failed","reason":"NodeAffinity","message":"m","containerStatuses":[{"state":{"running":{}}},{"state":{"waiting":{"reason":"ContainerCreating"}}}]}`,
		"b": `},"status":{"phase":"Pending","containerStatuses":[{"state":{"waiting":{"reason":"PodInitializing"}}}],
			"initContainerStatuses":[{"state":{"waiting":{"reason":"ErrImageNeverPull","message":"no image"}}}]}`,
	}}
	pods, err := k.connect(t).Pods(t.Context())
	var got [][4]string
	for _, p := range pods {
		got = append(got, [4]string{p.Phase, p.Reason, p.Message, p.Waiting})
	}
	if !slices.Equal(got, [][4]string{{"Failed", "NodeAffinity", "m", "ContainerCreating"}, {"Pending", "", "", "ErrImageNeverPull: no image"}}) {
		t.Errorf("%q, %v", got, err)
	}
}

func TestPodsFollowsContinue(t *testing.T) {
	c := inMemory(routes{"/api/v1/pods": func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Encode() {
		case "fieldSelector=spec.nodeName%3Da&resourceVersion=0":
			reply(200, `{"metadata":{"continue":"x+y"},"items":[{"metadata":{"name":"1"}}]}`)(w, r)
		case "continue=x%2By&fieldSelector=spec.nodeName%3Da":
			reply(200, `{"items":[{"metadata":{"name":"2"}}]}`)(w, r)
		}
	}})
	if pods, err := c.Pods(t.Context()); err != nil || fmt.Sprint(pods) != "[/1 /2]" {
		t.Error(pods, err)
	}
	_, err := inMemory(routes{"/": reply(200, `{"metadata":{"continue":"x"}}`)}).Pods(t.Context())
	says(t, err, "does not end")
}

func TestNodeHasAllocatableAndOurMark(t *testing.T) {
	for annotation, ours := range map[string]bool{cordonMark: true, "other": false} {
		body := `{"metadata":{"annotations":{"` + annotation + `":"true"}},"spec":{"unschedulable":true},"status":{"allocatable":{"cpu":"1900m"}}}`
		n, err := inMemory(routes{"/api/v1/nodes/a": reply(200, body)}).Node(t.Context())
		if err != nil || n.CordonedBySwitch != ours || n.Allocatable["cpu"] != "1900m" {
			t.Errorf("%s: %+v, %v", annotation, n, err)
		}
	}
}

func TestMissingNodeHasItsOwnError(t *testing.T) {
	for status, missing := range map[int]bool{404: true, 403: false} {
		_, err := inMemory(routes{"/": reply(status, "")}).Node(t.Context())
		if errors.Is(err, ErrNoNode) != missing || Status(err) != status {
			t.Errorf("%d: %v", status, err)
		}
	}
	watch := func(event string) error {
		return inMemory(routes{"/": reply(200, event+`{"type":"ADDED","object":{}}`)}).WatchNode(t.Context(), func(NodeStatus) { t.Error("it went on after", event) })
	}
	if err := watch(`{"type":"DELETED","object":{}}`); !errors.Is(err, ErrNoNode) {
		t.Error(err)
	}
	err := watch(`{"type":"ERROR","object":{"status":"Failure","message":"too old","code":410}}`)
	says(t, err, "too old")
	if errors.Is(err, ErrNoNode) || Status(err) != http.StatusGone {
		t.Error(err)
	}
}

func TestProxyAndCertificateFaultsAreKnownByType(t *testing.T) {
	id := newIdentity(t)
	proxied := id.client(t, closed(t))
	proxied.http = &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: closed(t)})}}
	_, err := proxied.Node(t.Context())
	says(t, err, "through the kubelet's proxy")

	anonymous, err := New(id.access(t, id.serve(t, nil), "token: t"))
	testtree.Must(t, err)
	_, err = anonymous.Node(t.Context())
	says(t, err, "rejected the node's client certificate")

	says(t, proxied.transportError(&net.DNSError{Name: "proxyconnect.test", Err: "no such host"}), "could not be queried")
}

func TestAnnotateTouchesOnlyItsAnnotations(t *testing.T) {
	var body []byte
	c := connect(t, routes{"PATCH /api/v1/nodes/a": func(_ http.ResponseWriter, r *http.Request) { body, _ = io.ReadAll(r.Body) }})
	err := c.Annotate(t.Context(), map[string]string{"a": "1", "b": ""})
	if err != nil || string(body) != `{"metadata":{"annotations":{"kubelet-switch/a":"1","kubelet-switch/b":null}}}` {
		t.Errorf("%s, %v", body, err)
	}
}

func TestPendingResize(t *testing.T) {
	const list = `{"items":[{"status":{"conditions":[{"type":"PodResizePending","status":"True","reason":"Deferred"},{"type":"Ready","status":"True"}]}},{}]}`
	pods, err := inMemory(routes{"/api/v1/pods": reply(200, list)}).Pods(t.Context())
	if err != nil || len(pods) != 2 || !pods[0].ResizePending || pods[1].ResizePending {
		t.Errorf("%+v, %v", pods, err)
	}
}
