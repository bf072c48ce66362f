//go:build e2e

package controlplane_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/upgrade/controlplane"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// These tests have the real kubeadm, etcd and components, but no kubelet and so no guest. They run in namespaces of their own,
// with a private /etc, /run, /root and /var/lib, and a network that leads nowhere.
const isolation = `ip link set lo up; ip addr add 192.0.2.10/24 dev lo; ip route add default dev lo; hostname node1
	for dir in /run /root /var/lib /var/log /usr/local/bin; do mount -t tmpfs tmpfs $dir; done
	mkdir /run/upper /run/work; mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work /etc
	exec "$@"`

func TestMain(m *testing.M) {
	switch {
	case os.Args[0] == sandbox.Name:
		fmt.Fprintln(os.Stderr, sandbox.Enter())
		os.Exit(1)
	case os.Getpid() == 1:
		m.Run()
	default:
		unshare := []string{"unshare", "--mount", "--net", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", isolation, "-"}
		panic(syscall.Exec("/usr/bin/unshare", append(unshare, os.Args...), os.Environ()))
	}
}

func program(release, name string) string {
	return filepath.Join(cmp.Or(os.Getenv("KUBELET_SWITCH_LAB"), "/var/tmp/kubelet-switch-lab"), "k8s", release, "bin", name)
}

// cluster is one that the kubeadm of a release has made.
type cluster struct {
	*testing.T
	from, to string
}

// sh runs a script with the functions of the cases in testdata/cases/upgrade.json.
func (c cluster) sh(script string) string {
	c.Helper()
	cmd := exec.Command("bash", "-ec", ". ../../../../../e2e/testdata/control-plane.sh; B=/root/case; mkdir -p $B; "+script)
	cmd.Env = []string{"KUBECONFIG=" + paths.AdminKubeconfig, "HOME=/root", "PATH=" + program(c.from, "") + ":" + program("tools", "") + ":/usr/sbin:/usr/bin:/sbin:/bin"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (c cluster) write(file, text string) {
	testtree.Write(c.T, paths.Host, testtree.Files{file: text})
}

// start runs a component as its manifest says, until the test ends or stop is called.
func (c cluster) start(release, name string) (stop func()) {
	pod, err := staticpod.Read(paths.Host, staticpod.File(name))
	testtree.Must(c.T, err)
	cmd := exec.Command(program(release, name), pod.Container(name).Words()[1:]...)
	log, err := os.Create("/run/" + name + ".log")
	testtree.Must(c.T, err)
	defer log.Close()
	cmd.Stderr = log
	testtree.Must(c.T, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	c.Cleanup(stop)
	return stop
}

const awaitServer = `until kubectl --request-timeout 5s --kubeconfig /etc/kubernetes/super-admin.conf get --raw /readyz >/dev/null 2>&1; do
	[ $SECONDS -lt 60 ] || { tail -n 5 /run/*.log; exit 1; }; sleep 0.2; done`

// newCluster has kubeadm make a control plane, with its add-ons. The test stands in for the kubelet.
func newCluster(t *testing.T, from, to string) (c cluster, stopServers func()) {
	c = cluster{t, from, to}
	c.sh("rm -rf /etc/kubernetes /var/lib/* /root/*; mkdir -p /root/patches /var/lib/kubelet")
	api := map[bool]string{true: "v1beta3", false: "v1beta4"}[from < "1.31"]
	c.write("/root/kubeadm.yaml", `apiVersion: kubeadm.k8s.io/`+api+`
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
patches: {directory: /root/patches}
nodeRegistration: {name: node1, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/`+api+`
kind: ClusterConfiguration
apiServer: {certSANs: [node1.example]}
kubernetesVersion: v`+from)
	c.write("/root/upgrade.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\napply:\n  patches: {directory: /root/patches}\n  ignorePreflightErrors: [all]\n")
	const phases = "phases() { for phase; do kubeadm init phase $phase --config /root/kubeadm.yaml; done; }; "
	c.sh(phases + "phases 'certs all' 'kubeconfig all' 'etcd local' 'control-plane all'")
	stopEtcd, stopServer := c.start("tools", staticpod.Etcd), c.start(from, staticpod.APIServer)
	c.sh(phases + awaitServer + `
		node="kubectl --kubeconfig /etc/kubernetes/kubelet.conf"
		echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1", "labels": {"kubernetes.io/hostname": "node1"}}, "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v` + from + `"}}}' | $node create -f - --validate=false
		phases 'upload-config all' mark-control-plane bootstrap-token 'addon all'
		kubectl -n kube-system create serviceaccount default
		for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do
			sed "s/^  name: $name$/&-node1/; s/^spec:$/&\n  nodeName: node1/" $M/$name.yaml | kubectl create -f -
		done`)
	return c, func() { stopServer(); stopEtcd() }
}

// upgrade returns kubeadm's step as the command would have it. formerKubeadm leaves the kubeadm of the running version on the node.
func (c cluster) upgrade(formerKubeadm bool) controlplane.Upgrade {
	o := &facts.Observer{
		Roots: paths.Host, Layout: distro.Choose(paths.Host), Systemd: service.Absent{}, Host: facts.Offline{}, Version: binaries.Direct(time.Minute), Run: sandbox.Run, Exec: child.Run,
		Limit: time.Minute, Progress: func(string) {}, Log: slog.New(slog.DiscardHandler), Room: headroom.New(headroom.Host{}, func() headroom.Limits { return headroom.Limits{} }),
	}
	u := controlplane.Upgrade{Observer: o, Node: facts.Node{Now: time.Now(), Joined: true, Launch: launch.Launch{}.WithArgs([]string{"--pod-manifest-path=" + paths.Manifests})}, Target: version.Pinned(c.to), Programs: map[string]string{}}
	for _, name := range staticpod.Components {
		u.Programs[name] = program(c.to, name)
	}
	kubeadms := []string{program(c.to, "kubeadm")}
	if formerKubeadm {
		kubeadms = append(kubeadms, program(c.from, "kubeadm"))
	}
	u.Kubeadms = kubeadm.Installed(c.Context(), o, kubeadms...)
	u.Kubeadm = kubeadm.Pick(u.Kubeadms, u.Target)
	var err error
	u.Cluster, err = kubeadm.ParseCluster(c.sh("kubectl -n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}"))
	testtree.Must(c.T, err)
	u.Step, err = kubeadm.ReadStep(paths.Host, u.Target.Pin, "/root/upgrade.yaml")
	testtree.Must(c.T, err)
	return u
}

func (c cluster) dryRun(u controlplane.Upgrade) kubeadm.DryRun {
	c.Helper()
	call, err := u.Step.Call(u.Target.Minor)
	testtree.Must(c.T, err)
	d, err := u.Kubeadm.DryRun(context.Background(), call)
	testtree.Must(c.T, err)
	return d
}

// check leaves out the finding that the lab's etcd 3.4 is too old for kubeadm's.
func (c cluster) check(formerKubeadm bool) controlplane.Foreseen {
	c.Helper()
	u := c.upgrade(formerKubeadm)
	f := u.Check(c.Context(), c.dryRun(u))
	f.Findings = finding.Hide(slices.DeleteFunc(f.Findings, func(f finding.Finding) bool { return strings.Contains(f.Message, "from v3.4.16") }), u.Hide)
	return f
}
