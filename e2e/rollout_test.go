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
	"time"
)

// workstation runs the kubectl plugin as a user with the least rights, whose token comes from an exec plugin.
type workstation struct{ plugin, kubeconfig, context string }

// administrator has all rights.
func (n node) administrator() workstation {
	w := workstation{filepath.Join(n.TempDir(), "kubectl-kubelet_switch"), labDir("run/kube/admin.conf"), n.kubectl("config current-context")}
	build := exec.Command("go", "build", "-trimpath", "-o", w.plugin, "../cmd/kubectl-kubelet_switch")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	n.must(build)
	return w
}

func (n node) workstation() workstation {
	w := workstation{n.administrator().plugin, filepath.Join(n.TempDir(), "config"), "lab"}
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
	cmd := n.outside(append([]string{w.plugin, "--kubeconfig", w.kubeconfig, "--context=" + w.context}, strings.Fields(args)...)...)
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		n.Fatal(err)
	}
	n.Cleanup(func() { _ = cmd.Process.Kill() })
	return cmd.Process, func(code int, wants ...string) string {
		n.Helper()
		_ = cmd.Wait()
		n.Logf("%s\n%s", args, out.Bytes()[max(0, out.Len()-8000):])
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

// allow gives the workstation's user the rights that packaging/fleet/rbac.yaml lists.
func (n node) allow() {
	n.kubectl("apply -f ../packaging/fleet/rbac.yaml")
	n.kubectl("create clusterrolebinding operator --clusterrole kubelet-switch --serviceaccount default:operator")
	n.kubectl("-n kubelet-switch create rolebinding operator --role kubelet-switch --serviceaccount default:operator")
}

func (n node) nothingIsLeft() {
	n.Helper()
	n.await("the Jobs and the Lease to go", func() bool {
		return n.kubectl("get jobs,pods -A -l kubelet-switch/job -o name")+n.kubectl("-n kube-system get lease kubelet-switch --ignore-not-found") == ""
	})
}

func standInNode(name, kubelet, labels string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": %[1]q, %s}},
		"status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v%s"}}}`, name, labels, kubelet)
}

// addPod adds a pod that is ready, and that no kubelet runs.
func (s *standIns) addPod(n node, namespace, name, node, labels, image string) {
	n.await("the pod "+name, func() bool {
		return s.send("POST", "/api/v1/namespaces/"+namespace+"/pods", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%s}}, "spec": {"nodeName": %q,
			"automountServiceAccountToken": false, "containers": [{"name": "c", "image": %q, "terminationMessagePath": "/x"}]}}`, name, labels, node, image)) != nil
	})
	s.setReady("namespaces/"+namespace+"/pods/"+name, "True")
}

// bootFleet has three control-plane nodes, one with only the old role label, and workers in two zones.
func bootFleet(t *testing.T, version string, workers int) (node, *standIns, workstation) {
	n, s := bootStandIns(t, version)
	var nodes strings.Builder
	for i := range workers {
		nodes.WriteString(standInNode(fmt.Sprintf("w%02d", i), version, fmt.Sprintf(`"worker": "", "topology.kubernetes.io/zone": "%c"`, 'a'+2*i/workers)))
	}
	for name, role := range map[string]string{"cp1": "control-plane", "cp2": "control-plane", "cp3": "master"} {
		nodes.WriteString(standInNode(name, version, `"node-role.kubernetes.io/`+role+`": ""`))
		s.addPod(n, "kube-system", "kube-apiserver-"+name, name, `"tier": "control-plane", "component": "kube-apiserver"`, "kube-apiserver:v"+version)
	}
	n.create(nodes.String())
	return n, s, n.workstation()
}

// TestCIRollout has a real API server and Job controller, and stand-ins for the nodes.
func TestCIRollout(t *testing.T) {
	n, s, w := bootFleet(t, "1.33.4", 14)
	const upgrade = "upgrade 1.34 --yes --concurrency 5"
	n.run("missing rights", func(n node) {
		w.says(n, upgrade, 1, "you may not", "create jobs in kubelet-switch", "list nodes")
		n.allow()
	})
	n.run("a survey goes on past a node that can't pull the image", func(n node) {
		s.set("survey w03", "no-image")
		w.says(n, "survey 1.34", 3, "installs kubelet-switch on cp1", "of 17 nodes: 16 ready, 1 not ready", "can't pull the image localhost/kubelet-switch:")
		n.contains(s.argsOf("survey cp1")+"\n"+s.argsOf("survey w13"), "upgrade 1.34 ", "--apply\nupgrade 1.34.3 ", "--dry-run --drain")
		s.set("survey w03", "")
		n.nothingIsLeft()
	})
	n.run("a node that becomes Ready during a survey is checked, whether or not it has an old verdict", func(n node) {
		s.setReady("nodes/w03", "False")
		s.setReady("nodes/w04", "False")
		s.set("survey cp1", "hangs")
		s.set("survey w04", "cause")
		defer s.set("survey w04", "")
		_, ends := w.begin(n, "survey 1.34")
		n.await("the first Job", func() bool { return n.kubectl("get pods -A -l kubelet-switch/job -o name") != "" })
		s.setReady("nodes/w03", "True")
		s.setReady("nodes/w04", "True")
		s.set("survey cp1", "")
		ends(3, "of 17 nodes: 16 ready, 1 not ready", "kubeadm would drop maxPods [dropped-setting]\n  w04")
		n.nothingIsLeft()
	})
	n.run("a cause stops the upgrade before anything moves", func(n node) {
		s.set("survey w05", "cause")
		s.addPod(n, "default", "db", "w06", `"app": "db"`, "db")
		n.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}}")
		w.says(n, upgrade, 3, "kubeadm would drop maxPods [dropped-setting]", "default/db allows no eviction of default/db [disruption-budget]", "did not begin")
		n.equal("the pods", s.began(), "")
		s.set("survey w05", "")
	})
	n.run("a dry run", func(n node) {
		plans := w.says(n, "upgrade 1.34 --dry-run", 0, "--apply")
		n.equal("the number of Plans", fmt.Sprint(strings.Count(plans, "kind: Plan")), "5")
		w.says(n, "upgrade 1.34 --dry-run --kubelet-only", 3, "no kubelet may be newer")
	})
	n.run("a second rollout is refused, and none starts after Ctrl-C", func(n node) {
		s.set("kubeadm cp2", "hangs")
		process, ends := w.begin(n, upgrade)
		s.reaches(n, "kubeadm cp2")
		w.says(n, "upgrade 1.34.3 --yes", 1, "another rollout is in progress: fleet upgrade 1.34 on")
		_ = process.Signal(os.Interrupt)
		if out := ends(1, "1. run kubeadm upgrade apply on cp1 for 1.34.3", "the nodes at work finish their step (cp2), no other node starts"); strings.Contains(out, "nothing was changed") {
			n.Fatal(out)
		}
		n.equal("the pods", s.began(), "apply cp1, kubeadm cp2")
	})
	n.run("the same command goes on, through a restart of the API server and a lost pod, and stops at the canary", func(n node) {
		s.set("control-plane cp1", "lost killed succeeds")
		s.set("control-plane cp2", "hangs")
		s.set("canary w00", "vanishes")
		s.set("canary w01", "refused")
		_, ends := w.begin(n, upgrade)
		s.set("kubeadm cp2", "")
		s.reaches(n, "control-plane cp1")
		first := s.argsOf("control-plane cp1")
		s.reaches(n, "control-plane cp2")
		n.equal("the request, with its id", s.argsOf("control-plane cp1"), first)
		n.lab("stop", "api1")
		n.lab("api", "1", "1.34.3")
		s.set("control-plane cp2", "")
		ends(3, "waiting for the API server", "stopped at the node w01: the stand-in says: refused")
		n.equal("the pods", s.began(), "kubeadm cp3, control-plane cp1, control-plane cp1, control-plane cp1, control-plane cp2, control-plane cp3, canary w00, canary w01")
		n.contains(s.argsOf("canary w01"), "upgrade 1.34.3 ", "--drain-timeout=10m0s --soak=2m0s")
	})
	n.run("each node that needs repair is named, and the other zone waits", func(n node) {
		s.set("canary w01", "download succeeds")
		for _, name := range []string{"w03", "w04", "w05"} {
			s.set("workers "+name, "repair")
		}
		w.says(n, upgrade, 5, "node w03: the stand-in says: repair", "node w04: ", "node w05: ")
		n.equal("the pods", fmt.Sprint(slices.Sorted(strings.SplitSeq(s.began(), ", "))), "[canary w01 canary w01 workers w02 workers w03 workers w04 workers w05 workers w06]")
		n.nothingIsLeft()
	})
	n.run("some nodes, a time limit, and the rest", func(n node) {
		for _, name := range []string{"w03", "w04", "w05"} {
			s.set("workers "+name, "")
		}
		w.says(n, upgrade+" -l kubernetes.io/hostname=w03", 0, "The selected nodes are upgraded to 1.34. That leaves out 9 nodes")
		w.says(n, upgrade+" --until 1ms", 3, "no other node was started")
		n.equal("the pods", s.began(), "canary w03")
		w.says(n, upgrade, 0, "Every node is upgraded to 1.34")
		w.says(n, "1.34", 0, "16 already there")
		n.nothingIsLeft()
		s.mu.Lock()
		defer s.mu.Unlock()
		n.equal("the most nodes at a time", fmt.Sprint(s.widest), "map[apply:1 canary:1 control-plane:1 kubeadm:1 survey:10 workers:5]")
	})
}

// TestFullRolloutMishaps has the scenarios with stand-in nodes that have to wait.
func TestFullRolloutMishaps(t *testing.T) {
	n, s, w := bootFleet(t, "1.31.4", 8)
	n.allow()
	const upgrade = "upgrade 1.35 --yes"
	n.run("a Plan of the last release", func(n node) {
		n.apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: plans.upgrade.cattle.io}, spec: {group: upgrade.cattle.io, scope: Namespaced,
			names: {plural: plans, kind: Plan}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
		n.kubectl("wait --for condition=Established crd plans.upgrade.cattle.io")
		n.kubectl("create namespace system-upgrade")
		n.kubectl("create -f ../packaging/fleet/plan-canary.yaml")
		n.administrator().says(n, upgrade, 1, "kubectl -n system-upgrade delete plan kubelet-switch-1.34-canary")
	})
	n.run("a namespace that is made and deleted, and one that admits no Job", func(n node) {
		for range 2 {
			n.administrator().says(n, "survey 1.35 -n own", 0, "can be fully checked only in its turn: run kubeadm upgrade apply on cp1 for 1.33.3")
		}
		n.await("the namespace to go", func() bool { return n.get("namespace own", "{.metadata.name}") == "" })
		n.apply("{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: baseline}}}")
		n.administrator().says(n, "survey 1.35 -n strict", 1, "admits no privileged pod")
		n.kubectl("label namespace strict pod-security.kubernetes.io/enforce-")
		n.kubectl("-n strict create quota none --hard pods=0")
		n.await("the quota to take effect", func() bool { return n.get("-n strict quota none", "{.status.used.pods}") == "0" })
		n.administrator().says(n, "survey 1.35 -n strict", 1, "the Job controller can't create a pod", "quota")
		n.nothingIsLeft()
	})
	n.run("a namespace that takes over a minute to go", func(n node) {
		n.kubectl("create namespace slow")
		n.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: slow, finalizers: [example.com/hold]}}")
		n.kubectl("delete namespace slow --wait=false")
		_, ends := n.administrator().begin(n, "survey 1.35 -n slow")
		time.Sleep(70 * time.Second)
		n.lab("kubectl", "-n", "slow", "patch", "configmap", "held", "-p", `{"metadata": {"finalizers": null}}`)
		ends(0, "waiting for the namespace slow to be deleted", "example.com/hold")
	})
	n.run("killed after the first apply, with an API server that is not ready", func(n node) {
		s.set("kubeadm cp2", "hangs")
		process, ends := w.begin(n, upgrade)
		s.reaches(n, "kubeadm cp2")
		_ = process.Kill()
		ends(-1, "with 22 drains", "fully checked only just before this step")
		s.setReady("namespaces/kube-system/pods/kube-apiserver-cp1", "False")
		s.set("kubeadm cp2", "")
		s.began()
		process, ends = w.begin(n, upgrade)
		time.Sleep(45 * time.Second)
		_ = process.Signal(os.Interrupt)
		ends(1, "asking whether this rollout still runs", "cp1: its kube-apiserver is not ready")
		n.equal("the pods", s.began(), "")
		s.setReady("namespaces/kube-system/pods/kube-apiserver-cp1", "True")
	})
	n.run("a node that dies after its Job stops the rollout", func(n node) {
		s.set("workers w01", "dies")
		w.says(n, upgrade, 3, "stopped at the node w01: it was upgraded, and its Node is not Ready")
		kubeadm := "apply cp1, kubeadm cp2, kubeadm cp3, "
		n.equal("the pods", s.began(), "kubeadm cp3, "+kubeadm+kubeadm+"control-plane cp1, control-plane cp2, control-plane cp3, canary w00, workers w01")
		n.contains(s.argsOf("apply cp1")+s.argsOf("canary w00"), "upgrade 1.35.3 ", "--via=1.34.3", "upgrade 1.34.3 ")
		w.says(n, upgrade, 3, "its Node is not Ready (Ready=Unknown)", "did not begin")
		s.setReady("nodes/w01", "True")
		s.set("workers w01", "")
	})
	n.run("a second run does not wait for a dead node", func(n node) {
		s.set("workers w02", "hangs")
		process, ends := w.begin(n, upgrade)
		s.reaches(n, "workers w02")
		_ = process.Signal(os.Interrupt)
		ends(1)
		s.setReady("nodes/w02", "Unknown")
		w.says(n, upgrade, 3, "stopped at the node w02: its kubelet has stopped posting its status")
		s.setReady("nodes/w02", "True")
		s.set("workers w02", "")
		w.says(n, upgrade+" --concurrency 4", 0, "Every node is upgraded to 1.35")
		n.nothingIsLeft()
	})
	n.run("a patch release without a drain", func(n node) {
		w.says(n, "upgrade 1.36 --yes --no-drain", 2, "is for a patch release")
		w.says(n, "upgrade 1.35.4 --yes --no-drain --soak 5m", 0, "with 0 drains")
		n.contains(s.argsOf("canary w00"), "--add --no-drain --soak=5m0s")
	})
}
