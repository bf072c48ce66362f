//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const badEdit = "containerLogMaxSize: 10MB"

func (n node) maxPods() string { return n.get("node node1", "{.status.capacity.pods}") }

// makeBadEdit makes a bad edit, and returns a function that fails unless the edit was reverted and the edited file saved.
func (n node) makeBadEdit(comment string) (restored func(told string)) {
	good, minor := n.sh("cat "+config), n.selected()
	n.sh(appendConfig(badEdit+` # `+comment+`\n`) + "; sync")
	edited := n.sh("cat " + config)
	return func(told string) {
		n.Helper()
		n.awaitOn(minor)
		n.equal("the configuration", n.sh("cat "+config), good)
		kept := n.sh("grep -rl '" + comment + "' /var/lib/kubelet-switch/kept")
		n.equal("what is kept", n.sh("cat "+kept), edited)
		n.contains(told, kept)
	}
}

func restartUndoesBadEdit(n node) {
	n.start("1.33")
	undisturbed := n.pod("bystander", podSpec)
	restored, pid := n.makeBadEdit("forced"), n.pid()
	n.finds(n.ks(3, "restart"), "error", "start", "10MB")
	n.equal("the kubelet", n.pid(), pid)
	d := n.ks(4, "restart --force")
	n.on("1.33")
	n.contains(d.Reason, "10MB")
	restored(d.text)
	n.lastIs("restart 1.33 rolled-back")
	undisturbed()
	n.ks(0, "use 1.33") // this clears the warning
}

func TestFullConfiguration(t *testing.T) {
	n := bootReal(t, "1.33")
	n.run("an edit is applied", func(n node) {
		n.sh(appendConfig(`maxPods: 50\n`))
		n.contains(n.sh("kubelet-switch use 1.33"), "maxPods", "kubelet-switch restart", "running already")
		n.contains(n.sh("kubelet-switch status"), "maxPods", "not set -> 50")
		n.equal("the outcome", n.ks(0, "restart").Outcome, "switched")
		n.equal("the Node's pods", n.maxPods(), "50")
	})
	n.run("a bad edit", restartUndoesBadEdit)
	n.run("a power cut", func(n node) {
		restored := n.makeBadEdit("cut short")
		n.reach("restart --force --rehearsal config", "restarting")
		n.powerCycle()
		n.idle()
		restored(n.sh("kubelet-switch history"))
		n.lastIs("restart 1.33 rolled-back")
	})
	n.run("a reboot", func(n node) {
		restored := n.makeBadEdit("rebooted")
		n.powerCycle()
		n.idle()
		restored(n.sh("cat /run/motd.d/kubelet-switch"))
		n.lastIs("boot 1.33 rolled-back")
	})
	n.run("kubeadm's upgrade", kubeadmRewrites)
	n.run("a reset", func(n node) {
		n.sh(`cd /; mkdir /root/before; cp -a --parents /etc/kubernetes /var/lib/kubelet/{config.yaml,kubeadm-flags.env} /root/before
			kubeadm reset --force >/dev/null 2>&1; cp -a /root/before/{etc,var} /; ` + appendConfig(badEdit+`\n`))
		n.ks(5, "restart --force --rehearsal config")
		n.contains(n.sh("cat "+config), badEdit)
	})
}

// clusterConfig has a feature gate that was added in 1.34.
const clusterConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: node1, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {EnvFiles: true}
`

func kubeadmRewrites(n node) {
	kubeadm := labDir("k8s", "1.34.3", "bin", "kubeadm")
	upload := exec.Command("ip", "netns", "exec", filepath.Base(labDir()), kubeadm, "init", "phase", "upload-config", "all",
		"--config", "/dev/stdin", "--kubeconfig", labDir("run", "kube", "admin.conf"))
	upload.Stdin = strings.NewReader(clusterConfig)
	n.must(upload)
	n.lab("put", kubeadm, "/usr/local/bin/")
	// kubeadm join would have created this file.
	n.write("/var/lib/kubelet/instance-config.yaml", "containerRuntimeEndpoint: unix:///run/containerd/containerd.sock\n")
	before := n.sh("cat " + config)
	n.sh("kubeadm upgrade node phase kubelet-config")
	rewritten := n.sh("cat " + config)

	n.contains(strings.Join(strings.Fields(n.sh("kubelet-switch check 1.34")), " "), "maxPods: 50 -> not set", "an undo would restore the last good configuration of kubelet 1.33")
	n.finds(n.ks(3, "status"), "error", "feature-gate", "EnvFiles")
	n.ks(0, "use 1.34")
	n.on("1.34")
	n.equal("the Node's pods", n.maxPods(), "110")

	n.finds(n.ks(0, "rollback"), "warning", "config", "your edited file is saved as")
	n.on("1.33")
	n.equal("the Node's pods", n.maxPods(), "50")
	n.equal("the configuration", n.sh("cat "+config), before)
	n.equal("what is kept", n.sh("cat $(grep -rl EnvFiles /var/lib/kubelet-switch/kept)"), rewritten)
}
