//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestCINode(t *testing.T) {
	n := boot(t, "1.34.3", "1.33")
	n.breakKubelets()
	n.awaitOn("1.33")
	n.run("a Job switches a host that lacks kubelet-switch", jobSwitches)
	n.run("a Job with a broken target fails, and its retry restarts nothing", jobFails)
	n.copyProduct()
	n.run("beneath the shell loader", beneathShellLoader)
	n.ks(0, "install")
	n.run("switch and rollback with a pod", switchWithPod)
	n.run("dry run, help and completion change nothing", lookingChangesNothing)
	n.run("the full rehearsal", rehearsesFully)
	n.run("list without root, and the metrics", othersCanLook)
	n.run("a verdict is seen from outside", isSurveyed)
	n.run("status sees a start that would fail", statusSeesDrift)
	n.run("a target that dies on start", undoes(diesOnStart, "dies on start"))
	n.run("a target that dies after healthz", undoes(diesLater, "dies after it has answered healthz"))
	n.run("the command is killed", func(n node) { n.round(killCommand, "1.34", "restarting", 0) })
	n.run("the worker is killed", func(n node) { n.round(killWorker, diesLater, "restarting", 0) })
	n.run("the power is cut", func(n node) { n.round(cutPower, diesLater, "restarting", 0) })
	n.run("a restart on a bad edit", restartUndoesBadEdit)
	n.run("a restart by hand on a bad edit", func(n node) { n.badEditIsRepaired(); n.awaitOn(n.selected()) })
	n.run("a rejection is refused, or else undone", rejectionIsRefusedOrUndone)
	n.run("a drain", drains)
	n.run("a script refuses", scriptRefuses)
	n.run("a removed flag is fixed", fixesRemovedFlag)
	n.run("swap, both ways", hostFaults["swap"].bothWays)
	n.run("a check with little memory evicts nothing", func(n node) { checkEvictsNothing(n, 64*mebibyte) })
	n.run("two API servers", twoAPIServers)
	n.run("the API server is down", apiServerDown)
}

func TestCIKubic(t *testing.T) {
	n := boot(t, "1.20.3", "1.18", "CMDLINE=systemd.unified_cgroup_hierarchy=0")
	n.copyProduct()
	n.settled("1.18")
	n.ks(0, "install")
	file := "cat " + sysconfig + "; stat -c '%i %y' " + sysconfig
	before, pid := n.sh(file), n.pid()
	n.finds(n.ks(3, "use 1.17"), "error", "skew", "too old")
	n.finds(n.ks(3, "use 1.21"), "error", "skew", "too new")
	n.equal("the file", n.sh(file), before)
	n.equal("the kubelet", n.pid(), pid)
	d := n.ks(0, "use 1.20")
	n.equal("the outcome", d.Outcome, "switched")
	n.finds(d, "info", "rehearsal", "cgroup v2")
	n.on("1.20")
}

func beneathShellLoader(n node) {
	n.contains(n.sh("head -c 2 /usr/bin/kubelet"), "#!")
	target := n.other()
	n.equal("the outcome", n.ks(0, "use "+target).Outcome, "switched")
	n.on(target)
	n.equal("the guard for a power cut", n.sh("find /etc/systemd -name 'kubelet-switch*'"), "")
}

func switchWithPod(n node) {
	n.start("1.33")
	undisturbed := n.pod("bystander", podSpec)
	before := n.sh("cat " + sysconfig)
	d := n.ks(0, "use 1.34")
	n.contains(d.text, `"rehearsal": "full"`)
	n.equal("the pods", fmt.Sprint(d.Pods), "&{1 [] [] []}")
	n.on("1.34")
	undisturbed()
	pid := n.pid()
	n.equal("the unit's main process", n.sh("systemctl show -P MainPID kubelet"), pid)
	n.equal("the outcome", n.ks(0, "use 1.34").Outcome, "unchanged")
	n.equal("the kubelet", n.pid(), pid)
	n.contains(n.ks(0, "status").text, `"running": "1.34"`, `"reported": "v1.34.3"`)
	n.ks(0, "rollback")
	n.on("1.33")
	undisturbed()
	n.equal("the file", n.sh("cat "+sysconfig), before)
	n.contains(n.sh("journalctl -o cat KUBELET_SWITCH_TRIGGER=rollback KUBELET_SWITCH_OUTCOME=switched"), "1.34 to 1.33")
}

func lookingChangesNothing(n node) {
	n.start("1.33")
	n.lab("put", "../packaging/completions/kubelet-switch.bash", "/root/")
	n.idle()
	state := func() string {
		return n.sh("find /etc /var/lib/kubelet-switch /var/cache/kubelet-switch -printf '%p %i %C@\\n' | sha256sum") + n.pid() +
			n.get("node node1", "{.metadata.annotations}") + n.kubectl("get events --field-selector source=kubelet-switch -o name")
	}
	before := state()
	if d := n.ks(0, "use 1.34 --dry-run"); !d.Changed {
		n.Fatal("the dry run sees nothing to change: ", d.text)
	}
	n.contains(n.sh("kubelet-switch use 1.34 --help"), "--dry-run")
	n.contains(n.sh(`. /root/kubelet-switch.bash; COMP_WORDS=(kubelet-switch use 1.34 --d) COMP_CWORD=3; _kubelet_switch; echo "${COMPREPLY[@]}"`), "--drain")
	n.ks(2, "use 1.34 --generate-bash-completion")
	n.equal("the node", state(), before)
}

func undoes(target, said string) func(node) {
	return func(n node) {
		n.start("1.33")
		before, watch := n.sh("sha256sum "+sysconfig), n.watchNode()
		d := n.ks(4, "use "+target)
		n.on("1.33")
		n.contains(d.Reason, "the stand-in "+said)
		n.equal("the file", n.sh("sha256sum "+sysconfig), before)
		if watch.kill(); strings.Contains(watch.text.String(), "Unknown") {
			n.Fatal("the Node went Unknown:\n", &watch.text)
		}
	}
}

func twoAPIServers(n node) {
	n.start("1.33")
	endpoints := func(want string) {
		n.await("the endpoints "+want, func() bool { return n.get("endpoints kubernetes", "{.subsets[*].addresses[*].ip}") == want })
	}
	n.lab("api", "2", "1.33.4")
	endpoints("192.0.2.1 192.0.2.2")
	n.Cleanup(func() { n.lab("stop", "api2") })
	n.finds(n.ks(3, "use 1.34"), "error", "skew", "v1.33.4 at 192.0.2.2:6443")
	n.on("1.33")
}

func apiServerDown(n node) {
	n.start("1.33")
	n.lab("stop", "api1")
	for _, k := range n.ks(0, "list").Kubelets {
		if k.Allowed != nil || *k.Running != (k.Minor == "1.33") {
			n.Fatalf("list has %s as allowed %v, running %v", k.Minor, k.Allowed, *k.Running)
		}
	}
	n.finds(n.ks(3, "use 1.34"), "error", "api-unreachable", "--api-version", "refused the connection")
	n.policy("off") // or else the node repairs itself
	n.sh("sed -i 's/^KUBELET_VER=.*/KUBELET_VER=" + diesOnStart + "/' " + sysconfig + "; systemctl restart kubelet")
	n.await("the crash loop", func() bool { return n.sh("systemctl show -P SubState kubelet") == "auto-restart" })
	n.contains(n.finds(n.ks(3, "status"), "error", "binary", "crash-looping", "the stand-in dies on start").Hint, "use 1.33")
	n.ks(3, "use 1.34")
	n.finds(n.ks(0, "use 1.33"), "warning", "api-unreachable")
	n.lab("api", "1", "1.34.3")
	n.awaitOn("1.33")
}
