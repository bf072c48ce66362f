package full

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func launchOf(args, config string) launch.Launch {
	l := launch.Launch{Configs: []launch.Config{launch.ParseConfig("/var/lib/kubelet/config.yaml", []byte(config), false)}}
	for word := range strings.FieldsSeq(args) {
		l.Args = append(l.Args, launch.Arg{Text: word})
	}
	return l
}

func TestOnlySoundSettingsAreTakenOut(t *testing.T) {
	for args, want := range map[string]string{
		"--cgroup-driver systemd --logging-format=json --log-file=/x --max-pods=5": "--max-pods=5 --v=3",
		"--cgroup-driver=system --lock-file /run/lock/kubelet":                     "--cgroup-driver=system --lock-file=" + ownLock + " --v=3",
		"-v=2 --": "-v=2 --v=3 --",
	} {
		if got := strings.Join(arguments(launchOf(args, "")), " "); got != want {
			t.Errorf("%s: %s", args, got)
		}
	}
	for config, want := range map[string]string{"cgroupDriver: systemd\nmaxPods: 5\n": "maxPods: 5\n", "cgroupDriver:  system\n": "cgroupDriver:  system\n"} {
		if got := string(configuration(launchOf("", config).Configs[0])); got != want {
			t.Errorf("%q: %q", config, got)
		}
	}
}

func TestView(t *testing.T) {
	node, err := newIdentity("node1")
	testtree.Must(t, err)
	id, err := newIdentity("node1")
	testtree.Must(t, err)
	const dir = "/var/lib/kubelet/"
	files := testtree.Files{
		"/etc/kubernetes/kubelet.conf": "real", "/run/resolve/resolv.conf": "", dir + "config.yaml": "maxPods: 1\n", dir + "lock": "",
		dir + "cpu_manager_state": "a", dir + "dra_manager_state": "b", dir + "memory_manager_state": "c",
		dir + "pki/kubelet-client-current.pem": string(node.pem), dir + "pki/kubelet-client-broken.pem": "torn",
		dir + "pods/u1/userns": "record", dir + "pods/u1/volumes/kubernetes.io~secret/s/word": "sesame",
		dir + "plugins/csi/disk": "data", dir + "seccomp/profile.json": "{}",
	}
	for _, name := range sysctls {
		files["/proc/sys/"+name] = "1"
	}
	v, err := newView(Spec{
		Roots: testtree.New(t, files), Socket: "/run/cri.sock", Cluster: &apiserver.Client{},
		Launch:      launchOf("--kubeconfig=/etc/kubernetes/kubelet.conf --lock-file="+dir+"lock", "resolvConf: /run/resolve/resolv.conf\n"),
		Checkpoints: map[string][]byte{dir + "dra_manager_state": nil, dir + "memory_manager_state": []byte("older")},
	}, id, "systemd")
	testtree.Must(t, err)
	maps.DeleteFunc(v.Files, func(file string, _ []byte) bool { return strings.HasPrefix(file, "/proc/sys/") })
	want := map[string][]byte{
		"/etc/kubernetes/kubelet.conf": id.kubeconfig, dir + "config.yaml": []byte("resolvConf: /run/resolve/resolv.conf\n"),
		dir + "cpu_manager_state": []byte("a"), dir + "memory_manager_state": []byte("older"), dir + "pods/u1/userns": []byte("record"),
		dir + "seccomp/profile.json":           []byte("{}"),
		dir + "pki/kubelet-client-current.pem": id.pem, dir + "pki/kubelet-client-broken.pem": []byte("torn"),
	}
	if !maps.EqualFunc(v.Files, want, bytes.Equal) {
		t.Errorf("its files are %s", v.Files)
	}
	shown := slices.DeleteFunc(v.Shown, func(file string) bool { return strings.HasPrefix(file, "/etc/") })
	if !slices.Equal(shown, []string{"/run/resolve/resolv.conf"}) {
		t.Error("it is shown ", shown)
	}
}

func TestANewDropInNeedsNoPlaceOnTheHost(t *testing.T) {
	l := launchOf("--config-dir=/etc/drop", "")
	l.Configs = append(l.Configs, launch.Config{Path: "/etc/drop/old.conf", DropIn: true}, launch.Config{Path: "/etc/drop/new.conf", DropIn: true})
	v := view{of: Spec{Roots: testtree.New(t, testtree.Files{"/etc/drop/old.conf": ""}), Launch: l}}
	v.Args, v.Files = arguments(l), map[string][]byte{}
	v.addSettings()
	got := v.Args[len(v.Args)-1] + " " + strings.Join(slices.Sorted(maps.Keys(v.Files)), " ")
	if got != "--config-dir=/run/rehearsal/etc/drop /run/rehearsal/etc/drop/new.conf /run/rehearsal/etc/drop/old.conf /var/lib/kubelet/config.yaml" {
		t.Error(got)
	}
}

func TestCgroupsAreMirrored(t *testing.T) {
	live := testtree.New(t, testtree.Files{
		"/kubepods.slice/kubepods-poda_b.slice/cri-containerd-1.scope/x":             "",
		"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podc_d.slice/x": "",
		"/kubepods/besteffort/pode-f/x":                                              "",
		"/kube.slice/cgroup.controllers":                                             "cpu cpuset memory pids",
		"/case.slice/case-inner.slice/cgroup.controllers":                            "memory pids",
	}).Data
	for _, c := range []struct{ driver, config, want string }{
		{"systemd", "", "[{/kubepods []} {/kubepods/burstable []} {/kubepods/burstable/podc-d []} {/kubepods/poda-b []}]"},
		{"", "", "[{/kubepods []} {/kubepods/besteffort []} {/kubepods/besteffort/pode-f []}]"},
		{"systemd", "cgroupRoot: /case/inner\nkubeReservedCgroup: /kube.slice\nsystemReservedCgroup: /none.slice\n", "[{/case []} {/case/inner [cpu cpuset]} {/kube.slice []}]"},
	} {
		got, err := cgroups(live, launchOf("", c.config), c.driver)
		if fmt.Sprint(got) != c.want || err != nil {
			t.Errorf("%s, %q: %v, %v", c.driver, c.config, got, err)
		}
	}
}

func TestOnlyUnchangedSettingsCountAsValidated(t *testing.T) {
	for args, want := range map[string]bool{
		"--max-pods=9": true, "--provider-id": false, "--logtostderr=true": false, "--cgroup-driver=systemd": false, "--cert-dir=/new": false, "": false,
	} {
		var l launch.Launch
		for arg := range strings.FieldsSeq(args) {
			l.Args = append(l.Args, launch.Arg{Text: arg})
		}
		if isVerbatim(Spec{Launch: l, Roots: paths.Under(t.TempDir())}) != want {
			t.Errorf("%q: want %t", args, want)
		}
	}
}
