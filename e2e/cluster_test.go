//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// These tests have two guests, the real kubeadm and the real Job controller. Nothing of kubelet-switch is installed beforehand.

const (
	fleetFlags = " --yes" + mirror + withConfig
	guarded    = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, volumes: [{name: unused, emptyDir: {}}],
    containers: [{name: c, image: "localhost/pause:1", volumeMounts: [{name: unused, mountPath: /tmp}]}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}`
)

// onSecond runs a function with the second guest in place of the first.
func (n node) onSecond(do func()) {
	n.Setenv("GUEST", "2")
	defer n.Setenv("GUEST", "1")
	do()
}

// bootTwo returns a cluster of two nodes, with a mirror and a Deployment that has a budget. join are more flags for kubeadm join.
func bootTwo(t *testing.T, version, configuration, join string, before func(node)) (node, workstation) {
	n, releases := bootKubeadm(t, version, configuration, before), t.TempDir()
	for _, v := range []string{"1.32.3", "1.33.4", "1.34.3"} {
		n.pack("mirror", releases, realKubelet(v), v)
	}
	n.serve(releases)
	n.importImage()
	if os.Getenv("REUSE") == "" {
		command, keys := n.sh("kubeadm token create --print-join-command"), n.sh("cd /etc/kubernetes/pki; tar -c ca.* sa.* front-proxy-ca.* | base64")
		n.onSecond(func() {
			n.lab("machine")
			n.furnish(version)
			if join != "" {
				n.lab("spawn", "agent2", n.build("controlplane"), labDir("run/control-plane2"), labDir("k8s"), "node2")
				n.sh("echo '" + keys + "' | base64 -d | tar -x -C /etc/kubernetes/pki")
			}
			n.sh(command + join + " --ignore-preflight-errors " + labFaults + " 2>&1")
		})
		n.lab("kubectl", "patch", "node", "node2", "-p", `{"spec": {"taints": []}}`)
		n.create("---\n" + guarded)
	}
	n.onSecond(n.importImage)
	n.await("the second Node", func() bool { return n.get("node node2", readyPath) == "True" })
	n.await("the Deployment", func() bool { return n.get("deployment web", "{.status.readyReplicas}") == "2" })
	return n, n.administrator()
}

// watchReady returns a function that fails if the Deployment has ever had no ready pod.
func (n node) watchReady() (check func()) {
	ctx, stop := context.WithCancel(n.Context())
	seen := make(chan map[string]int)
	go func() {
		counts := map[string]int{}
		for ; ctx.Err() == nil; time.Sleep(3 * time.Second) {
			if out, err := exec.Command("lab/lab", "kubectl", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}").Output(); err == nil {
				counts[string(out)]++
			}
		}
		seen <- counts
	}()
	return func() {
		stop()
		if counts := <-seen; counts[""] > 0 || counts["1"] == 0 {
			n.Error("how often each number of ready pods was seen: ", counts)
		}
	}
}

// awaitWhile waits for a condition, for as long as a process runs.
func awaitWhile(process *os.Process, done func() bool) {
	for ; !done(); time.Sleep(2 * time.Second) {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid)); !bytes.Contains(status, []byte("VmHWM:")) {
			return
		}
	}
}

// switches returns those in the histories of both nodes, and how many pods they have evicted.
func (n node) switches() (all string, evictions int) {
	read := func() {
		for line := range strings.Lines(n.sh("cat /var/lib/kubelet-switch/history.jsonl")) {
			var e struct {
				entry
				Evicted []string
			}
			if err := json.Unmarshal([]byte(line), &e); err != nil {
				n.Fatal(err)
			}
			all, evictions = all+e.Trigger+" "+e.To+" "+e.Outcome+", ", evictions+len(e.Evicted)
		}
		all += "| "
	}
	read()
	n.onSecond(read)
	return all, evictions
}

func (n node) bothRun(version string) {
	n.Helper()
	n.equal("the Nodes", n.get("nodes", "{range .items[*]}{.status.nodeInfo.kubeletVersion} "+readyPath+"{.spec.unschedulable} {end}"), strings.Repeat("v"+version+" True ", 2))
	n.contains(n.kubectl("get --raw /version"), `"gitVersion": "v`+version+`"`)
	n.nothingIsLeft()
	n.await("the namespace to go", func() bool { return n.kubectl("get namespace kubelet-switch --ignore-not-found") == "" })
}

func TestFullClusterWithAWorker(t *testing.T) {
	n, w := bootTwo(t, "1.33.4", initConfig, "", func(node) {})
	n.run("a worker's local setting and an edit of a manifest stop it", func(n node) {
		const manifest, local = "/etc/kubernetes/manifests/kube-scheduler.yaml", "echo 'maxPods: 50' >>" + config
		n.onSecond(func() { n.sh("cp -p " + config + " /root/config.yaml; " + local) })
		defer n.onSecond(func() { n.sh("cp -p /root/config.yaml " + config) })
		n.sh("sed -i '/- kube-scheduler$/a\\    - --v=1' " + manifest)
		defer n.sh("sed -i '/- --v=1$/d' " + manifest)
		w.says(n, "upgrade 1.34"+fleetFlags, 3, "the local setting maxPods [dropped-setting]\n  node2", "[manifest]\n  node1", "did not begin")
		n.contains(n.kubectl("get --raw /version"), `"gitVersion": "v1.33.4"`)
	})
	n.run("one command, with a pod that is lost on the way", func(n node) {
		defer n.watchReady()()
		process, ends := w.begin(n, "upgrade 1.34"+fleetFlags)
		awaitWhile(process, func() bool { return n.get("node node2", "{.spec.unschedulable}") != "" })
		n.exit(exec.Command("lab/lab", "kubectl", "-n", "kubelet-switch", "delete", "pods", "--all", "--wait=false"))
		ends(0, "Every node is upgraded to 1.34")
		n.bothRun("1.34.3")
		all, _ := n.switches()
		n.equal("the histories", all, "kubeadm 1.34 upgraded, upgrade 1.34 switched, | kubeadm 1.34 upgraded, upgrade 1.34 switched, | ")
	})
}

// TestFullClusterOfTwoControlPlanes has an external etcd, since two members of its own would lose their quorum at each restart.
func TestFullClusterOfTwoControlPlanes(t *testing.T) {
	const etcd = "http://192.0.2.1:12379"
	configuration := strings.NewReplacer(
		"etcd: {local: {imageTag: 3.4.16}}", "etcd: {external: {endpoints: ['"+etcd+"']}}\ncontrolPlaneEndpoint: 192.0.2.10:6443",
		"{name: node-monitor-grace-period, value: 90s}, ", "",
		`{name: leader-elect, value: "false"}`, `{name: leader-elect-lease-duration, value: 45s}, {name: leader-elect-renew-deadline, value: 40s}`,
	).Replace(initConfig)
	n, w := bootTwo(t, "1.33.4", configuration, " --control-plane --apiserver-advertise-address 192.0.2.11", func(n node) {
		n.lab("spawn", "etcd", labDir("k8s/tools/bin/etcd"), "--data-dir="+labDir("run/etcd"), "--unsafe-no-fsync", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd)
	})
	defer n.watchReady()()
	w.says(n, "upgrade 1.34"+fleetFlags, 0, "2. run kubeadm upgrade node on the other control-plane nodes", "Every node is upgraded to 1.34")
	n.bothRun("1.34.3")
	n.equal("the API servers", n.get("-n kube-system pods -l component=kube-apiserver", "{.items[*].spec.containers[0].image}"), "localhost/kube-apiserver:v1.34.3 localhost/kube-apiserver:v1.34.3")
	n.sh("ls /var/lib/kubelet-switch/etcd/*")
}

// bootBehind returns a cluster at 1.31.
func bootBehind(t *testing.T) (node, workstation) {
	return bootTwo(t, "1.31.4", initConfig, "", func(node) {})
}

func TestFullRoute(t *testing.T) {
	n, w := bootBehind(t)
	defer n.watchReady()()
	began := time.Now()
	process, ends := w.begin(n, "upgrade 1.34"+fleetFlags)
	awaitWhile(process, func() bool {
		return strings.Contains(n.get("-n kube-system configmap kubeadm-config", "{.data}"), "v1.32.3")
	})
	_ = process.Kill()
	ends(-1, "with 2 drains", "3. run kubeadm upgrade apply on node1 for 1.34.3")
	w.says(n, "upgrade 1.34"+fleetFlags, 0, "Every node is upgraded to 1.34")
	took := time.Since(began)
	n.bothRun("1.34.3")
	all, evictions := n.switches()
	n.equal("the histories", all, "kubeadm 1.32 upgraded, kubeadm 1.33 upgraded, kubeadm 1.34 upgraded, upgrade 1.34 switched, | kubeadm 1.34 upgraded, upgrade 1.34 switched, | ")
	fmt.Printf("BENCH one route from 1.31 to 1.34, with a second survey: %d drains, %d evictions, %s\n", strings.Count(all, "switched"), evictions, took)
	n.equal("the kubelets in between, in the store", n.sh("find "+stored+" -name 'v1.3[23]*'"), "")
	n.onSecond(func() { // kubeadm accepts the files of the node that has skipped two versions
		n.installPackages("kubeadm", "kubeadm='1.34.3-*'")
		n.sh("kubeadm upgrade node 2>&1; kubelet-switch restart")
	})
}

// TestBenchSingleUpgrades is the baseline for TestFullRoute.
func TestBenchSingleUpgrades(t *testing.T) {
	n, w := bootBehind(t)
	began := time.Now()
	for _, minor := range []string{"1.32", "1.33", "1.34"} {
		w.says(n, "upgrade "+minor+fleetFlags, 0)
		all, evictions := n.switches()
		fmt.Printf("BENCH single upgrades from 1.31 to %s: %d drains, %d evictions, %s\n", minor, strings.Count(all, "switched"), evictions, time.Since(began))
	}
}
