package testnode

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/testing/testtree"
)

// API is the stand-in API server, and what it stores about the node.
type API struct {
	Version string
	// Others are the versions of more API servers, by their IP addresses.
	Others map[string]string
	// Unreachable makes the server refuse every connection.
	Unreachable bool
	// Fails is how many requests get status 500, by "METHOD path".
	Fails map[string]int
	// NoNode means that the Node was deleted. A kubelet that starts registers it again.
	NoNode        bool
	Unschedulable bool
	Annotations   map[string]string
	// ConfigMaps are those in kube-system, as JSON by name.
	ConfigMaps map[string]string
	// Answers are those to any other request, by "METHOD path". They also stand in for etcd.
	Answers map[string]string
	// Events has "type reason: message" for each.
	Events []string

	node     nodeStatus
	renewals int // of the Lease
}

type nodeStatus struct {
	version, memory string
	pressure        string
	ready           bool
	heartbeat       time.Time
}

const configMaps = "GET /api/v1/namespaces/kube-system/configmaps/"

// RoundTrip answers a request with no network.
func (m *Machine) RoundTrip(r *http.Request) (*http.Response, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.API.Unreachable {
		return nil, syscall.ECONNREFUSED
	}
	w, route := httptest.NewRecorder(), r.Method+" "+r.URL.Path
	pod, isEviction := strings.CutSuffix(strings.TrimPrefix(route, "POST /api/v1/namespaces/default/pods/"), "/eviction")
	var answer string
	switch {
	case m.API.Fails[route] > 0:
		m.API.Fails[route]--
		w.WriteHeader(http.StatusInternalServerError)
	case route == "GET /version":
		answer = fmt.Sprintf(`{"gitVersion": %q}`, cmp.Or(m.API.Others[r.URL.Hostname()], m.API.Version))
	case route == "GET /api/v1/namespaces/default/endpoints/kubernetes":
		var subsets []string
		for ip := range m.API.Others {
			subsets = append(subsets, fmt.Sprintf(`{"addresses": [{"ip": %q}], "ports": [{"port": 6443}]}`, ip))
		}
		answer = `{"subsets": [` + strings.Join(subsets, ",") + "]}"
	case route == "GET /api/v1/nodes":
		return m.watch(r, func() string {
			return event(map[bool]string{true: "DELETED", false: "MODIFIED"}[m.API.NoNode], m.nodeJSON())
		}), nil
	case route == "GET /api/v1/pods" && r.URL.Query().Has("watch"):
		before := slices.Clone(m.Pods)
		return m.watch(r, func() (events string) {
			for _, pod := range before {
				events += event(map[bool]string{true: "MODIFIED", false: "DELETED"}[slices.Contains(m.Pods, pod)], m.podJSON(pod))
			}
			return events
		}), nil
	case route == "GET /api/v1/nodes/node1" && !m.API.NoNode:
		answer = m.nodeJSON()
	case route == "PATCH /api/v1/nodes/node1" && !m.API.NoNode:
		m.patchNode(r)
	case route == "GET /apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node1":
		answer = fmt.Sprintf(`{"spec": {"renewTime": %q}}`, time.Unix(int64(m.API.renewals), 0).UTC().Format(time.RFC3339))
	case route == "GET /api/v1/pods":
		answer = m.podsJSON()
	case route == "POST /api/v1/namespaces/default/events":
		e := body[struct{ Type, Reason, Message string }](m, r)
		m.API.Events = append(m.API.Events, e.Type+" "+e.Reason+": "+e.Message)
	case m.API.ConfigMaps[strings.TrimPrefix(route, configMaps)] != "":
		answer = m.API.ConfigMaps[strings.TrimPrefix(route, configMaps)]
	case m.API.Answers[route] != "":
		answer = m.API.Answers[route]
	case isEviction:
		status := m.evict(pod, r)
		if status == http.StatusTooManyRequests {
			answer = `{"details": {"causes": [{"reason": "DisruptionBudget", "message": "The disruption budget guard needs 1 healthy pods and has 1 currently"}]}}`
		}
		w.WriteHeader(status)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = w.WriteString(answer)
	return w.Result(), nil
}

func (m *Machine) CloseIdleConnections() {}

func body[T any](m *Machine, r *http.Request) (value T) {
	testtree.Must(m.T, json.NewDecoder(r.Body).Decode(&value))
	return value
}

func (m *Machine) nodeJSON() string {
	n := m.API.node
	return fmt.Sprintf(`{"metadata": {"name": "node1", "annotations": %s}, "spec": {"unschedulable": %t}, "status": {"nodeInfo": {"kubeletVersion": %q}, "allocatable": {"cpu": "2", "memory": %q},
		"conditions": [{"type": "Ready", "status": %q, "lastHeartbeatTime": %q}, {"type": %q, "status": "True"}]}}`,
		JSON(m, m.API.Annotations), m.API.Unschedulable, n.version, n.memory, map[bool]string{true: "True"}[n.ready], n.heartbeat.Add(m.ClockOffset).Format(time.RFC3339), n.pressure)
}

func (m *Machine) patchNode(r *http.Request) {
	patch := body[struct {
		Metadata struct{ Annotations map[string]string }
		Spec     *struct{ Unschedulable bool }
	}](m, r)
	maps.Copy(m.API.Annotations, patch.Metadata.Annotations)
	maps.DeleteFunc(m.API.Annotations, func(_, value string) bool { return value == "" })
	if patch.Spec != nil {
		m.API.Unschedulable = patch.Spec.Unschedulable
	}
}

func event(kind, object string) string {
	return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, object)
}

// watch sends events each second.
func (m *Machine) watch(r *http.Request, changes func() string) *http.Response {
	events, w := io.Pipe()
	send := func() error {
		text, away := "", false
		m.locked(func() { text, away = changes(), m.API.Unreachable })
		if away {
			return syscall.ECONNRESET
		}
		_, err := io.WriteString(w, text)
		return err
	}
	go func() {
		var err error
		for err == nil {
			err = cmp.Or(r.Context().Err(), send())
			select {
			case <-r.Context().Done():
			case <-time.After(time.Second):
			}
		}
		w.CloseWithError(err)
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: events}
}

func (m *Machine) podsJSON() string {
	var items []string
	for _, pod := range m.Pods {
		items = append(items, m.podJSON(pod))
	}
	return `{"items": [` + strings.Join(items, ",") + `]}`
}

func (m *Machine) podJSON(pod *Pod) string {
	metadata, status := `"ownerReferences": [{"kind": "ReplicaSet", "controller": true}]`, `"phase": "Running"`
	switch {
	case pod.Static:
		metadata = `"annotations": {"kubernetes.io/config.mirror": "x"}`
	case pod.Bare:
		metadata = `"annotations": {}`
	}
	switch {
	case pod.failed != "":
		status = fmt.Sprintf(`"phase": "Failed", "reason": %q, "message": "its selector does not fit, or the disk is full"`, pod.failed)
	case pod.finished:
		status = `"phase": "Succeeded"`
	case pod.container != "" && !pod.unready && time.Since(pod.created) >= pod.Startup:
		status += `, "conditions": [{"type": "Ready", "status": "True"}]`
	}
	name := cmp.Or(pod.Container, "c")
	state, probe := fmt.Sprintf(`"running": {"startedAt": %s}`, JSON(m, pod.created)), "null"
	if pod.container == "" && pod.NoImage {
		state = `"waiting": {"reason": "ErrImageNeverPull", "message": "the image is gone"}`
	}
	if pod.Probed {
		probe = `{"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3}`
	}
	if pod.Startup > 0 {
		probe += `, "startupProbe": {"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 30}`
	}
	return fmt.Sprintf(`{"metadata": {"namespace": "default", "name": %q, "uid": %[1]q, %s}, "spec": {"containers": [{"name": %q, "livenessProbe": %s}]}, "status": {%s,
		"containerStatuses": [{"name": %q, "containerID": "x://%s", "state": {%s}, "lastState": {"terminated": {"containerID": "x://%s", "exitCode": %d}}}]}}`,
		pod.Name, metadata, name, probe, status, name, pod.container, state, pod.exited, pod.exitCode)
}

func (m *Machine) evict(name string, r *http.Request) (status int) {
	i := slices.IndexFunc(m.Pods, func(pod *Pod) bool { return pod.Name == name })
	dryRun := body[struct{ DeleteOptions struct{ DryRun []string } }](m, r).DeleteOptions.DryRun != nil || r.URL.Query().Has("dryRun")
	switch {
	case i < 0:
		return http.StatusNotFound
	case m.Pods[i].Budget:
		return http.StatusTooManyRequests
	case !dryRun:
		for _, other := range m.Pods {
			other.Budget = other.Budget || m.Pods[i].Spends
		}
		m.Pods = slices.Delete(m.Pods, i, i+1)
	}
	return http.StatusCreated
}
