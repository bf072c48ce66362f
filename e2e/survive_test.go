//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestFullSurvival(t *testing.T) {
	n := bootInstalled(t)
	n.run("Ctrl-C", ctrlC)
	n.run("a dropped connection", droppedConnection)
	n.run("a stopped unit", stoppedUnit)
	n.run("twenty at once", twentyAtOnce)
	n.run("someone else's edit", othersEdit)
	n.run("full and read-only disks", fullDisks)
	n.run("a drain that a budget blocks", drainIsBlocked)
	n.run("a cordon that was there before", cordonStays)
	n.run("the static CPU manager", staticCPUManager)
	n.run("a static pod", staticPod)
	n.run("the boot verifies a selection", bootVerifies)
	n.run("a power cut in a drained switch, with nothing installed", cutWithoutInstall)
}

func ctrlC(n node) {
	from := n.selected()
	s := n.reach("use "+n.other(), "restarting")
	n.sh("pkill -INT -f '^kubelet-switch use'")
	n.contains(n.end(s, 4), "interrupted", "runs again")
	n.on(from)
}

func droppedConnection(n node) {
	target := n.other()
	s := n.stream("ssh", "-tt", "kubelet-switch use "+target+" 2>&1 | cat")
	if !s.until("restarting") {
		n.Fatal("it never came to the restart:\n", &s.text)
	}
	s.kill()
	n.await("the hang-up to end the command", func() bool { _, none := n.try("pgrep -f '^kubelet-switch use'"); return none == 1 })
	n.idle()
	n.lastIs("use " + target + " switched")
	n.on(target)
}

func stoppedUnit(n node) {
	target := n.other()
	n.sh("systemctl stop kubelet")
	d := n.ks(0, "use "+target)
	n.contains(d.text, "kubelet.service is stopped")
	n.equal("the outcome and the unit", d.Outcome+" "+n.sh("systemctl show -P ActiveState kubelet"), "selected inactive")
	n.sh("systemctl start kubelet")
	n.settled(target)
}

func twentyAtOnce(n node) {
	n.start("1.33")
	before, count := n.sh("cat "+sysconfig), len(n.ks(0, "history").History)
	out := n.sh("for i in $(seq 20); do kubelet-switch use 1.34 >/tmp/use.$i 2>&1 & done; wait; tail -qn1 /tmp/use.*")
	switched, told := strings.Count(out, "Switched from"), strings.Count(out, "in progress: use 1.34 by root, process")
	if switched != 1 || told == 0 || told+strings.Count(out, "running already")+strings.Count(out, "has just started") != 19 || len(n.ks(0, "history").History) != count+1 {
		n.Fatal("not one of them acted alone:\n", out)
	}
	n.on("1.34")
	n.equal("the file", n.sh("cat "+sysconfig), strings.Replace(before, "1.33", "1.34", 1))
}

func othersEdit(n node) {
	from, before := n.selected(), n.sh("cat "+sysconfig)
	s := n.reach("use "+diesLater, "restarting")
	n.sh("echo '# an edit in mid-switch' >>" + sysconfig + "; grep -q =" + diesLater + " " + sysconfig)
	n.end(s, 4)
	n.on(from)
	n.equal("the file", n.sh("cat "+sysconfig), before+"\n# an edit in mid-switch")
}

func fullDisks(n node) {
	n.start("1.34")
	// Each folder moves to a disk of its own, with 2 MB to spare.
	for _, dir := range []string{"/etc/sysconfig", "/var/lib/kubelet-switch"} {
		n.sh("dir=" + dir + `; cp -a $dir /tmp/kept; mount -t tmpfs -o size=$(($(du -sm /tmp/kept | cut -f1) + 2))m tmpfs $dir; cp -a /tmp/kept/. $dir; rm -r /tmp/kept`)
		n.Cleanup(func() { n.sh("umount -l " + dir) })
	}
	fill := func(dir string) string { return "! cat /dev/zero >" + dir + "/filler 2>/dev/null; " }
	before, pid := n.sh("cat "+sysconfig), n.pid()
	for _, c := range []struct{ fault, heal, says string }{
		{fill("/etc/sysconfig"), "rm /etc/sysconfig/filler", "/etc/sysconfig/kubelet: no space left"},
		{"mount -o remount,ro /etc/sysconfig", "mount -o remount,rw /etc/sysconfig", "/etc/sysconfig/kubelet: read-only file system"},
		{"rm -f /var/lib/kubelet-switch/reserve; " + fill("/var/lib/kubelet-switch"), "rm /var/lib/kubelet-switch/filler", "no space left"},
	} {
		n.sh(c.fault)
		n.contains(n.ks(1, "use 1.33").Error.Message, c.says)
		n.equal("the node", n.sh("cat "+sysconfig)+n.pid(), before+pid)
		n.sh(c.heal)
	}
	s := n.reach("use "+diesLater, "restarting")
	n.sh(fill("/etc/sysconfig") + fill("/var/lib/kubelet-switch") + "grep -q =" + diesLater + " " + sysconfig)
	n.end(s, 4)
	n.on("1.34")
	n.equal("the file", n.sh("cat "+sysconfig), before)
	n.equal("the history", n.last().To+" "+n.last().Outcome, diesLater+" rolled-back")
}

func staticCPUManager(n node) {
	const checkpoint = "/var/lib/kubelet/cpu_manager_state"
	n.start("1.33")
	plain := n.sh("cat "+config) + "\n"
	n.write(config, plain+"cpuManagerPolicy: static\nreservedSystemCPUs: \"0\"\n")
	n.Cleanup(func() {
		n.write(config, plain)
		n.ks(0, "use --drain --fix "+n.other())
	})
	n.equal("the file named", n.finds(n.ks(3, "use 1.34"), "error", "checkpoint").File, checkpoint)
	n.ks(0, "use 1.34 --drain --fix")
	n.contains(n.sh("cat "+checkpoint+"*"), `"static"`, `"none"`)

	spec, entry := strings.Replace(podSpec, "name: c,", "name: c, resources: {limits: {cpu: 1, memory: 64Mi}},", 1), `"c":"1"`
	if n.sh("nproc") == "1" { // the only CPU is reserved, so no pod can be pinned
		spec, entry = podSpec, `"defaultCpuSet":"0"`
	}
	undisturbed := n.pod("pinned", spec)
	pinned := n.sh("cat " + checkpoint)
	n.contains(pinned, entry)
	n.ks(0, "use 1.33")
	// These kubelets share one checkpoint format, so a wrong checksum simulates a newer format.
	n.sh(`kill -STOP ` + n.pid() + `; sed -i 's/"checksum":[0-9]*/"checksum":1/' ` + checkpoint + `; kill -CONT ` + n.pid())
	n.finds(n.ks(0, "rollback"), "info", "checkpoint", "its own saved copy")
	n.on("1.34")
	n.equal("the checkpoint", n.sh("cat "+checkpoint), pinned)
	undisturbed()

	n.sh(`sed -i 's/"checksum":[0-9]*/"checksum":1/' ` + checkpoint)
	n.equal("the file named", n.finds(n.ks(3, "use 1.33"), "error", "checkpoint").File, checkpoint)
	n.equal("the file named", n.finds(n.ks(5, "use --rehearsal config 1.33"), "error", "checkpoint").File, checkpoint)
	n.kubectl("delete pod pinned --force")
	n.finds(n.ks(0, "use 1.33 --drain --fix"), "warning", "checkpoint")
	n.on("1.33")
}

func staticPod(n node) {
	const manifest = "/etc/kubernetes/manifests/static.yaml"
	n.staticPod("static", podSpec)

	target := n.other()
	s := n.reach("use "+target, "restarting")
	n.lab("stop", "api1")
	n.lab("api", "1", "1.34.3")
	n.contains(n.end(s, 0), "waiting for the static pods")
	n.on(target)

	// Give the pod a missing image when the target starts, and its own again when the undo starts the old kubelet.
	n.dropIn("if grep -q =" + target + " " + sysconfig + "; then sed -i s/gone:1/pause:1/ " + manifest + "; else sed -i s/pause:1/gone:1/ " + manifest + "; fi")
	n.contains(n.ks(4, "use --timeout 35s "+n.other()).Reason, "default/static-node1/c")
	n.on(target)
}

func bootVerifies(n node) {
	target := n.other()
	n.equal("the outcome", n.ks(0, "use --no-restart "+target).Outcome, "selected")
	n.finds(n.ks(3, "status"), "error", "binary", target+" is selected")
	n.lab("stop", "api1")
	n.powerCycle()
	n.idle()
	n.equal("the history, with the API server away", fmt.Sprint(n.last().Trigger, n.last().To, n.last().Outcome), "boot"+target+"switched")
	n.lab("api", "1", "1.34.3")
	n.awaitOn(target)

	n.write(settings, "KUBELET_SWITCH_REHEARSAL=config\n") // which the stand-in passes
	defer n.ks(0, "use "+target)
	n.sh("sed -i s/=" + target + "/=" + diesOnStart + "/ " + sysconfig + "; sync")
	n.powerCycle()
	n.idle()
	n.equal("the history", fmt.Sprint(n.last().Trigger, n.last().To, n.last().Outcome), "boot"+diesOnStart+"rolled-back")
	n.awaitOn(target)
}

func cutWithoutInstall(n node) {
	from := n.selected()
	n.ks(0, "uninstall")
	n.contains(n.sh("head -c 2 /usr/bin/kubelet; sync"), "#!")
	n.reach("use --drain "+diesLater, "restarting")
	n.equal("the cordon", n.cordon(), "true")
	n.powerCycle()
	n.idle()
	n.equal("the history", n.last().To+" "+n.last().Outcome, diesLater+" rolled-back")
	n.awaitOn(from)
	n.equal("the cordon, and our units", n.cordon()+n.sh("find /etc/systemd -name 'kubelet-switch*'"), "")
}
