//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// workstation runs the kubectl plugin as a user with the least rights, whose token comes from an exec plugin.
type workstation struct{ plugin, kubeconfig string }

func (n node) workstation() workstation {
	w := workstation{filepath.Join(n.TempDir(), "kubectl-kubelet_switch"), filepath.Join(n.TempDir(), "config")}
	build := exec.Command("go", "build", "-trimpath", "-o", w.plugin, "../cmd/kubectl-kubelet_switch")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	n.must(build)
	n.kubectl("create serviceaccount operator")
	credential := `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "` + n.kubectl("create token operator") + `"}}`
	if err := os.WriteFile(w.kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config,
  clusters: [{name: lab, cluster: {server: "https://192.0.2.1:6443", certificate-authority: %q}}], contexts: [{name: lab, context: {cluster: lab, user: operator}}],
  users: [{name: operator, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: echo, args: [%q]}}}]}`, labDir("run/pki/ca.crt"), credential), 0o600); err != nil {
		n.Fatal(err)
	}
	return w
}

// begin starts the plugin. ends waits for it, checks its exit code and what it has printed, and returns that.
func (w workstation) begin(n node, args string) (process *os.Process, ends func(code int, wants ...string) string) {
	cmd := n.outside(append([]string{w.plugin, "--kubeconfig", w.kubeconfig, "--context", "lab"}, strings.Fields(args)...)...)
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		n.Fatal(err)
	}
	n.Cleanup(func() { _ = cmd.Process.Kill() })
	return cmd.Process, func(code int, wants ...string) string {
		n.Helper()
		_ = cmd.Wait()
		n.contains(fmt.Sprintln(&out, "exit", cmd.ProcessState.ExitCode()), append(wants, fmt.Sprintln("exit", code))...)
		return out.String()
	}
}

func (w workstation) says(n node, args string, code int, wants ...string) string {
	n.Helper()
	_, ends := w.begin(n, args)
	return ends(code, wants...)
}

func (n node) create(objects string) {
	create := n.outside("kubectl", "create", "--validate=false", "-f", "-")
	create.Stdin = strings.NewReader(objects)
	n.must(create)
}

func (n node) allowPlans() {
	n.kubectl("apply -f testdata/plans.yaml")
	n.kubectl("wait --for condition=Established crd plans.upgrade.cattle.io")
}

func (n node) nothingIsLeft() {
	n.Helper()
	if left := n.get("-n system-upgrade plans", "{.items[*].metadata.name}") + n.get("nodes", "{.items[*].metadata.labels}"); strings.Contains(left, "kubelet-switch") {
		n.Fatal("a Plan or a label is left: ", left)
	}
}

// TestCIRollout has a real API server, and a stand-in for the controller and the nodes.
func TestCIRollout(t *testing.T) {
	n := node{t}
	n.lab("cluster")
	t.Cleanup(func() { n.lab("down") })
	var nodes strings.Builder
	var workers []string
	add := func(name, label string) {
		fmt.Fprintf(&nodes, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": %[1]q, %q: ""}},
			"status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1.33.4"}}}`, name, label)
	}
	for i := range 50 {
		workers = append(workers, fmt.Sprintf("w%02d", i))
		add(workers[i], "worker")
	}
	for _, name := range []string{"cp1", "cp2", "cp3"} {
		add(name, "node-role.kubernetes.io/control-plane")
	}
	n.create(nodes.String())
	w := n.workstation()
	const upgrade = "upgrade 1.34 --yes --concurrency 5"

	n.run("missing rights, and a missing controller", func(n node) {
		w.says(n, upgrade, 1, "you may not", "create plans", "list nodes")
		n.kubectl("apply -f testdata/operator.yaml")
		w.says(n, upgrade, 1, "system-upgrade-controller is not installed")
		n.allowPlans()
		w.says(n, "survey 1.34", 1, "has not taken up the Plan")
		watches := slices.DeleteFunc(requests(n), func(request string) bool { return !strings.HasPrefix(request, "watch ") })
		n.equal("the number of watches while nothing happens", fmt.Sprint(len(watches)), "2")
		n.nothingIsLeft()
	})
	c := n.standInController()
	n.run("a survey", func(n node) {
		c.set("survey w03", "no image")
		w.says(n, "survey 1.34", 1, "w03 can't pull the image localhost/kubelet-switch:", "--image")
		n.nothingIsLeft()
		c.set("survey w03", "undone")
		w.says(n, "survey 1.34 -l worker", 3, "of 50 nodes: 49 ready", "the stand-in was undone")
		c.set("survey w03", "")
		n.nothingIsLeft()
	})
	n.run("a dry run", func(n node) {
		plans := w.says(n, "upgrade 1.34 --dry-run", 0, "--apply")
		n.equal("the number of Plans", fmt.Sprint(strings.Count(plans, "kind: Plan")), "5")
		if plans = w.says(n, "upgrade 1.34 --dry-run --kubelet-only", 0, "- use"); strings.Contains(plans, "kubeadm") {
			n.Fatal(plans)
		}
		n.nothingIsLeft()
	})
	began := func() []string {
		return slices.DeleteFunc(c.pods(), func(pod string) bool { return strings.HasPrefix(pod, "survey") })
	}
	reaches := func(n node, pod string) { n.await(pod, func() bool { return slices.Contains(began(), pod) }) }
	order := []string{"apply cp1", "kubeadm cp2", "kubeadm cp3", "control-plane cp1", "control-plane cp2", "control-plane cp3", "canary w00"}
	n.run("Ctrl-C", func(n node) {
		c.set("kubeadm cp2", "hangs")
		process, ends := w.begin(n, upgrade)
		reaches(n, "kubeadm cp2")
		_ = process.Signal(os.Interrupt)
		ends(1, "of 53 nodes: 53 ready", "1. run kubeadm upgrade apply on cp1", "the same command does the rest")
	})
	n.run("the same command goes on, rides out the API server's restart, and stops at the canary", func(n node) {
		c.set("control-plane cp2", "hangs")
		c.set("canary w00", "refused")
		_, ends := w.begin(n, upgrade)
		c.set("kubeadm cp2", "")
		reaches(n, "control-plane cp2")
		n.lab("stop", "api1")
		n.lab("api", "1", "1.34.3")
		c.set("control-plane cp2", "")
		ends(3, "waiting for the API server", "stopped at the node w00: the stand-in was refused")
		n.equal("the order", fmt.Sprint(began()), fmt.Sprint(order))
	})
	n.run("it stops at a worker that was undone", func(n node) {
		c.set("canary w00", "")
		c.set("workers w18", "undone")
		w.says(n, upgrade+" -o json", 4, `"survey": null`, `"node": "w18"`, `"cause": "the stand-in was undone"`)
		n.equal("a later worker's kubelet", n.get("node w30", "{.status.nodeInfo.kubeletVersion}"), "v1.33.4")
	})
	n.run("the rest", func(n node) {
		c.set("workers w18", "")
		w.says(n, upgrade, 0, "Every node is upgraded to 1.34")
		w.says(n, "1.34", 0, "53 already there")
		n.nothingIsLeft()
		n.equal("the order", fmt.Sprint(began()[:9]), fmt.Sprint(append(order, "canary w00", "workers w01")))
		c.mu.Lock()
		defer c.mu.Unlock()
		n.equal("the most nodes at a time", fmt.Sprint(c.widest), "map[apply:1 canary:1 control-plane:1 kubeadm:1 survey:10 workers:5]")
	})
}
