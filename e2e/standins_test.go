//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const jobPods = "/api/v1/pods?labelSelector=kubelet-switch/job"

// standIns are nodes that exist only as objects of a real API server, with the real Job controller. They do to the cluster what
// a kubelet and kubelet-switch would do for each pod.
type standIns struct {
	client *http.Client

	mu sync.Mutex
	// fates has, by "STEP NODE", what a pod does other than succeed. The first of several words is used up by each pod.
	fates map[string]string
	// started has "STEP NODE" for each pod that is not a survey's, and args the last arguments for each.
	started []string
	args    map[string]string
	// widest is the most pods that ran at once in each step. gaps are the times from the end of one pod to the next one.
	widest  map[string]int
	gaps    []time.Duration
	lastEnd time.Time
	seen    map[string]time.Time
}

// bootStandIns starts an API server and the controllers that Jobs need. No controller looks after the Nodes.
func bootStandIns(t *testing.T, api string) (node, *standIns) {
	n := node{t}
	n.lab("cluster", api)
	t.Cleanup(func() { n.lab("down") })
	admin, socket := "--kubeconfig="+labDir("run/kube/admin.conf"), labDir("run/proxy.sock")
	n.lab("spawn", "kcm", labDir("k8s", api, "bin/kube-controller-manager"), admin, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500",
		"--controllers=job,garbagecollector,namespace,resourcequota,serviceaccount")
	n.lab("spawn", "proxy", labDir("k8s/tools/bin/kubectl"), admin, "proxy", "--unix-socket", socket)
	s := &standIns{fates: map[string]string{}, args: map[string]string{}, widest: map[string]int{}, seen: map[string]time.Time{}}
	s.client = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	var running sync.WaitGroup
	running.Go(func() {
		for ; n.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			s.runPods()
		}
	})
	n.Cleanup(running.Wait)
	return n, s
}

func (s *standIns) set(pod, fate string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fates[pod] = fate
}

// began returns the pods that have started since the last call.
func (s *standIns) began() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.started = nil }()
	return strings.Join(s.started, ", ")
}

func (s *standIns) reaches(n node, pod string) {
	n.await(pod, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.Contains(s.started, pod)
	})
}

func (s *standIns) argsOf(pod string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.args[pod]
}

// send returns nil if the request fails. The next round repeats it.
func (s *standIns) send(method, path, body string) []byte {
	request, _ := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	request.Header.Set("Content-Type", map[bool]string{true: "application/merge-patch+json", false: "application/json"}[method == http.MethodPatch])
	response, err := s.client.Do(request)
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

func (s *standIns) setReady(object, status string) {
	s.send("PATCH", "/api/v1/"+object+"/status", `{"status": {"conditions": [{"type": "Ready", "status": "`+status+`"}]}}`)
}

type standInPod struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		NodeName   string
		Containers []struct{ Args []string }
	}
	Status struct{ Phase string }
}

func (s *standIns) runPods() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var pods struct{ Items []standInPod }
	_ = json.Unmarshal(s.send("GET", jobPods, ""), &pods)
	running := map[string]int{}
	for _, p := range pods.Items {
		step, path := p.Metadata.Labels["kubelet-switch/step"], "/api/v1/namespaces/"+p.Metadata.Namespace+"/pods/"+p.Metadata.Name
		name := step + " " + p.Spec.NodeName
		switch {
		case p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" || p.Metadata.DeletionTimestamp != nil:
			continue
		case s.seen[path].IsZero():
			s.seen[path], s.args[name] = time.Now(), strings.Join(p.Spec.Containers[0].Args, " ")
			if step != "survey" {
				s.started, s.gaps = append(s.started, name), append(s.gaps, time.Since(s.lastEnd))
			}
		case time.Since(s.seen[path]) > 200*time.Millisecond:
			fate, later, _ := strings.Cut(s.fates[name], " ")
			if s.run(path, p, fate) {
				s.fates[name], s.lastEnd = cmp.Or(later, fate), time.Now()
			}
		}
		if s.fates[name] != "vanishes" { // the pod outlives its Node
			running[step]++
		}
		s.widest[step] = max(s.widest[step], running[step])
	}
}

// run reports whether the pod has ended.
func (s *standIns) run(path string, p standInPod, fate string) bool {
	status := func(phase, state string) bool {
		return s.send("PATCH", path+"/status", fmt.Sprintf(`{"status": {"phase": %q, "containerStatuses": [{"name": "kubelet-switch", "state": %s}]}}`, phase, state)) != nil
	}
	node, args := "/api/v1/nodes/"+p.Spec.NodeName, p.Spec.Containers[0].Args
	switch code := map[string]int{"download": 1, "refused": 3, "undone": 4, "repair": 5, "killed": 137}[fate]; {
	case code != 0:
		return status("Failed", fmt.Sprintf(`{"terminated": {"exitCode": %d, "message": "[  0.1s] checking\nthe stand-in says: %s\n"}}`, code, fate))
	case fate == "hangs":
		status("Running", `{"running": {}}`)
		return false
	case fate == "no-image":
		status("Pending", `{"waiting": {"reason": "ErrImageNeverPull", "message": "not found"}}`)
		return false
	case fate == "lost":
		return s.send("DELETE", path+"?gracePeriodSeconds=0", "") != nil
	case fate == "vanishes":
		return s.send("DELETE", node, "") != nil
	case !s.work(p.Spec.NodeName, args, fate):
		return false
	case fate == "dies":
		s.setReady("nodes/"+p.Spec.NodeName, "Unknown")
	}
	return status("Succeeded", `{"terminated": {"exitCode": 0}}`)
}

// work does what a command would do. The stand-in for the mirror has the patch release 3 of each minor version.
func (s *standIns) work(name string, args []string, fate string) bool {
	pinned := func(text string) string { return regexp.MustCompile(`^1\.\d+$`).ReplaceAllString(text, "$0.3") }
	node, target, via := "/api/v1/nodes/"+name, pinned(args[1]), []string{}
	for _, arg := range args {
		if list, ok := strings.CutPrefix(arg, "--via="); ok {
			for text := range strings.SplitSeq(list, ",") {
				via = append(via, pinned(text))
			}
		}
	}
	switch {
	case slices.Contains(args, "--publish"):
		var now struct {
			Status struct {
				NodeInfo struct{ KubeletVersion string }
			}
		}
		_ = json.Unmarshal(s.send("GET", node, ""), &now)
		findings, route := map[string]string{"cause": `{"id":"dropped-setting","severity":"error","message":"kubeadm would drop maxPods"}`}[fate], strings.Join(via, `","`)
		verdict := fmt.Sprintf(`{"format":1,"target":%q,"via":["%s"],"time":%q,"findings":[%s],"ready":%t,"kubelet":%q}`,
			target, route, time.Now().Format(time.RFC3339), findings, findings == "", now.Status.NodeInfo.KubeletVersion)
		return s.send("PATCH", node, fmt.Sprintf(`{"metadata": {"annotations": {"kubelet-switch/selected": "1.33", "kubelet-switch/verdict": %q}}}`, verdict)) != nil
	case slices.Contains(args, "--kubeadm-only"):
		return s.send("PATCH", "/api/v1/namespaces/kube-system/pods/kube-apiserver-"+name,
			`{"spec": {"containers": [{"name": "c", "image": "kube-apiserver:v`+append(via, target)[0]+`", "terminationMessagePath": "/x"}]}}`) != nil
	}
	return s.send("PATCH", node+"/status", fmt.Sprintf(`{"metadata": {"annotations": {"kubelet-switch/last-outcome": "switched", "kubelet-switch/last-target": %q}},
		"status": {"nodeInfo": {"kubeletVersion": "v%s"}}}`, target[:strings.LastIndexByte(target, '.')], target)) != nil
}
