//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	token       = "abcdef.0123456789abcdef"
	debianExtra = "/etc/default/kubelet"
	// slowNode gives the checks of an emulated node enough time.
	slowNode = "KUBELET_SWITCH_TIMEOUT=5m\n"
)

// uploadConfig has the real kubeadm of a version write what a joining or an upgrading node reads from its cluster.
func (n node) uploadConfig(version string, phases ...[]string) {
	file := filepath.Join(n.TempDir(), "kubeadm.yaml")
	if err := os.WriteFile(file, []byte(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: `+token+`}]
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: node1, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v`+version+`
imageRepository: localhost
`), 0o600); err != nil {
		n.Fatal(err)
	}
	for _, phase := range append(phases, []string{"upload-config", "all"}) {
		args := append([]string{"netns", "exec", filepath.Base(labDir()), labDir("k8s", version, "bin/kubeadm"), "init", "phase"}, phase...)
		n.must(exec.Command("ip", append(args, "--config", file, "--kubeconfig", labDir("run/kube/admin.conf"))...))
	}
}

// allowJoining makes the lab's cluster, at 1.33, one that kubeadm can join.
func (n node) allowJoining() {
	n.await("the Node", func() bool { return n.get("node node1", "{.metadata.name}") != "" })
	n.uploadConfig("1.33.4", []string{"bootstrap-token"})
}

// upgradeCluster does to the control plane beside the guest what kubeadm upgrade apply does.
func (n node) upgradeCluster() {
	n.lab("stop", "api1")
	n.lab("api", "1", "1.34.3")
	n.uploadConfig("1.34.3")
}

func (n node) reset(kubeadm string) {
	n.sh(kubeadm + " reset --force 2>&1")
	n.kubectl("delete node node1 --ignore-not-found")
}

func (n node) join(kubeadm string) {
	n.sh("sysctl -qw net.ipv4.ip_forward=1; " + kubeadm + " join 192.0.2.1:6443 --token " + token + " --discovery-token-unsafe-skip-ca-verification 2>&1")
}

// installPackages is the upgrade guide's command for packages that are held.
func (n node) installPackages(names, versions string) string {
	n.Helper()
	return n.sh("export DEBIAN_FRONTEND=noninteractive; exec 2>&1; apt-mark unhold " + names + " && apt-get update && apt-get install -y " + versions + " && apt-mark hold " + names)
}

// relabelled returns the real kubelet 1.34.3, with its version changed to one of the same length. No later release can be had.
func (n node) relabelled(version string) string {
	program := filepath.Join(n.TempDir(), "kubelet")
	n.must(exec.Command("sh", "-c", `LC_ALL=C sed "s/v1\.34\.3/v$2/g" "$0" >"$1"; chmod +x "$1"`, realKubelet("1.34.3"), program, version))
	return program
}

// debMedia returns a folder with kubelet-switch's .deb, and an apt repository.
func debMedia(t *testing.T, older ...string) string {
	host, data := node{t}, t.TempDir()
	host.packOurDeb(data)
	for version, kubelet := range map[string]string{"1.33.4": realKubelet("1.33.4"), "1.34.3": realKubelet("1.34.3"), "1.34.4": host.relabelled("1.34.4")} {
		host.pack("apt", data+"/apt", kubelet, version)
	}
	for _, version := range older {
		host.pack("apt", data+"/apt", realKubelet(version), version)
	}
	return data
}

func (n node) installKubernetes(version string) {
	n.sh(`rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/media/apt ./' >/etc/apt/sources.list; apt-get -q update 2>&1`)
	n.installPackages("kubelet kubeadm", "kubelet='"+version+"-*' kubeadm='"+version+"-*'")
	n.sh("echo KUBELET_EXTRA_ARGS=--node-ip=192.0.2.$((9 + $(tr -dc 0-9 </proc/sys/kernel/hostname))) >" + debianExtra + "; systemctl daemon-reload")
}

// bootJoined boots a deb node that has joined a 1.33 cluster with kubeadm, and has kubelet-switch's package.
func bootJoined(t *testing.T) node {
	n := boot(t, "1.33.4", "1.33", "DATA="+debMedia(t))
	if os.Getenv("REUSE") != "" {
		return n
	}
	n.allowJoining()
	n.removeKubelets()
	n.installKubernetes("1.33.4")
	n.reset("kubeadm")
	n.join("kubeadm")
	n.runs("/usr/bin/kubelet", "1.33.4")
	n.write(settings, slowNode)
	n.apt("install /media/ours.deb")
	return n
}
