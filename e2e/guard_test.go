//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
)

// TestFullGuard follows the procedures of operators who don't call kubelet-switch. Each subtest begins where the last ended.
func TestFullGuard(t *testing.T) {
	n := bootJoined(t)
	n.run("a kubelet that is too new", tooNewIsHeldBack)
	n.run("the upgrade guide", followsTheGuide)
	n.run("a patch update", patchIsGuarded)
	n.run("kubespray's steps", followsKubespray)
	n.run("a dropped flag, its cure, and a power cut", droppedFlagIsHeldBack)
	n.run("a restart by hand on a bad edit", restartsOnLastGood)
	n.run("a rebuilt package", rebuiltDebRuns)
	n.run("the store is deleted", outlivesItsStore)
	n.run("kubelet-switch is deleted", outlivesItsBinary)
	n.run("an upgrade of our own package", ownUpgradeRestartsNothing)
	n.run("reset, an older package, and join", startsAfresh)
	n.run("kubeadm reset during a verification", resetEndsASwitch)
}

// upgradeKubelet is the guide's step "Upgrade kubelet and kubectl". It returns apt's output.
func (n node) upgradeKubelet(version string) string {
	n.Helper()
	out := n.installPackages("kubelet kubectl", "kubelet='"+version+"-*' kubectl='"+version+"-*'")
	n.restartUnit()
	return out
}

func (n node) restartUnit() {
	n.Helper()
	n.sh("systemctl daemon-reload; systemctl restart kubelet")
	n.idle()
}

// movedTo checks that a start of the unit has made a verified switch, and that the unit was started only once.
func (n node) movedTo(version string) {
	n.Helper()
	n.runsStored(version)
	n.lastIs("start " + version[:4] + " switched")
	n.equal("the kubelet on the PATH, and the notice", n.sh("kubelet --version; "+notice), "Kubernetes v"+version)
	n.ks(0, "status")
}

func (n node) isHeldBack(id, cause, public string) {
	n.Helper()
	n.runsStored("1.33.4")
	n.finds(n.ks(3, "status"), "error", id, "1.34.3 was held back", cause)
	n.contains(n.sh(notice), "held back")
	n.contains(n.sh("journalctl -t kubelet-switch -p err"), cause)
	n.await("the Event", func() bool {
		return strings.Contains(n.kubectl("get events --field-selector reason=KubeletSwitchRefused,type=Warning"), public)
	})
	n.equal("the kubelet on the PATH", n.sh("kubelet --version"), "Kubernetes v1.33.4")
}

func tooNewIsHeldBack(n node) {
	n.contains(n.upgradeKubelet("1.34.3"), "a restart of the kubelet stays on kubelet 1.33.4, because kubelet 1.34 is too new")
	n.isHeldBack("skew", "too new", "too new")
	n.contains(n.installPackages("kubelet kubectl", "--allow-downgrades kubelet='1.33.4-*' kubectl='1.33.4-*'"), "That is the selected kubelet")
	n.idle()
	n.ks(0, "status")
}

func followsTheGuide(n node) {
	n.upgradeCluster()
	n.installPackages("kubeadm", "kubeadm='1.34.3-*'")
	n.sh("kubeadm upgrade node 2>&1")
	n.kubectl("drain node1 --ignore-daemonsets")
	n.contains(n.upgradeKubelet("1.34.3"), "The next restart of the kubelet runs it")
	n.kubectl("uncordon node1")
	n.movedTo("1.34.3")
}

// patchIsGuarded does not reload systemd, and restarts the unit before the reconciler has checked the package.
func patchIsGuarded(n node) {
	undisturbed := n.pod("bystander", podSpec)
	starts := n.journal("-t kubelet-switch")
	n.sh("systemctl restart kubelet; systemctl restart kubelet")
	n.equal("what is logged with nothing changed", starts(), "")
	n.runsStored("1.34.3")
	n.sh("dpkg -i /media/apt/kubelet_1.34.4.deb; systemctl restart kubelet")
	n.idle()
	n.movedTo("1.34.4")
	n.contains(starts(), "rehearsal=full")
	n.contains(n.ks(0, "status").text, `"kept": 1`)
	undisturbed()
}

func followsKubespray(n node) {
	n.sh(`dpkg --fsys-tarfile /media/apt/kubelet_1.33.4.deb | tar -xO ./usr/bin/kubelet >/usr/bin/.new; chmod +x /usr/bin/.new; mv /usr/bin/.new /usr/bin/kubelet
		sed -i 's/ $KUBELET_EXTRA_ARGS/ --max-pods=77&/' /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf`)
	n.restartUnit()
	n.movedTo("1.33.4")
	n.equal("the Node's pods", n.get("node node1", "{.status.capacity.pods}"), "77")
}

func droppedFlagIsHeldBack(n node) {
	n.sh("echo 'KUBELET_EXTRA_ARGS=--node-ip=192.0.2.10 --register-schedulable=true' >" + debianExtra)
	n.installPackages("kubelet", "--allow-downgrades kubelet='1.34.3-*'")
	n.restartUnit()
	n.isHeldBack("flag", "--register-schedulable", "flag")
	n.sh("echo KUBELET_EXTRA_ARGS=--node-ip=192.0.2.10 >" + debianExtra + "; sync; systemctl restart kubelet")
	n.powerCycle()
	n.runsStored("1.34.3")
	n.idle()
	n.movedTo("1.34.3")
}

func (n node) badEditIsRepaired() {
	before := n.sh("cat " + config)
	n.sh("echo 'maxPods: many' >>" + config + "; systemctl restart kubelet")
	n.idle()
	n.equal("the outcome and the file", n.last().Outcome+n.sh("cat "+config), "rolled-back"+before)
	n.contains(n.sh("cat /var/lib/kubelet-switch/kept/config.yaml.*"), "maxPods: many")
}

// rebuiltDebRuns changes one byte that the kubelet does not use, and neither the size nor the time of its file.
func rebuiltDebRuns(n node) {
	n.sh(`cp -p /usr/bin/kubelet /usr/bin/.new; printf x | dd of=/usr/bin/.new bs=1 seek=15 conv=notrunc status=none; touch -r /usr/bin/kubelet /usr/bin/.new
		mv /usr/bin/.new /usr/bin/kubelet`)
	n.idle()
	if list := n.sh("kubelet-switch list"); !regexp.MustCompile(`store +selected, running`).MatchString(list) {
		n.Fatal("the new build is listed as running:\n", list)
	}
	n.restartUnit()
	n.runs(stored+"/v1.34.3+build.2/kubelet", "1.34.3")
	n.sh("cmp /usr/bin/kubelet /proc/" + n.mainPID() + "/exe")
	n.ks(0, "status")
}

func outlivesItsStore(n node) {
	const script = "rm -r " + stored + "; systemctl restart kubelet"
	guard := n.unguard() // the loader needs no help
	n.sh(script)
	n.runs("/usr/bin/kubelet", "1.34.3")
	guard()
	n.ks(0, "status")
	n.sh(script)
	n.idle()
	n.runsStored("1.34.3")
	n.ks(0, "status")
}

func outlivesItsBinary(n node) {
	n.sh("mv /usr/bin/kubelet-switch /root/; systemctl restart kubelet")
	n.runs("/usr/bin/kubelet", "1.34.3")
	n.sh("mv /root/kubelet-switch /usr/bin/; systemctl restart kubelet")
	n.runsStored("1.34.3")
	n.idle()
}

func resetEndsASwitch(n node) {
	n.pod("bystander", podSpec)
	n.installPackages("kubelet", "kubelet='1.34.3-*'")
	n.idle()
	journal := n.journal("-t kubelet-switch")
	n.sh("systemctl restart kubelet")
	n.await("the verification", func() bool { return strings.Contains(journal(), "runs; waiting") })
	n.reset("kubeadm")
	n.idle()
	n.kubectl("delete pod bystander --force --ignore-not-found")
	n.equal("the unit, its configuration and the containers", n.sh("set +e; systemctl is-active kubelet; ls "+config+" 2>/dev/null; ctr -n k8s.io tasks ls -q"), "inactive")
	n.contains(n.ks(0, "history").text, "the unit stays stopped")
}

// restartsOnLastGood makes the same edit twice, as a configuration manager would. Only the first is repaired.
func restartsOnLastGood(n node) {
	version := strings.TrimPrefix(n.sh("kubelet --version"), "Kubernetes v")
	n.badEditIsRepaired()
	n.runsStored(version)
	n.sh("echo 'maxPods: many' >>" + config + "; systemctl restart kubelet")
	n.await("the crash loop", func() bool { return n.sh("systemctl show -P SubState kubelet") == "auto-restart" })
	n.contains(n.ks(3, "status").text+"\n", "restart --last-good")
	n.contains(n.ks(3, "restart").text, "restart --last-good")
	n.contains(n.sh("kubelet-switch restart --last-good --dry-run"+quick), "-maxPods: many")
	// A new drop-in folder is what systemd's own NeedDaemonReload misses.
	n.write("/run/systemd/system/kubelet.service.d/limit.conf", "[Service]\nLimitMSGQUEUE=54321\n")
	n.ks(0, "restart --last-good"+quick)
	n.runsStored(version)
	n.contains(n.sh("cat /var/lib/kubelet-switch/kept/config.yaml.* /proc/"+n.mainPID()+"/limits"), "maxPods: many", "54321")
}

func ownUpgradeRestartsNothing(n node) {
	pid := n.mainPID()
	n.apt("reinstall /media/ours.deb")
	n.equal("the kubelet", n.mainPID(), pid)
	n.ks(0, "status")
}

func startsAfresh(n node) {
	// The operator's choice would outlast an older package, if not for the reset.
	n.installPackages("kubelet", "kubelet='1.34.4-*'")
	n.idle()
	n.ks(0, "use 1.34.3")
	n.reset("kubeadm")
	n.contains(n.installPackages("kubelet", "--allow-downgrades kubelet='1.33.4-*'"), "will start kubelet 1.33.4")
	n.equal("the kubelet that kubeadm sees", n.sh("kubelet --version"), "Kubernetes v1.33.4")
	n.join("kubeadm")
	n.runsStored("1.33.4")
	n.lastIs("reset 1.33 selected")
	n.contains(n.ks(0, "status").text, `"lastSwitch": null`, `"findings": []`)
	n.ks(3, "rollback")
}

// TestBenchGuard measures for how long each kind of start leaves the node without a kubelet. The baseline is a restart of the same
// kubelet, with the gate and the loader out of the way.
func TestBenchGuard(t *testing.T) {
	n := bootDeb(t)
	n.lab("put", "testdata/gap.sh", "/usr/local/bin/")
	n.lab("put", n.relabelled("1.34.4"), "/root/1.34.4")
	n.lab("put", n.relabelled("1.35.3"), "/root/1.35.3")
	n.lab("put", realKubelet("1.34.3"), "/root/1.34.3")
	n.write(settings, slowNode)
	n.pod("bystander", podSpec)
	gaps, waits := map[string][]time.Duration{}, map[string][]time.Duration{}
	measure := func(kind string) {
		n.idle()
		time.Sleep(12 * time.Second) // the previous start has come to rest
		gaps[kind] = append(gaps[kind], n.gap("systemctl restart kubelet"))
		var stopped, started time.Duration
		const show = "for p in InactiveEnter ExecMainStart; do systemctl show kubelet -P ${p}TimestampMonotonic; done"
		if _, err := fmt.Sscan(n.sh(show), &stopped, &started); err != nil {
			n.Fatal(err)
		}
		waits[kind] = append(waits[kind], (started-stopped)*time.Microsecond)
	}
	brings := func(file string) {
		n.idle() // or the reconciler takes the last restart as a request for this kubelet
		n.sh("cp " + file + " /usr/bin/.new; mv /usr/bin/.new /usr/bin/kubelet")
		n.idle()
	}
	warmUp := func() { // QEMU translates a program at its first start from a file
		n.idle()
		n.gap("systemctl restart kubelet")
	}
	for range 3 {
		brings("/root/1.34.3")
		warmUp()
		measure("plain")
		measure("plain")
		n.apt("install /media/ours.deb")
		warmUp()
		measure("nothing changed")
		measure("nothing changed")
		for _, bad := range [][3]string{{"/root/1.35.3", "skew", "a rejected one"}, {"/bin/true", "binary", "a broken one"}} {
			brings(bad[0])
			n.finds(n.ks(3, "status"), "error", bad[1], "held back")
			measure(bad[2])
		}
		brings("/root/1.34.4")
		n.runsStored("1.34.3")
		measure("a checked one")
		n.idle()
		n.lastIs("start 1.34 switched")
		n.apt("purge kubelet-switch")
		n.write(settings, slowNode)
	}
	for _, kind := range []string{"nothing changed", "a rejected one", "a broken one", "a checked one"} {
		report("a start with "+kind, gaps[kind], gaps["plain"], map[bool]float64{true: 1.5, false: 1.1}[kind == "a checked one"])
		fmt.Println("BENCH   of that, until systemd starts the kubelet:", median(waits[kind]), "baseline", median(waits["plain"]), "all:", gaps[kind], gaps["plain"])
	}
}
