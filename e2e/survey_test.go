//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// outside returns a command on the lab's network, with the administrator's kubeconfig and the kubectl plugin on its PATH.
func (n node) outside(args ...string) *exec.Cmd {
	plugins := n.TempDir()
	program, _ := filepath.Abs(product)
	if err := os.Symlink(program, filepath.Join(plugins, "kubectl-kubelet_switch")); err != nil {
		n.Fatal(err)
	}
	cmd := exec.Command("ip", append([]string{"netns", "exec", filepath.Base(labDir())}, args...)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+labDir("run", "kube", "admin.conf"), "HOME="+plugins, "PATH="+plugins+":"+labDir("k8s", "tools", "bin")+":"+os.Getenv("PATH"))
	return cmd
}

func (n node) fleet(code int, target string, wants ...string) {
	n.Helper()
	stdout, stderr, got := n.exit(n.outside("kubectl", "kubelet-switch", target))
	n.contains(fmt.Sprint(stdout, stderr, "exit ", got), append(wants, fmt.Sprint("exit ", code))...)
}

func isSurveyed(n node) {
	n.start("1.33")
	n.kubectl("annotate node node1 kubelet-switch/verdict-")
	n.fleet(3, "1.34", "1 never checked", "ok, 1 behind")

	good := n.sh("cat "+config) + "\n"
	n.keep(config)
	n.write(config, good+"maxPods: lots\n")
	n.ks(3, "check 1.34 --publish")
	n.fleet(3, "1.34", "1 not ready", "1 node: kubelet 1.34", "maxPods", "[config]")

	checked := n.annotation("setup")
	n.write(config, good)
	n.await("the edit to be noticed", func() bool { return n.annotation("setup") != checked })
	n.fleet(3, "1.34", "1 stale")
	n.idle()
	asked := len(requests(n))
	n.sh("systemctl start kubelet-switch-metrics.service")
	n.onlyReads(asked)

	n.ks(0, "check 1.34 --publish")
	n.fleet(0, "1.34", "1 ready")
	n.fleet(0, "1.33", "1 already there")
}

// realisticNode returns a Node as large as that of a worker with dozens of images. The server adds its managed fields.
func realisticNode(i int) string {
	var images, conditions, labels []string
	for j := range 40 {
		images = append(images, fmt.Sprintf(`{"names": ["localhost/team/app-%d@sha256:%064x", "localhost/team/app-%[1]d:v1.2.3"], "sizeBytes": 123456789}`, j, i*100+j))
	}
	for _, kind := range []string{"NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure", "Ready"} {
		conditions = append(conditions, fmt.Sprintf(`{"type": %q, "status": "True", "reason": "KubeletSaysSo", "message": "kubelet is posting this status",
			"lastHeartbeatTime": "2026-01-01T00:00:00Z", "lastTransitionTime": "2026-01-01T00:00:00Z"}`, kind))
	}
	for j := range 15 {
		labels = append(labels, fmt.Sprintf(`"example.com/label-%d": "value-%d"`, j, i%7))
	}
	verdict := fmt.Sprintf(`{"format":1,"target":"1.34.3","time":"2026-01-01T00:00:00Z","kubelet":"v1.33.4","findings":[{"id":"flag","severity":"error","message":"kubelet 1.34 has no flag --old-%d"}]}`, i%5)
	const amounts = `{"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "200Gi", "hugepages-2Mi": "0"}`
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-%04d", "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": "node-%04[1]d", %s}, "annotations": {"kubelet-switch/verdict": %q}},
		"status": {"capacity": %s, "allocatable": %[4]s, "conditions": [%s], "images": [%s], "nodeInfo": {"kubeletVersion": "v1.33.4"}}}`,
		i, strings.Join(labels, ","), verdict, amounts, strings.Join(conditions, ","), strings.Join(images, ","))
}

func TestBenchFleet(t *testing.T) {
	const nodes = 5000
	n, s := bootStandIns(t, "1.34.3")
	var all strings.Builder
	for i := range nodes {
		all.WriteString(realisticNode(i))
	}
	n.create(all.String())
	fmt.Printf("BENCH a Node has %d bytes\n", len(n.kubectl("get --raw /api/v1/nodes/node-0001")))
	n.fleet(3, "1.34", "1000 nodes: kubelet 1.34 has no flag --old-4", "5000 not ready")

	// GNU time gives the peak of its child alone.
	measure := func(command string) (time.Duration, string) {
		start := time.Now()
		peak := n.must(n.outside("sh", "-c", "/usr/bin/time -q -f %M "+command+" 2>&1 >/dev/null; true"))
		return time.Since(start), peak
	}
	var ours, baseline []time.Duration
	for range 3 {
		took, peak := measure("kubectl-kubelet_switch 1.34")
		theirs, theirPeak := measure("kubectl get nodes -o json")
		ours, baseline = append(ours, took), append(baseline, theirs)
		fmt.Printf("BENCH peak memory of fleet %s kB, aim 100000; of kubectl %s kB\n", peak, theirPeak)
	}
	report("fleet, 5000 nodes", ours, baseline, 1)
	benchRollout(n, s)
}

// benchRollout measures a survey that waits for ten nodes, the rest of it, and the first nodes of an upgrade.
func benchRollout(n node, s *standIns) {
	w := n.workstation()
	n.allow()
	for i := range 10 {
		s.set(fmt.Sprintf("survey node-%04d", i), "hangs")
	}
	s.set("workers node-0050", "refused")
	began := time.Now()
	process, ends := w.begin(n, "upgrade 1.34.3 --kubelet-only --yes")
	n.await("ten Jobs", func() bool { return s.argsOf("survey node-0009") != "" })
	for _, wait := range []time.Duration{5 * time.Second, 2 * time.Minute} {
		time.Sleep(wait)
		fmt.Printf("BENCH requests of a survey of 5000 nodes, after waiting another %v: %d\n", wait, len(requests(n)))
	}
	for i := range 10 {
		s.set(fmt.Sprintf("survey node-%04d", i), "")
	}
	var peak string
	for ; ; time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
		_, rest, running := strings.Cut(string(status), "VmHWM:")
		if !running {
			break
		}
		peak = strings.Fields(rest)[0]
	}
	ends(3, "5000 ready", "stopped at the node node-0050")
	fmt.Printf("BENCH the survey and 50 nodes: %s, %d requests; peak memory %s kB, aim 100000\n", time.Since(began), len(requests(n)), peak)
	fmt.Printf("BENCH from one node's end to the next one's pod: median %s, most %s, aim 2s\n", median(s.gaps[1:]), slices.Max(s.gaps[1:]))
}
