package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/version"
)

var v = version.V1

func server(minor int) version.Server {
	return version.Server{Version: fmt.Sprintf("v1.%d.0", minor), Minor: v(minor)}
}

// edit changes the healthy node of a test.
type edit func(*facts.Node)

// node returns a node with a healthy kubelet 1.33 and a 1.34 API server.
func node(edits ...edit) facts.Node {
	n := facts.Node{
		Layout: distro.OpenSUSE(), Now: time.Unix(2e9, 0), Selected: v(33), Joined: true, State: &state.State{Verified: state.Verified{Minor: v(33)}},
		Unit:    service.Status{State: service.Running, Process: service.Process{Minor: v(33), Stable: true}},
		Cluster: facts.Cluster{Servers: []version.Server{server(34)}, Node: &apiserver.NodeStatus{}, Expiry: time.Unix(3e9, 0)},
		Launch:  launch.Launch{Program: launch.Arg{Text: "/usr/bin/kubelet"}},
		Host: &host.Facts{
			CgroupVersion: 2, Docker: true, Cgroups: map[string]bool{"/there": true},
			Capacity: map[string]int64{"cpu": 2, "memory": 1 << 30, "ephemeral-storage": 1 << 30, "pid": 1000},
		},
		Runtime: &cri.Runtime{APIs: []string{cri.V1, cri.V1alpha2}},
	}
	for minor := 32; minor <= 35; minor++ {
		n.Kubelets = append(n.Kubelets, binaries.Kubelet{Minor: v(minor), Version: fmt.Sprintf("v1.%d.4", minor)})
	}
	for _, e := range edits {
		e(&n)
	}
	return n
}

// given adds each text as an argument if it begins with a dash, and otherwise as a configuration file.
func given(texts ...string) edit {
	return func(n *facts.Node) {
		for _, text := range texts {
			if strings.HasPrefix(text, "-") {
				n.Launch.Args = append(n.Launch.Args, launch.Arg{Text: text})
			} else {
				n.Launch.Configs = append(n.Launch.Configs, launch.ParseConfig("config", []byte(text), false))
			}
		}
	}
}

func down(n *facts.Node)        { n.Unit = service.Status{State: service.Failing} }
func unreachable(n *facts.Node) { n.Cluster.Servers, n.Cluster.Unreachable = nil, "refused" }
func broken(minor int) edit {
	return func(n *facts.Node) { n.Kubelets[minor-32].Problem = "hangs" }
}

// expect compares findings with lines of the form "severity id words of the message or place".
func expect(t *testing.T, found []finding.Finding, want ...string) {
	t.Helper()
	if !slices.EqualFunc(found, want, func(f finding.Finding, want string) bool {
		words, ok := strings.CutPrefix(want, fmt.Sprint(f.Severity, " ", f.ID))
		return ok && strings.Contains(f.Summary(), strings.TrimSpace(words)) && (f.Severity != finding.Error || f.Hint != "")
	}) {
		t.Errorf("got %+v, want %q", found, want)
	}
}

func start(minor int, edits ...edit) []finding.Finding {
	n := node(edits...)
	return Start(n, v(minor), n.Launch)
}

func TestCgroupVersion(t *testing.T) {
	v1 := func(n *facts.Node) { n.Host.CgroupVersion = 1 }
	expect(t, start(19))
	expect(t, start(18, v1))
	expect(t, start(34, v1))
	expect(t, start(35, v1), "error cgroup v1")
	expect(t, start(35, v1, given("failCgroupV1: false")))
	expect(t, start(31, v1, given("failCgroupV1: true")), "error cgroup config:1")
	expect(t, start(30, v1, given("failCgroupV1: true")))
	expect(t, start(18, func(n *facts.Node) { n.Host = nil }))
}

func TestCgroupV1ThatTheKubeletRefusesItselfIsOneFinding(t *testing.T) {
	n := node(func(n *facts.Node) { n.Host.CgroupVersion = 1 })
	r := facts.Rehearsed{Start: facts.Start{Minor: v(35)}, Launch: n.Launch}
	refuses := func(context.Context, sandbox.Spec, time.Duration) (string, error) {
		return "Error: failed to validate kubelet configuration, error: [invalid configuration: healthzPort (--healthz-port) 70000 must be between 1 and 65535, inclusive, " +
			"kubelet is configured to not run on a host using cgroup v1. cgroup v1 support is unsupported and will be removed in a future release], path: &TypeMeta{Kind:,APIVersion:,}", nil
	}
	r.Result.Outcome = config.Stage{Run: refuses}.Rehearse(t.Context(), binaries.Kubelet{Minor: v(35)}, n.Launch)
	expect(t, complaints(r), "error cgroup kubelet 1.35 refuses cgroup v1")
	expect(t, unreportedFaults(n, r))
}

func TestRestartsThatAreKnownWithoutARehearsal(t *testing.T) {
	static, ordinary := cri.Container{Name: "a/static/c", Static: true}, cri.Container{Name: "a/ordinary/c"}
	for _, c := range []struct {
		from, to, restarted int
		want                []string
	}{
		{34, 35, 1, []string{"warning workload every static pod"}}, {36, 34, 1, []string{"warning workload every static pod"}},
		{35, 36, 0, nil}, {30, 31, 2, []string{"warning workload every container"}},
	} {
		d := draft{node: node(func(n *facts.Node) { n.Containers = []cri.Container{static, ordinary} }), Verdict: Verdict{From: v(c.from), Target: v(c.to)}}
		d.addRestartOfAll()
		expect(t, d.Findings, c.want...)
		if d.harm.Restarted != c.restarted || d.mayRestart(static) != (c.restarted > 0) || d.mayRestart(ordinary) != (c.restarted > 1) {
			t.Errorf("%+v: %d restart", c, d.harm.Restarted)
		}
	}
}

func TestSwapAndCertificate(t *testing.T) {
	swap, expired := func(n *facts.Node) { n.Host.Swap = []string{"/swapfile"} }, func(n *facts.Node) { n.Cluster.Expiry = n.Now }
	expect(t, start(34, swap), "error swap /swapfile")
	expect(t, start(34, swap, given("failSwapOn: false")))
	expect(t, start(34, swap, given("failSwapOn: false", "--fail-swap-on")), "error swap")
	expect(t, start(34, expired), "error certificate expired")
	expect(t, start(34, expired, func(n *facts.Node) { n.Cluster.Renewable = true }), "warning certificate")
	expect(t, start(34, func(n *facts.Node) { n.Cluster.Expiry = time.Time{} }))
}

func TestRuntime(t *testing.T) {
	only := func(api string) edit { return func(n *facts.Node) { n.Runtime.APIs = []string{api} } }
	systemd := func(tells bool) edit {
		return func(n *facts.Node) { n.Runtime.Driver, n.Runtime.ReportsDriver = "systemd", tells }
	}
	noDocker, remote := func(n *facts.Node) { n.Host.Docker = false }, given("--container-runtime=remote")
	expect(t, start(23, noDocker), "error runtime Docker")
	expect(t, start(23, noDocker, remote))
	expect(t, start(24, noDocker))
	expect(t, start(34, func(n *facts.Node) { n.Runtime.Down = "refused" }), "error runtime refused")
	expect(t, start(25, only(cri.V1alpha2)))
	expect(t, start(26, only(cri.V1alpha2)), "error runtime CRI v1,")
	expect(t, start(23, only(cri.V1), remote))
	expect(t, start(22, only(cri.V1), remote), "error runtime CRI v1alpha2")
	expect(t, start(34, systemd(false)), "error cgroup cgroupfs")
	expect(t, start(34, systemd(false), given("cgroupDriver: systemd")))
	expect(t, start(31, systemd(true)))
	expect(t, start(30, systemd(true)), "error cgroup")
}

func TestCloudProvider(t *testing.T) {
	for args, since := range map[string]int{"openstack": 26, "aws": 27, "gce": 29, "gce --feature-gates=DisableCloudProviders=false": 31} {
		flags := given(strings.Fields("--cloud-provider=" + args)...)
		expect(t, start(since-1, flags))
		expect(t, start(since, flags), "error flag in-tree")
	}
	expect(t, start(34, given("--cloud-provider=external")))
}

func TestReserved(t *testing.T) {
	const enforced = "enforceNodeAllocatable: [pods, kube-reserved]\n"
	for settings, want := range map[string]string{
		"--kube-reserved=cpu=2,memory=512Mi,pid=10,ephemeral-storage=0|--eviction-hard=memory.available<50%": "",
		"--kube-reserved=memory=513Mi|--eviction-hard=memory.available<50%":                                  "more memory",
		"kubeReserved: {cpu: 1}\nsystemReserved: {cpu: 1001m}":                                               "config:2",
		"kubeReserved: {cpu: 9}\nreservedSystemCPUs: '0'":                                                    "",
		"kubeReserved: {cpu: abc}":                                                                           `"abc"`,
		"kubeReserved: {cpu: abc}|--kube-reserved=pid=1":                                                     "",
		"--system-reserved=memory=-1":                                                                        `"-1"`,
		"--system-reserved=gpu=1":                                                                            `"gpu"`,
		"evictionHard: {memory.availble: 1Mi}":                                                               "memory.availble",
		"evictionHard: {nodefs.available: 101%}":                                                             "101%",
		"evictionHard: {nodefs.available: 100%, imagefs.available: 0%}":                                      "",
		"evictionSoft: {pid.available: 5%}":                                                                  "no grace period",
		"evictionSoft: {pid.available: 5%}|--eviction-soft-grace-period=pid.available=1m":                    "",
		enforced + "kubeReservedCgroup: /gone":                                                               "/gone",
		enforced + "kubeReservedCgroup: /there\nsystemReservedCgroup: /gone":                                 "",
	} {
		if found := start(34, given(strings.Split(settings, "|")...)); want == "" {
			expect(t, found)
		} else {
			expect(t, found, "error reserved "+want)
		}
	}
	expect(t, start(34, given(enforced+"kubeReservedCgroup: /gone\nkubeReserved: {memory: 900Gi}"), func(n *facts.Node) { n.Host = nil }))
}

func TestInstalled(t *testing.T) {
	picked := func(n facts.Node, version string) []finding.Finding {
		_, found := pick(n, version)
		return found
	}
	expect(t, picked(node(), "1.34"))
	expect(t, picked(node(), "1.34.4"))
	expect(t, picked(node(), "1.34.0"), "error not-installed v1.34.4")
	expect(t, picked(node(), "1.3"), "error not-installed 1.32, 1.33")
	expect(t, picked(node(broken(34)), "1.34"), "error binary hangs")
}

func packaged(minor int) version.Build { return version.Build{Minor: v(minor)} }

func TestLatest(t *testing.T) {
	latest := func(want string, edits ...edit) []finding.Finding {
		t.Helper()
		got, found := Latest(node(edits...))
		if got.String() != want {
			t.Errorf("got %s, want %s", got, want)
		}
		return found
	}
	expect(t, latest("1.34"))
	expect(t, latest("1.33", broken(34)))
	expect(t, latest("", func(n *facts.Node) { n.Selected = v(35) }), "error skew selected 1.35")
	expect(t, latest("", unreachable), "error api-unreachable --api-version")
}

func TestSkew(t *testing.T) {
	manifest, unasked := func(n *facts.Node) { n.Cluster.Manifest = new(server(34)) }, func(n *facts.Node) { n.Cluster.Unasked = []string{"b hangs"} }
	expect(t, Skew(node(), v(34), true))
	expect(t, Skew(node(), v(35), false), "error skew too new")
	expect(t, Skew(node(), v(30), false), "error skew too old")
	expect(t, Skew(node(func(n *facts.Node) { n.Cluster = facts.Cluster{} }), v(35), false))
	expect(t, Skew(node(unreachable, manifest), v(33), false), "error api-unreachable --api-version")
	expect(t, Skew(node(unreachable, down), v(33), false), "warning api-unreachable last one that was healthy")
	expect(t, Skew(node(unreachable, down), v(34), false), "error api-unreachable")
	expect(t, Skew(node(unreachable, down, manifest), v(34), false), "warning api-unreachable image tag")
	expect(t, Skew(node(unreachable, down, manifest), v(35), false), "warning api-unreachable", "error skew")
	expect(t, Skew(node(unasked), v(34), false), "warning api-unreachable b hangs")
	expect(t, Skew(node(unasked), v(34), true), "error api-unreachable b hangs")
	expect(t, Skew(node(unasked), v(32), true), "warning api-unreachable")
	unlisted := func(n *facts.Node) { n.Cluster.Servers[0].Address, n.Cluster.Servers[0].Unlisted = "lb:6443", true }
	expect(t, Skew(node(unlisted), v(34), true), "warning api-unreachable only against what answered at lb:6443: v1.34.0")
	expect(t, Skew(node(unlisted), v(35), true), "warning api-unreachable", "error skew too new")
}

func TestPending(t *testing.T) {
	pending := func(overrides bool) facts.Node {
		return facts.Node{Layout: distro.OpenSUSE(), Pending: &distro.Pending{Number: "7", Kubelets: []version.Minor{v(33), v(34)}, Overrides: overrides, Selected: v(33)}}
	}
	expect(t, Pending(node(), packaged(34)))
	expect(t, Pending(pending(false), packaged(34)))
	expect(t, Pending(pending(false), packaged(32)), "error pending-snapshot no /usr/bin/kubelet1.32")
	expect(t, Pending(pending(true), packaged(33)))
	expect(t, Pending(pending(true), packaged(34)), "error pending-snapshot selects 1.33")
}

func TestFailedBefore(t *testing.T) {
	n := node(func(n *facts.Node) {
		n.State.Rejected = []state.Rejection{{Generation: "f", Cause: finding.Start.Error("died"), Failed: true}}
	})
	expect(t, FailedBefore(n, v(34), "f", true), "error failed-before died")
	expect(t, FailedBefore(n, v(34), "f", false), "warning failed-before")
	expect(t, FailedBefore(n, v(34), "fixed", true))
	expect(t, FailedBefore(n, v(32), "", true))
}

func TestRollbackTarget(t *testing.T) {
	edited, verified32 := func(n *facts.Node) { n.Selected = v(35) }, func(n *facts.Node) { n.State.Verified.Minor = v(32) }
	for name, c := range map[string]struct {
		node facts.Node
		want int
	}{
		"what runs":               {node(edited, verified32), 33},
		"not what has just begun": {node(edited, verified32, func(n *facts.Node) { n.Unit.Process.Stable = false }), 32},
		"the proven one":          {node(edited, verified32, down), 32},
		"the file, last":          {node(edited, verified32, down, broken(32)), 35},
	} {
		if got := c.node.RollbackTarget(); got != packaged(c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
	expect(t, RollbackTarget(node(), packaged(34), []finding.Finding{finding.Flag.Warning("deprecated")}))
	expect(t, RollbackTarget(node(), packaged(34), []finding.Finding{finding.Swap.Error("swap is on")}), "warning rollback 1.33 could not start again: swap is on")
	expect(t, RollbackTarget(node(broken(33)), packaged(34), nil), "warning rollback no kubelet")
	expect(t, RollbackTarget(node(func(n *facts.Node) { n.Unit.Process.Replaced = true }), packaged(33), nil), "warning rollback replaced")
}

func TestPods(t *testing.T) {
	with := func(pods ...apiserver.Pod) facts.Node {
		harmless := []apiserver.Pod{{Mirror: true}, {Controller: "DaemonSet"}, {Spared: true}, {Finished: true, NodeLabels: []string{"role"}}}
		return node(func(n *facts.Node) { n.Cluster.Pods = append(harmless, pods...) })
	}
	web := apiserver.Pod{Name: "web", Controller: "ReplicaSet", NodeLabels: []string{"beta.kubernetes.io/os", "role"}}
	expect(t, Workload(with(), v(34), false))
	expect(t, Workload(with(web), v(33), false))
	expect(t, Workload(with(slices.Repeat([]apiserver.Pod{web}, 7)...), v(34), false), "warning workload and 2 more")
	expect(t, Drain(with(web)))
	expect(t, Drain(with(apiserver.Pod{Name: "bare", LocalData: true})), "error unmanaged-pod /bare", "error local-data /bare")
	expect(t, Drain(node(unreachable)), "error drain refused")
	expect(t, Labels(with(), []string{"role"}))
	expect(t, Labels(with(web), []string{"role", "other"}), "warning label beta.kubernetes.io/os", "warning label role")
}

func TestStaleCheckpoints(t *testing.T) {
	stale := func(config string) []finding.Finding {
		n := node(given(config))
		n.Checkpoints = map[string][]byte{"/cpu_manager_state": []byte(`{"policyName":"static"}`), "/memory_manager_state": []byte(`{"policyName":"None"}`), "/dra_manager_state": []byte(`{"policyName":"x"}`)}
		return StaleCheckpoints(n, n.Launch)
	}
	expect(t, stale("cpuManagerPolicy: static"))
	expect(t, stale("memoryManagerPolicy: Static"), "error checkpoint /cpu_manager_state", "error checkpoint /memory_manager_state")
}
