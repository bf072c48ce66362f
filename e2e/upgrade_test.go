//go:build e2e

package e2e

import (
	"strconv"
	"strings"
	"testing"
)

func (n node) setMaxPods() {
	n.sh("echo 'maxPods: 50' >>" + config + "; systemctl restart kubelet")
	n.await("the Node to show maxPods", func() bool { return n.get("node node1", "{.status.capacity.pods} "+readyPath) == "50 True" })
	n.await("the kubelet to stay up", func() bool {
		_, code := n.try(`[ "$(ps -o etimes= -p $(systemctl show -P MainPID kubelet))" -ge 12 ]`)
		return code == 0
	})
}

// kubeadmFiles identifies the files that kubeadm or --keep-settings would change, and the kubelet's process.
func (n node) kubeadmFiles() string {
	return n.sh("find /var/lib/kubelet /etc/kubernetes /etc/default -maxdepth 2 -type f ! -name '*_state' ! -path '*/device-plugins/*' -printf '%p %T@\\n' | sort") + n.mainPID()
}

// isUpgraded checks the end of an upgrade with --keep-settings.
func (n node) isUpgraded(binary string) {
	n.Helper()
	n.runs(binary, "1.34.3")
	n.equal("maxPods on the Node, and in kubeadm's file", n.get("node node1", "{.status.capacity.pods}")+n.sh("grep -c maxPods "+config+" || true"), "500")
	var steps []string
	for _, e := range n.ks(0, "history").History {
		steps = append(steps, e.Trigger+" "+e.To+" "+e.Outcome)
	}
	n.contains(strings.Join(steps, ", "), "kubeadm 1.34 upgraded, upgrade 1.34 switched")
	n.ks(0, "status")
}

// killAt kills a command and its worker at a step. Without its request, the worker that systemd starts again does nothing.
func (n node) killAt(args, step string) {
	n.Helper()
	s := n.reach(args, step)
	n.try("rm -f /run/kubelet-switch/*.request; pkill -KILL -x 'kubelet-switch|worker'")
	s.kill()
	n.idle()
}

func TestCIUpgrade(t *testing.T) {
	n := bootJoined(t)
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	n.run("before the control plane", func(n node) {
		n.contains(n.finds(n.ks(3, "upgrade 1.34 --add"+mirror), "error", "kubeadm", "before a worker").Hint, "--apply")
		n.upgradeCluster()
		n.setMaxPods()
	})
	n.run("a removed flag and a local setting are refused before kubeadm acts", func(n node) {
		n.keep(debianExtra)
		n.sh("sed -i 's/$/ --register-schedulable=true/' " + debianExtra)
		before := n.kubeadmFiles()
		d := n.ks(3, "upgrade 1.34 --add"+mirror)
		n.finds(d, "error", "flag", "--register-schedulable")
		n.equal("the place of maxPods", n.finds(d, "error", "dropped-setting", "maxPods is set to 50").File, config)
		n.equal("the files", n.kubeadmFiles(), before)
	})
	n.run("one command, and a rollback", func(n node) {
		undisturbed := n.pod("bystander", podSpec)
		n.contains(n.sh("kubelet-switch upgrade 1.34 --keep-settings"), "kubeadm upgrade node", "kept in a drop-in", "pods: 1 kept", "Switched from 1.33.4 to 1.34.3")
		n.isUpgraded(stored + "/v1.34.3/kubelet")
		n.equal("a second run", n.ks(0, "upgrade 1.34").Outcome, "unchanged")
		n.ks(0, "rollback"+quick)
		n.runsStored("1.33.4")
		undisturbed()
	})
	n.run("apt and a restart", func(n node) {
		n.contains(n.upgradeKubelet("1.34.4"), "The next restart of the kubelet runs it")
		n.movedTo("1.34.4")
	})
}

func TestFullUpgradeOpenSUSE(t *testing.T) {
	n := boot(t, "1.33.4", "1.33")
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	n.allowJoining()
	n.lab("put", labDir("k8s/1.33.4/bin/kubeadm"), "/usr/bin/")
	n.reset("kubeadm")
	n.join("kubeadm")
	n.setMaxPods()
	n.copyProduct()
	n.write(settings, slowNode)
	n.ks(0, "install")
	n.upgradeCluster()
	const command = "upgrade 1.34 --keep-settings --add" + mirror
	n.run("etcd's quorum", guardsQuorum)
	n.run("killed while it downloads kubeadm", func(n node) {
		n.finds(n.ks(3, "upgrade 1.34"), "error", "kubeadm", "no kubeadm v1.34.3")
		n.killAt(command, "downloading kubeadm")
	})
	n.run("a change in the cluster's ConfigMap, in the dry run", func(n node) {
		settings := strings.Replace(n.get("-n kube-system configmap kubelet-config", "{.data.kubelet}"), "\nkind:", "\ncontainerLogMaxSize: 20Mi\nkind:", 1)
		n.lab("kubectl", "-n", "kube-system", "patch", "configmap", "kubelet-config", "-p", `{"data": {"kubelet": `+strconv.Quote(settings)+`}}`)
		n.pod("bystander", podSpec)
		before := n.kubeadmFiles()
		n.contains(strings.Join(strings.Fields(n.sh("kubelet-switch "+command+" --dry-run")), " "), "kubeadm upgrade node",
			"containerLogMaxSize: not set -> 20Mi by kubeadm or the cluster's ConfigMap", "maxPods: 50 -> 50 a local setting, kept", "The one pod keeps running")
		n.equal("the files", n.kubeadmFiles(), before)
	})
	n.run("kubeadm fails", func(n node) {
		files := "cd /var/lib/kubelet; cat config.yaml kubeadm-flags.env " + sysconfig + "; ls *.yaml | grep -vx instance-config.yaml; systemctl show -P MainPID kubelet"
		before := n.sh(files + "; mount --bind -o ro config.yaml config.yaml")
		defer n.sh("umount " + config)
		n.finds(n.ks(4, command+quick), "error", "kubeadm", "read-only file system", "backups are in /etc/kubernetes/tmp/kubeadm-kubelet-config")
		n.equal("the files and the kubelet", n.sh(files), before)
		n.contains(n.sh("cat /var/lib/kubelet/instance-config.yaml"), "containerd.sock") // kubeadm needs it from now on
		n.lastIs("kubeadm 1.34 rolled-back")
	})
	n.run("killed in each later step", func(n node) {
		n.killAt(command, "asking kubeadm")
		n.killAt(command+quick, "running "+stored+"/kubeadm")
		n.equal("the first pass", n.ks(0, command+quick+" --kubeadm-only").Running+n.selected(), "1.33")
		s := n.reach(command, "restarting with")
		n.powerCycle()
		s.kill()
		n.idle()
		n.contains(n.ks(0, command).text, `"state": "done-before"`)
		n.isUpgraded("/usr/bin/kubelet1.34")
	})
	n.run("the next upgrade keeps the setting, even with plain kubeadm", func(n node) {
		n.lab("put", labDir("k8s/1.34.3/bin/kubeadm"), "/usr/bin/")
		n.sh("kubeadm upgrade node 2>&1")
		n.ks(0, "rollback"+quick)
		n.on("1.33")
		n.equal("maxPods", n.get("node node1", "{.status.capacity.pods}"), "50")
	})
}

func TestFullUpgradeFlatcar(t *testing.T) {
	n := bootFlatcar(t, "1.33.4")
	n.allowJoining()
	n.reset("kubeadm")
	n.join("kubeadm")
	n.setMaxPods()
	n.write(settings, slowNode)
	n.sh("/root/kubelet-switch install")
	n.upgradeCluster()
	n.ks(0, "add /media/kubernetes-v1.34.3.raw")
	n.finds(n.ks(3, "upgrade 1.34"+quick), "error", "dropped-setting", "maxPods")
	n.contains(n.ks(0, "upgrade 1.34 --keep-settings --drain").text, stored+"/kubeadm")
	n.isUpgraded(stored + "/v1.34.3/kubelet")
	n.ks(0, "rollback"+quick)
	n.runsStored("1.33.4")
}
