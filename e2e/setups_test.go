//go:build e2e

package e2e

import (
	"strings"
	"testing"
)

// healthySetups are settings of real nodes that the sandbox lacks or hides. Each is applied on top of the previous ones.
var healthySetups = []struct{ name, args, config, script string }{
	{
		name:   "rotated certificates, as kubeadm leaves them",
		config: "rotateCertificates: true\nserverTLSBootstrap: true\n",
		script: `cd /var/lib/kubelet/pki; conf=/etc/kubernetes/kubelet.conf
			awk '/client-(certificate|key)-data/ { print $2 }' $conf | while read -r part; do base64 -d <<<"$part"; done >kubelet-client-1.pem
			ln -s $PWD/kubelet-client-1.pem kubelet-client-current.pem
			sed -i -E "s,(client-(certificate|key))-data:.*,\1: $PWD/kubelet-client-current.pem," $conf`,
	},
	{
		name: "cgroups by name, and the managers",
		args: "--runtime-cgroups=/system.slice/containerd.service",
		config: `kubeletCgroups: /system.slice/kubelet.service
enforceNodeAllocatable: [pods, system-reserved, kube-reserved]
systemReservedCgroup: /system.slice
systemReserved: {cpu: 100m, memory: 2Gi}
kubeReservedCgroup: /kube.slice
kubeReserved: {cpu: 100m, memory: 100Mi, pid: "1000"}
podPidsLimit: 4096
topologyManagerPolicy: best-effort
`,
		script: `printf '[Slice]\nCPUWeight=100\nAllowedCPUs=0-1\nMemoryAccounting=yes\n' >/etc/systemd/system/kube.slice; systemctl start kube.slice`,
	},
	{
		name: "addresses, a lock, JSON logs and logind",
		args: "--cloud-provider=external --lock-file=/run/lock/kubelet.lock --exit-on-lock-contention --register-with-taints=a=b:NoSchedule",
		config: `address: 192.0.2.10
readOnlyPort: 10255
logging: {format: json}
shutdownGracePeriod: 20s
seccompDefault: true
volumePluginDir: /opt/flexvolumes
podLogsDir: /srv/logs
`,
	},
	{
		name:   "swap, huge pages and a watchdog",
		config: "failSwapOn: false\nmemorySwap: {swapBehavior: LimitedSwap}\n",
		script: `fallocate -l 16M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap; sysctl -qw vm.nr_hugepages=4
			mkdir -p /etc/systemd/system/kubelet.service.d
			printf '[Service]\nType=notify\nWatchdogSec=120\nExecStartPre=mkdir -p /run/anything\n' >/etc/systemd/system/kubelet.service.d/90-test.conf
			systemctl daemon-reload`,
	},
	{
		name: "its folder is a link to another disk",
		script: `systemctl stop kubelet; mkdir /srv/disk; mount -t tmpfs -o size=20G disk /srv/disk
			mv /var/lib/kubelet /srv/disk/; ln -s /srv/disk/kubelet /var/lib/kubelet; systemctl start kubelet`,
	},
}

// TestFullHealthySetups checks that the full rehearsal raises no false alarm where the real kubelet is then healthy.
func TestFullHealthySetups(t *testing.T) {
	n := bootReal(t, "1.33")
	// A cluster that uses serverTLSBootstrap has a program that approves the kubelets' requests.
	n.lab("spawn", "approver", "env", "KUBECONFIG="+labDir("run/kube/admin.conf"), "KUBECACHEDIR="+labDir("run/cache"), "sh", "-c",
		`while sleep 5; do request=$("$0" get csr -o name); [ -z "$request" ] || exec "$0" certificate approve $request; done`, labDir("k8s/tools/bin/kubectl"))
	undisturbed := n.pod("bystander", podSpec)
	for _, s := range healthySetups {
		n.run(s.name, func(n node) {
			n.sh("sed -i 's,^KUBELET_EXTRA_ARGS=\",&" + s.args + " ,' " + sysconfig + "\n" + s.script)
			n.write(config, n.sh("cat "+config)+"\n"+s.config)
			n.awaitOn(n.selected())
			d := n.ks(0, "use "+n.other()+patient)
			if strings.Contains(d.text, `"id": "rehearsal"`) || strings.Contains(d.text, `"id": "workload"`) {
				n.Error(d.text)
			}
			n.contains(d.text, `"rehearsal": "full"`)
		})
	}
	undisturbed()
}
