//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	// The guest has one CPU and no kube-proxy, for which kubeadm 1.31 wants conntrack, and the lab's etcd is old.
	labFaults = "NumCPU,FileExisting-conntrack,ExternalEtcdVersion"
	// As shipped, a controller manager exits while the only API server is away, and then gives each node a new grace period.
	// The lab's has no leader election and stays up, so it needs a period that outlasts the outage.
	initConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {imagePullPolicy: Never, ignorePreflightErrors: [` + labFaults + `], taints: []}
patches: {directory: /root/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
apiServer: {certSANs: [192.0.2.1, 192.0.2.2]}
controllerManager: {extraArgs: [{name: node-monitor-grace-period, value: 90s}, {name: leader-elect, value: "false"}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
imageRepository: localhost
etcd: {local: {imageTag: 3.4.16}}
dns: {disabled: true}
proxy: {disabled: true}
`
	// The lab's etcd is older than kubeadm's, and lacks the endpoints that its probes use.
	etcdPatch     = `[{"op": "remove", "path": "/spec/containers/0/livenessProbe"}, {"op": "remove", "path": "/spec/containers/0/readinessProbe"}, {"op": "remove", "path": "/spec/containers/0/startupProbe"}]`
	upgradeConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply: {patches: {directory: /root/patches}, etcdUpgrade: false, certificateRenewal: false, imagePullPolicy: Never, ignorePreflightErrors: [CreateJob, CoreDNSUnsupportedPlugins, CoreDNSMigration, ExternalEtcdVersion]}
node: {etcdUpgrade: false, imagePullPolicy: Never}
`
	withConfig = " --kubeadm-config /root/upgrade.yaml"
)

// bootControlPlane boots a deb node on which the real kubeadm has made a cluster. See controlplane/main.go for what is real.
func bootControlPlane(t *testing.T, version string, more ...string) node {
	n := bootKubeadm(t, version, initConfig+strings.Join(more, "\n"), func(node) {})
	if os.Getenv("REUSE") == "" {
		n.apt("install /media/ours.deb")
	}
	return n
}

// bootKubeadm is bootControlPlane without kubelet-switch. before runs just before kubeadm does.
func bootKubeadm(t *testing.T, version, configuration string, before func(node)) node {
	n := node{t}
	if os.Getenv("KEEP") == "" {
		t.Cleanup(func() { n.lab("down") })
	}
	if os.Getenv("REUSE") != "" {
		return n
	}
	data, program := debMedia(t, slices.DeleteFunc([]string{version}, func(v string) bool { return v == "1.33.4" })...), n.build("controlplane")
	n.must(exec.Command("testdata/images.sh", data+"/images.tar", program))
	n.must(exec.Command("cp", labDir("k8s/tools/bin/kubectl"), "testdata/control-plane.sh", data))
	up := exec.Command("lab/lab", "machine")
	up.Env = append(os.Environ(), "DATA="+data)
	n.must(up)
	n.lab("spawn", "agent", program, labDir("run/control-plane"), labDir("k8s"), "node1")
	n.furnish(version)
	n.write("/root/kubeadm.yaml", strings.Replace(configuration, "VERSION", "v"+version, 1))
	before(n)
	n.sh("kubeadm init --config /root/kubeadm.yaml 2>&1")
	n.must(exec.Command("sh", "-c", `mkdir -p "$0"; lab/lab ssh cat /etc/kubernetes/admin.conf >"$0/admin.conf"`, labDir("run/kube")))
	return n
}

// furnish makes a guest a deb node that is ready for kubeadm.
func (n node) furnish(version string) {
	n.removeKubelets()
	n.installKubernetes(version)
	n.write("/root/upgrade.yaml", upgradeConfig)
	n.write("/root/patches/etcd+json.json", etcdPatch)
	n.write(settings, slowNode)
	n.sh(`echo Gateway=192.0.2.1 | tee -a /etc/systemd/network/lab*.network; ip route add default via 192.0.2.1; sysctl -qw net.ipv4.ip_forward=1
		systemctl start containerd; for image in /root/pause.tar /media/images.tar; do ctr -n k8s.io images import $image; done
		ctr -n k8s.io images tag localhost/pause:1 localhost/pause:3.10 localhost/pause:3.10.1`)
}

func TestFullControlPlane(t *testing.T) {
	n := bootControlPlane(t, "1.33.4")
	n.setMaxPods()
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	n.run("what kubeadm would refuse", func(n node) {
		n.contains(n.finds(n.ks(3, "upgrade 1.35 --add --apply"+mirror), "error", "kubeadm", "can't skip a minor").Hint, "upgrade 1.34 --apply")
		n.contains(n.finds(n.ks(3, "upgrade 1.34"), "error", "kubeadm", "can't be undone").Hint, "--apply")
	})
	n.run("a local setting", func(n node) {
		before := n.kubeadmFiles()
		d := n.ks(3, "upgrade 1.34 --add --apply"+mirror+withConfig+quick)
		n.finds(d, "error", "dropped-setting", "maxPods is set to 50")
		n.finds(d, "warning", "control-plane", "the API server and etcd on this node will restart", "the API will be away")
		n.equal("the files", n.kubeadmFiles(), before)
	})
	n.run("killed in kubeadm's step, and run again", func(n node) {
		const command = "upgrade 1.34 --apply --keep-settings" + withConfig
		n.killAt(command+quick, "Moving new manifest")
		d := n.ks(0, command)
		n.contains(d.text, `"role": "control-plane"`, `"apply"`, `"rehearsal": "full"`)
		n.finds(d, "warning", "control-plane", "will restart")
		n.isUpgraded(stored + "/v1.34.3/kubelet")
		n.contains(n.kubectl("get --raw /version")+n.get("-n kube-system configmap kubeadm-config", "{.data}"), `"gitVersion": "v1.34.3"`, "kubernetesVersion: v1.34.3")
	})
	n.run("a rollback, with an API server that needs three minutes", rollsBackSlowly)
}

func rollsBackSlowly(n node) {
	if err := os.WriteFile(labDir("run/control-plane/kube-apiserver.delay"), []byte("3m"), 0o600); err != nil {
		n.Fatal(err)
	}
	d := n.ks(0, "rollback --timeout 2m")
	n.finds(d, "warning", "control-plane", "the API will be away")
	n.contains(fmt.Sprint(d.Pods.Restarted), "kube-apiserver-node1")
	n.runsStored("1.33.4")
}

// guardsQuorum has three real etcd members beside the guest. The static pod only stands in for the first of them.
func guardsQuorum(n node) {
	const peers = "m1=http://192.0.2.1:12380,m2=http://192.0.2.1:22380,m3=http://192.0.2.1:32380"
	for _, i := range []string{"1", "2", "3"} {
		client, peer := "http://192.0.2.1:"+i+"2379", "http://192.0.2.1:"+i+"2380"
		n.lab("spawn", "member"+i, labDir("k8s/tools/bin/etcd"), "--name=m"+i, "--data-dir="+labDir("run/member"+i), "--unsafe-no-fsync", "--initial-cluster="+peers,
			"--listen-client-urls="+client, "--advertise-client-urls="+client, "--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer)
		defer n.lab("stop", "member"+i)
	}
	n.staticPod("etcd", strings.Replace(podSpec, "name: c", `name: etcd, command: [/bin/busybox, sh, -c, "exec /bin/busybox sleep 999999", "--advertise-client-urls=http://192.0.2.1:12379"]`, 1))
	n.finds(n.ks(0, "check 1.34"), "warning", "control-plane", "etcd on this node will restart", "keep the API available")
	n.lab("stop", "member3")
	n.finds(n.ks(3, "use 1.34"), "error", "control-plane", "would lose its quorum", "3 members", "m3")
	n.ks(0, "restart --dry-run") // the same kubelet recreates no pod
}
