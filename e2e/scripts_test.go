//go:build e2e

package e2e

import "testing"

const scripts = "/etc/kubelet-switch/"

// script installs one until the test ends.
func (n node) script(name, commands string) {
	n.write(scripts+name, "#!/bin/sh\n"+commands+"\n")
	n.sh("chmod 755 " + scripts + name)
	n.Cleanup(func() { n.sh("rm " + scripts + name) })
}

// outcomes returns a function that reads what after-switch.d has been told since.
func (n node) outcomes() func() string {
	n.script("after-switch.d/note", "echo $KUBELET_SWITCH_NODE $KUBELET_SWITCH_FROM $KUBELET_SWITCH_TO $KUBELET_SWITCH_OUTCOME >>/root/outcomes; sync")
	return func() string { return n.sh("cat /root/outcomes; rm /root/outcomes") }
}

func scriptRefuses(n node) {
	n.start("1.33")
	pid, outcomes := n.pid(), n.outcomes()
	n.script("before-drain.d/ceph", "echo Ceph is degraded >&2; exit 1")
	d := n.ks(3, "use 1.34"+quick)
	n.finds(d, "error", "script", "before-drain.d/ceph has failed", "Ceph is degraded")
	n.contains(d.text, "ceph: Ceph is degraded\n")
	n.equal("the kubelet, and the outcome", n.pid()+outcomes(), pid+"node1 1.33.4 1.34.3 refused")
}

func TestFullScripts(t *testing.T) {
	n := bootJoined(t)
	n.upgradeCluster()
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	outcomes := n.outcomes()
	n.run("a dry run runs none", func(n node) {
		n.script("before-drain.d/mark", "touch /root/ran")
		n.contains(n.sh("kubelet-switch upgrade 1.34 --add --dry-run"+mirror+quick+"; test ! -e /root/ran"), "would run: "+scripts+"before-drain.d/mark")
	})
	n.run("one that hangs, and one that waits for the switch", func(n node) {
		n.script("before-drain.d/slow", "kubelet-switch add 1.34.3; sleep 9999")
		d := n.ks(3, "use 1.34 --timeout 20s"+quick)
		n.finds(d, "error", "script", "killed after 1m40s", "another switch is in progress")
		n.equal("the outcome", outcomes(), "node1 1.33.4 1.34.3 refused")
	})
	n.run("after an undo", func(n node) {
		n.lab("put", n.brokenAs("1.33.99"), "/root/broken")
		n.ks(0, "add /root/broken")
		n.ks(4, "use 1.33.99 --force"+quick)
		n.equal("the outcome", outcomes(), "node1 1.33.4 1.33.99 rolled-back")
	})
	n.run("the example for packages, and a package that restarts the kubelet", func(n node) {
		n.sh("mkdir -p " + scripts + "before-restart.d")
		n.lab("put", "../packaging/scripts/apt-packages", scripts+"before-restart.d/")
		defer n.sh("rm " + scripts + "before-restart.d/apt-packages")
		n.script("before-restart.d/restart", "systemctl restart kubelet")
		n.contains(n.ks(0, "upgrade 1.34 --drain").text, "apt-packages: Setting up kubelet (1.34.3", "checking again, after the scripts")
		n.idle()
		n.runsStored("1.34.3")
		n.equal("the packages", n.sh("dpkg-query -Wf '${Version} ' kubeadm kubectl kubelet")+" "+outcomes(), "1.34.3-1.1 1.34.3-1.1 1.34.3-1.1 node1 1.33.4 1.34.3 switched")
		n.ks(0, "status")
	})
	n.run("after a power cut", func(n node) {
		s := n.reach("rollback"+quick, "restarting with")
		n.powerCycle()
		s.kill()
		n.idle()
		n.equal("the outcome", outcomes(), "node1 1.34.3 1.33.4 switched")
	})
}
