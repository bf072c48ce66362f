//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// TestFullWorkload checks what the product reports against what happens to real pods. A DaemonSet's pod runs throughout.
func TestFullWorkload(t *testing.T) {
	n := boot(t, "1.34.3", "1.33")
	n.copyProduct()
	n.settled(n.selected())
	n.ks(0, "install")
	n.workload("DaemonSet", "agent")
	n.run("kept, restarted and rejected", podsAreCompared)
	n.run("an API outage in a drained switch", apiOutage)
	n.run("a binary is removed in mid-switch", binaryIsRemoved)
	n.run("a start that would fail", statusSeesDrift)
	n.run("a kubelet that keeps dying", statusSeesDeaths)
	n.run("a death that the journal reads late", lateJournal)
	n.run("a busy node", busyNode)
	n.run("a death in the soak, and another's stop", soakAndStop)
	n.run("a drain that fails names what it evicted", drainNamesEvicted)
	n.run("1.30 to 1.31", everyContainerRestarts)
	n.run("a static pod whose image is gone", staticPodIsLost)
}

// slowPodSpec takes long to stop, as one with the default grace period does: its process ignores SIGTERM.
var slowPodSpec = strings.Replace(podSpec, "terminationGracePeriodSeconds: 1, ", "", 1)

func podsAreCompared(n node) {
	n.start("1.33")
	n.kubectl("label node node1 fits=yes")
	n.pod("misfit", strings.Replace(podSpec, "{", `{nodeSelector: {fits: "yes"}, `, 1))
	n.staticPod("static", podSpec)
	n.kubectl("label node node1 fits-")
	n.keep(config)
	n.sh(appendConfig(`systemReserved: {cpu: 100m}\n`))
	cpus, fewer := n.sh("nproc"), n.sh("echo $(($(nproc) * 1000 - 100))m")
	d := n.ks(0, "use 1.34 --ignore pod-rejected")
	n.finds(d, "warning", "allocatable", "cpu from "+cpus+" to "+fewer)
	n.equal("the pods", fmt.Sprint(d.Pods), "&{1 [default/static-node1] [default/misfit] []}")
	n.finds(d, "warning", "workload", "default/misfit", "NodeAffinity")
	n.contains(n.events("KubeletSwitched"), "1 kept", "restarted: default/static-node1", "rejected: default/misfit", "allocatable cpu "+cpus+" to "+fewer)
	n.contains(n.sh("kubelet-switch history"), "1 pod kept; 1 pod restarted; 1 pod rejected", "allocatable cpu "+cpus+" to "+fewer)
}

func apiOutage(n node) {
	from, target := n.selected(), n.other()
	s := n.reach("use --drain --timeout 30s "+target, "restarting")
	n.lab("stop", "api1")
	s.until("\x00")
	n.lab("api", "1", "1.34.3")
	n.contains(n.end(s, 4), "waiting for the API server", "may still be cordoned")
	n.await("the cordon to go, and the cluster to be told", func() bool {
		return n.cordon()+n.annotation("last-outcome") == "rolled-back" && strings.Contains(n.events("KubeletSwitchUndone"), "the API server")
	})
	n.await("the timer to end", func() bool { return n.sh("systemctl list-units --all --no-legend 'kubelet-switch-retry*'") == "" })
	n.awaitOn(from)
	n.ks(0, "check --unattended "+target) // the target was not blamed
}

func binaryIsRemoved(n node) {
	from, target := n.selected(), n.other()
	s := n.reach("use "+target, "runs; waiting")
	pid := n.pid()
	n.sh("mv /usr/bin/kubelet" + from + " /root; pkill -INT -f '^kubelet-switch use'")
	n.contains(n.end(s, 0), from+" is no longer installed", "Switched")
	n.equal("the kubelet", n.pid(), pid)
	n.on(target)

	n.sh("mv /root/kubelet" + from + " /usr/bin")
	s = n.reach("use "+from, "runs; waiting")
	n.sh("mv /usr/bin/kubelet" + from + " /root")
	n.Cleanup(func() { n.sh("mv /root/kubelet" + from + " /usr/bin") })
	n.contains(n.end(s, 4), from+" was removed during the switch")
	n.on(target)
}

func statusSeesDrift(n node) {
	n.ks(0, "status")
	n.keep(config)
	n.sh(appendConfig(`maxPods: lots\n`))
	n.equal("the file named", n.finds(n.ks(3, "status"), "error", "config", "could not start again", "maxPods").File, config)
}

func statusSeesDeaths(n node) {
	const dropIn = "/run/systemd/system/kubelet.service.d"
	n.write(dropIn+"/test.conf", "[Service]\nRestartSec=1\nExecStartPost=/bin/sh -c '(sleep 25; echo \"Error: told to die\"; sleep 1; kill -KILL $MAINPID) &'\n")
	n.sh("systemctl daemon-reload; systemctl restart kubelet")
	n.Cleanup(func() {
		n.sh("rm -r " + dropIn + "; systemctl daemon-reload; systemctl restart kubelet")
		n.settled(n.selected())
		n.ks(0, "status")
	})
	n.await("two deaths", func() bool { return n.sh("systemctl show -P NRestarts kubelet") == "2" })
	var all string
	for range 8 {
		d := n.ks(3, "status")
		n.contains(d.text+n.sh("kubelet-switch status -o prometheus; sleep 2"), "its last error: told to die", "selected_running 0")
		all += d.text
	}
	n.contains(all, `"id": "unstable"`)
}

// lateJournal pauses journald until the unit has failed, to simulate a busy node.
func lateJournal(n node) {
	const dropIn = "/run/systemd/system/kubelet.service.d"
	n.write(dropIn+"/test.conf", "[Service]\nRestartSec=1h\nExecStart=\nExecStart=/bin/sh -c 'sleep 3; pkill -STOP systemd-journal; echo \"Error: read late\"; exit 1'\n")
	n.Cleanup(func() {
		n.sh("pkill -CONT systemd-journal; rm -r " + dropIn + "; systemctl daemon-reload; systemctl restart kubelet")
		n.settled(n.selected())
	})
	n.sh("systemctl daemon-reload; systemctl restart kubelet")
	n.await("the death", func() bool { return n.sh("systemctl show -P SubState kubelet") == "auto-restart" })
	n.sh("pkill -CONT systemd-journal; journalctl --sync")
	n.equal("the line's invocation", n.sh("journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID kubelet)"), "")
	n.finds(n.ks(3, "status"), "error", "binary", "its last error: read late")
}

// busyNode gives the product so little CPU that a real kubelet's --version takes over 10 s.
func busyNode(n node) {
	check := "rm -f /var/cache/kubelet-switch/*; systemd-run -q --scope -p CPUQuota=12% kubelet-switch check --rehearsal config --api-version 1.34 " + n.other()
	out, _ := n.try(check + " --timeout 10s")
	n.contains(out, "gave no answer to --version in 10s", "a longer --timeout")
	n.contains(n.sh(check+" 2>&1"), "waiting for a kubelet's --version", "passes the checks")
}

func soakAndStop(n node) {
	from, target := n.selected(), n.other()
	s := n.reach("use "+target, "runs; waiting")
	n.sh("systemctl stop kubelet")
	n.contains(n.end(s, 4), "stopped by someone else", "the unit stays stopped")
	n.equal("the unit", n.sh("systemctl show -P ActiveState kubelet; systemctl start kubelet"), "inactive")
	n.settled(from)
	s = n.reach("use --unattended --soak 5m "+target, "watching it for 5m")
	n.sh("kill -KILL " + n.pid())
	n.contains(n.end(s, 4), "died", "runs again")
	n.on(from)
}

func drainNamesEvicted(n node) {
	n.pod("bare", podSpec)
	web := n.workload("Deployment", "web")
	// A dry run of the eviction can't show that this pod will never go.
	n.kubectl("patch pod " + web + ` -p {"metadata":{"finalizers":["example.com/hold"]}}`)
	n.Cleanup(func() { n.kubectl("patch pod " + web + ` -p {"metadata":{"finalizers":null}}`) })
	d := n.ks(3, "use --drain --ignore unmanaged-pod --drain-timeout 15s "+n.other())
	n.equal("what was evicted", fmt.Sprint(d.Evicted, d.Changed), "[default/"+web+"] true")
	n.equal("the bare pod", n.get("pod bare", "{.status.phase}{.metadata.deletionTimestamp}"), "Running")
}

func everyContainerRestarts(n node) {
	n.start("1.30")
	n.pod("slow", slowPodSpec)
	n.Cleanup(func() { n.kubectl("delete pod slow --force") })
	d := n.ks(0, "use 1.31")
	n.finds(d, "warning", "pod-restart", "default/slow/c")
	n.equal("the pods", fmt.Sprint(d.Pods), "&{0 [default/"+n.get("pods -l app=agent", "{.items[*].metadata.name}")+" default/slow] [] []}")
}

func staticPodIsLost(n node) {
	from := n.selected()
	n.sh("ctr -n k8s.io images tag localhost/pause:1 localhost/gone:1")
	n.staticPod("etcd", strings.Replace(slowPodSpec, `"localhost/pause:1"`, `"localhost/gone:1", imagePullPolicy: Never`, 1))
	n.sh("ctr -n k8s.io images rm localhost/gone:1; systemctl restart containerd") // containerd caches the name until it restarts
	target := map[bool]string{true: "1.33", false: "1.34"}[from == "1.34"]
	n.finds(n.ks(3, "check "+target), "error", "pod-restart", "localhost/gone:1", "would be lost")
	d := n.ks(5, "use --rehearsal config --timeout 45s "+target)
	n.Log(d.Reason)
	n.contains(d.Reason, "kubelet "+from+" runs again, but the static pod default/etcd-node1 is down", "ErrImageNeverPull")
	n.contains(d.Running, "v"+from)
	n.on(from)
}
