//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	plansPath = "/apis/upgrade.cattle.io/v1/namespaces/system-upgrade/plans"
	podsPath  = "/api/v1/namespaces/system-upgrade/pods"
)

// standInController is a stand-in for system-upgrade-controller and for the nodes that run its Jobs. It talks to a real
// API server. Like the controller, it gives a Plan's slots to the selected nodes that lack the Plan's label, keeps the slot
// of a node that has failed, and reports the condition Complete.
type standInController struct {
	client *http.Client

	mu sync.Mutex
	// fates has, by "STEP NODE", what a pod does other than succeed: "refused", "undone", "hangs" or "no image".
	fates map[string]string
	// started has "STEP NODE" for each pod, and widest the most pods that ran at once in each step.
	started []string
	widest  map[string]int
}

type apiObject struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Concurrency  int
		NodeSelector json.RawMessage
		Upgrade      struct{ Args []string }
	}
	Status struct{ Phase string }
}

func (n node) standInController() *standInController {
	socket := labDir("run/proxy.sock")
	n.lab("spawn", "proxy", labDir("k8s/tools/bin/kubectl"), "--kubeconfig", labDir("run/kube/admin.conf"), "proxy", "--unix-socket", socket)
	c := &standInController{fates: map[string]string{}, widest: map[string]int{}, client: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}}
	var running sync.WaitGroup
	running.Go(func() {
		for n.Context().Err() == nil {
			c.reconcile()
			time.Sleep(100 * time.Millisecond)
		}
	})
	n.Cleanup(running.Wait)
	return c
}

func (c *standInController) set(pod, fate string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fates[pod] = fate
}

func (c *standInController) pods() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.started)
}

// send returns nil if the request fails. The next round repeats it.
func (c *standInController) send(method, path, body string) []byte {
	request, _ := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	request.Header.Set("Content-Type", map[bool]string{true: "application/merge-patch+json", false: "application/json"}[method == http.MethodPatch])
	response, err := c.client.Do(request)
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		return nil
	}
	return answer
}

func (c *standInController) reconcile() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var plans, pods, nodes struct{ Items []apiObject }
	if json.Unmarshal(c.send("GET", podsPath, ""), &pods) != nil || json.Unmarshal(c.send("GET", plansPath, ""), &plans) != nil {
		return
	}
	for _, p := range pods.Items { // the garbage collector's part
		if !slices.ContainsFunc(plans.Items, func(plan apiObject) bool { return string(plan.Metadata.UID) == p.Metadata.Labels["owner"] }) {
			c.send("DELETE", podsPath+"/"+p.Metadata.Name, "")
		}
	}
	if len(plans.Items) == 0 || json.Unmarshal(c.send("GET", "/api/v1/nodes", ""), &nodes) != nil {
		return
	}
	for _, plan := range plans.Items {
		c.advance(plan, nodes.Items, pods.Items)
	}
}

func (c *standInController) advance(plan apiObject, nodes, pods []apiObject) {
	var where metav1.LabelSelector
	_ = json.Unmarshal(plan.Spec.NodeSelector, &where)
	selector, _ := metav1.LabelSelectorAsSelector(&where)
	name, uid := plan.Metadata.Name, string(plan.Metadata.UID)
	step, slots := strings.TrimPrefix(name, "kubelet-switch-1.34-"), 0
	for _, n := range nodes {
		host := n.Metadata.Name
		if !selector.Matches(labels.Set(n.Metadata.Labels)) || n.Metadata.Labels["plan.upgrade.cattle.io/"+name] != "" || slots == plan.Spec.Concurrency {
			continue
		}
		slots++
		pod := uid + "-" + host
		if i := slices.IndexFunc(pods, func(p apiObject) bool { return p.Metadata.Name == pod }); i >= 0 {
			if pods[i].Status.Phase == "Pending" {
				c.run(pod, host, c.fates[step+" "+host], plan)
			}
		} else if c.send("POST", podsPath, fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"owner": %q, "upgrade.cattle.io/plan": %q, "upgrade.cattle.io/node": %q}},
			"spec": {"serviceAccountName": "system-upgrade", "containers": [{"name": "upgrade", "image": "none"}]}}`, pod, uid, name, host)) != nil {
			c.started = append(c.started, step+" "+host)
		}
	}
	c.widest[step] = max(c.widest[step], slots)
	c.send("PATCH", plansPath+"/"+name+"/status", fmt.Sprintf(`{"status": {"conditions": [{"type": "Complete", "status": %q}]}}`, map[bool]string{true: "True", false: "False"}[slots == 0]))
}

// run does to the cluster what the pod's command would do.
func (c *standInController) run(pod, host, fate string, plan apiObject) {
	status := func(phase, state string) {
		c.send("PATCH", podsPath+"/"+pod+"/status", fmt.Sprintf(`{"status": {"phase": %q, "containerStatuses": [{"name": "upgrade", "state": %s}]}}`, phase, state))
	}
	node, args := "/api/v1/nodes/"+host, plan.Spec.Upgrade.Args
	switch fate {
	case "hangs":
	case "no image":
		status("Pending", `{"waiting": {"reason": "ErrImagePull", "message": "not found"}}`)
	case "refused", "undone":
		c.send("POST", "/api/v1/namespaces/default/events", fmt.Sprintf(`{"metadata": {"generateName": "e"}, "type": "Warning", "source": {"component": "kubelet-switch"},
			"involvedObject": {"kind": "Node", "name": %q}, "message": "the stand-in was %s"}`, host, fate))
		status("Failed", fmt.Sprintf(`{"terminated": {"exitCode": %d}}`, map[string]int{"refused": 3, "undone": 4}[fate]))
	default:
		done := []byte{}
		if args[0] == "check" {
			done = c.send("PATCH", node, fmt.Sprintf(`{"metadata": {"annotations": {"kubelet-switch/verdict": %q}}}`, `{"format":1,"target":"1.34.3","time":"2026-01-01T00:00:00Z","findings":[],"ready":true,"kubelet":"v1.33.4"}`))
		} else if !slices.Contains(args, "--kubeadm-only") {
			done = c.send("PATCH", node+"/status", `{"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}`)
		}
		if done != nil && c.send("PATCH", node, `{"metadata": {"labels": {"plan.upgrade.cattle.io/`+plan.Metadata.Name+`": "hash"}}}`) != nil {
			status("Succeeded", `{"terminated": {"exitCode": 0}}`)
		}
	}
}
