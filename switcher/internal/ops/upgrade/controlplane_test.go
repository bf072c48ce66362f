package upgrade_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const mirrorPods = "GET /api/v1/namespaces/kube-system/pods/"

func manifest(name, version string, flags ...string) string {
	return fmt.Sprintf(`{"kind": "Pod", "metadata": {"name": %q, "annotations": {"kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": "192.0.2.10:6443"}},
"status": {"containerStatuses": [{"name": %[1]q, "ready": true}]},
"spec": {"containers": [{"name": %[1]q, "image": "registry.example/%[1]s:%s", "command": [%[1]q, "--advertise-address=192.0.2.10", "--advertise-client-urls=http://etcd.invalid"%[3]s]}]}}`+"\n",
		name, version, strings.Join(flags, ""))
}

// onControlPlane runs a test on a control-plane node at 1.33, whose stand-in for kubeadm replaces the manifests.
func onControlPlane(t *testing.T, name string, test func(*machine)) {
	onWorker(t, name, func(m *machine) {
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--pod-manifest-path="+paths.Manifests+"\n")
		edit(m, "")
		m.AddPod(testnode.Pod{Name: "kube-apiserver-node1", Container: "kube-apiserver", Static: true})
		digest := sha256.Sum256([]byte("data"))
		m.API.Answers = map[string]string{
			"GET /readyz": "ok", "GET /metrics": "#", "POST /api/v1/namespaces/kube-system/pods": "{}", mirrorPods + "etcd-node1": manifest("etcd", "3.5.0"),
			"POST /v3/maintenance/status": `{"version": "3.5.0", "dbSize": "4"}`, "POST /v3/maintenance/alarm": "{}",
			"POST /v3/maintenance/snapshot": `{"result": {"blob": ` + testnode.JSON(m, append([]byte("data"), digest[:]...)) + `}}`,
		}
		m.Write(paths.AdminKubeconfig, m.Read(paths.Kubeconfig))
		m.Write(staticpod.File("etcd"), manifest("etcd", "3.5.0"))
		m.Write("/also", "cp new/* ."+paths.Manifests+"; copy=."+paths.KubeadmBackups+"/kubeadm-backup-etcd-$(wc -l <calls); mkdir -p $copy/etcd")
		var shown string
		for _, name := range staticpod.Components {
			m.Write(staticpod.File(name), manifest(name, "v1.33.0"))
			m.Write("/new/"+name+".yaml", manifest(name, "v1.34.0"))
			m.API.Answers[mirrorPods+name+"-node1"] = manifest(name, "v1.34.0")
			shown += fmt.Sprintf("[dryrun] Would write file %q with content:\n%s", staticpod.File(name), manifest(name, "v1.34.0"))
		}
		m.Write("/dry-run", shown)
		clusterAt(m, "v1.33.0")
		test(m)
	})
}

var apply = engine.Options{Apply: true}

func list(m *machine, dir string) string {
	names, _ := m.Roots.List(dir)
	return strings.Join(names, " ")
}

func TestControlPlaneNode(t *testing.T) {
	onControlPlane(t, "the first one", func(m *machine) {
		m.At("kubeadm: [upgrade/kubelet-config]", func() { clusterAt(m, "v1.34.0") })
		r := run(m, "1.34", apply, state.Switched)
		m.Says(m.Read("/calls")+testnode.Findings(r.Findings), "upgrade apply v1.34.0 --yes", "warning[control-plane]", "the API will be away", "were not rehearsed")
		m.Says(m.Read(r.Kubeadm.Snapshot)+testnode.JSON(m, r.Kubeadm.ControlPlane), "data", "registry.example/kube-scheduler:v1.34.0")
	})
	onControlPlane(t, "a further one, in two passes", func(m *machine) {
		clusterAt(m, "v1.34.0")
		m.API.Version = "v1.33.0"
		run(m, "1.34", engine.Options{KubeadmOnly: true}, state.Upgraded)
		m.On("1.33")
		m.Says(testnode.Findings(run(m, "1.34", engine.Options{}, state.Refused).Findings), "error[skew]")
		m.API.Version = "v1.34.0"
		run(m, "1.34", engine.Options{}, state.Switched)
		m.Says(m.Read("/calls")+fmt.Sprint(calls(m))+list(m, paths.EtcdSnapshots), "upgrade node", "\n1", "!snapshot")
	})
	onControlPlane(t, "an apply that failed after its upload is repeated", func(m *machine) {
		m.Write(paths.KubeadmBackups+"/kubeadm-backup-etcd-0/etcd", "the operator's own run")
		m.Write("/fail", "")
		first := run(m, "1.34", apply, state.RolledBack).Kubeadm.Snapshot
		clusterAt(m, "v1.34.0")
		m.Wait(1)
		m.Says(run(m, "1.34", apply, state.RolledBack).Reason, first)
		m.Remove("/fail")
		m.Wait(1)
		last := run(m, "1.34", apply, state.Switched).Kubeadm.Snapshot
		m.Says(m.Read("/calls"), "!upgrade node")
		m.Equal(list(m, paths.EtcdSnapshots), strings.ReplaceAll(first+" "+last, paths.EtcdSnapshots+"/", ""))
		m.Equal(list(m, paths.KubeadmBackups), "kubeadm-backup-etcd-0 kubeadm-backup-etcd-3 kubeadm-kubelet-config1")
	})
}

func TestControlPlaneIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		setup    func(*machine)
		id, says string
	}{
		"an edit": {func(m *machine) {
			m.Write(staticpod.File("kube-scheduler"), manifest("kube-scheduler", "v1.33.0", `, "--v=4"`))
		}, "manifest", "drop --v=4"},
		"no etcd":            {func(m *machine) { delete(m.API.Answers, "POST /v3/maintenance/status") }, "etcd", "no snapshot"},
		"a damaged snapshot": {func(m *machine) { m.API.Answers["POST /v3/maintenance/snapshot"] = `{"result": {"blob": "AAAA"}}` }, "etcd", "digest"},
		"a snapshot that would cause evictions": {func(m *machine) {
			m.API.Answers["POST /v3/maintenance/status"] = fmt.Sprintf(`{"dbSize": "%d"}`, testnode.Capacity*45/100)
		}, "etcd", "eviction threshold"},
	} {
		onControlPlane(t, name, func(m *machine) {
			c.setup(m)
			m.Says(run(m, "1.34", engine.Options{Apply: true, Force: true}, state.Refused).Reason, c.id+": ", c.says)
			m.Equal(fmt.Sprint(calls(m), list(m, paths.EtcdSnapshots)), "0")
			run(m, "1.34", engine.Options{Apply: true, KubeadmOnly: true, Ignore: []string{c.id}}, state.Upgraded)
			m.Says(m.Read(paths.State+"/history.jsonl"), `"ignored":["`+c.id+`"]`)
		})
	}
	onControlPlane(t, "an image that can't be pulled", func(m *machine) {
		m.Pulls = map[string]error{"registry.example/kube-apiserver:v1.34.0": nil, "registry.example/kube-scheduler:v1.34.0": testnode.ErrInjected}
		m.Says(testnode.Findings(run(m, "1.34", apply, state.Refused).Findings), "kube-scheduler:v1.34.0, and can't pull it", "!kube-apiserver:")
	})
	onControlPlane(t, "unattended, a failed look-up", func(m *machine) {
		m.Write("/dry-run", "")
		m.Says(run(m, "1.34", engine.Options{Apply: true, Unattended: true}, state.Refused).Reason, "unverified: ", "does not show")
	})
}

func TestControlPlaneIsVerified(t *testing.T) {
	for name, c := range map[string]struct {
		setup  func(*machine)
		says   string
		status bool
	}{
		"an API server that is not ready": {func(m *machine) { m.API.Fails = map[string]int{"GET /readyz": 1e6} }, "kube-apiserver is not ready", false},
		"the old scheduler": {func(m *machine) {
			m.API.Answers[mirrorPods+"kube-scheduler-node1"] = manifest("kube-scheduler", "v1.33.0")
		}, "still runs", true},
		"a manifest that was not replaced": {func(m *machine) { m.Remove("/new/kube-scheduler.yaml") }, "and not v1.34.0", true},
		"a controller manager that exits": {func(m *machine) {
			pod := mirrorPods + "kube-controller-manager-node1"
			m.API.Answers[pod] = strings.Replace(m.API.Answers[pod], "true", "false", 1)
			m.Write(paths.PodLogs+"/kube-system_kube-controller-manager-node1_1/kube-controller-manager/0.log", "2000-01-01T00:00:00Z stderr F Error: unknown flag: --gone\n")
		}, "its last error: unknown flag: --gone", true},
	} {
		onControlPlane(t, name, func(m *machine) {
			c.setup(m)
			r := run(m, "1.34", apply, state.Failed)
			m.Says(r.Reason, c.says, "kubeadm-backup-etcd-1", paths.EtcdSnapshots)
			m.Equal(fmt.Sprint(m.History(), m.Started, m.Report().OK), fmt.Sprint("kubeadm 1.34 failed[] ", c.status))
		})
	}
}
