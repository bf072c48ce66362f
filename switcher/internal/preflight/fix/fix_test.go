package fix

import (
	"cmp"
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// left means that the cause is left to the operator.
const left = "(left)"

const unitFile = paths.AdminUnits + "/kubelet.service"

func gateDefault(name string) (on, known bool) {
	on, known = map[string]bool{"Off": false, "On": true, "Graduated": true}[name]
	return on, known
}

// apply fixes a tree whose target rejects these causes, and nothing once they are gone.
func apply(t testing.TB, files testtree.Files, causes ...config.Cause) Result {
	t.Helper()
	roots := testtree.New(t, files)
	unit, err := launch.ReadUnit(roots, testtree.Loader, testtree.Sysconfig)
	testtree.Must(t, err)
	r := Apply(Input{paths.Overlay{Roots: roots}, unit, gateDefault, func(launch.Launch) (o config.Outcome) {
		o.Causes, causes = causes, nil
		return o
	}})
	for file, content := range files {
		if testtree.Read(t, roots, file) != content || len(r.Tree.Files[file]) > len(content) {
			t.Error(file, " was written, or has grown")
		}
	}
	return r
}

func cause(file string, line int, kind config.Kind, name string) config.Cause {
	return config.Cause{Finding: finding.Flag.Error("").At(finding.Source{File: file, Line: line}), Kind: kind, Name: name}
}

func fixed(t *testing.T, file, content string, kind config.Kind, name string) string {
	t.Helper()
	c := cause(file, 2, kind, name)
	r := apply(t, testtree.Files{file: content}, c)
	if r.left[c] != "" {
		return left
	}
	return string(r.Tree.Files[file])
}

func TestArguments(t *testing.T) {
	const flag, gate, label, other = config.UnknownFlag, config.UnknownGate, config.Label, config.Other
	const endpoint = "--container-runtime-endpoint=unix:///c.sock"
	for _, c := range []struct {
		kind             config.Kind
		name, args, want string
	}{
		{flag, "", `"` + endpoint + ` --container-runtime=remote -v=2"`, `"` + endpoint + ` -v=2"`},
		{flag, "", `"-v=2 --container-runtime remote"`, `"-v=2"`},
		{flag, "", `"--container_runtime=remote"`, `""`},
		{flag, "", `--container-runtime=remote -v=2`, `-v=2`},
		{flag, "", `--container-runtime=remote`, ``},
		{flag, "", `"--container-runtime='remote' -v=2"`, `"-v=2"`},
		{flag, "", `"--container-runtime=\"remote\" -v=2"`, `"-v=2"`},
		{flag, "", `"-v=2 '--container-runtime=remote'"`, `"-v=2"`},
		{flag, "", `"'--container-runtime=remote' -v=2"`, `"-v=2"`},
		{flag, "", "\"-v=2 \\\n  --container-runtime=remote \\\n  -a\"", "\"-v=2 \\\n  \\\n  -a\""},
		{flag, "", `--container-runtime=docker`, left},
		{flag, "", endpoint, left},
		{flag, "log-file", `--log-file=/x`, left},
		{flag, "logtostderr", `--logtostderr=false`, left},
		{flag, "network-plugin", `--network-plugin=cni ` + endpoint, endpoint},
		{flag, "network-plugin", `--network-plugin=cni`, left},
		{flag, "pod-infra-container-image", `"--pod-infra-container-image='' -v=2"`, `"-v=2"`},
		{flag, "storage-driver-host", `--storage_driver_host=db:8086`, ``},
		{flag, "event-storage-age-limit", `--event-storage-age-limit=default=1h`, ``},
		{flag, "containerd", `--containerd=/run/containerd/containerd.sock`, ``},
		{flag, "containerd", `--containerd=/run/k3s/containerd/containerd.sock`, left},
		{flag, "containerd-namespace", `--containerd-namespace=moby`, left},
		{flag, "machine-id-file", `--machine-id-file=/etc/node-id`, left},
		{flag, "enable-load-reader", `--enable-load-reader=false`, ``},
		{flag, "enable-load-reader", `--enable-load-reader`, left},
		{flag, "global-housekeeping-interval", `--global-housekeeping-interval=60s`, ``},
		{flag, "global-housekeeping-interval", `--global-housekeeping-interval=5m`, left},
		{gate, "On", `--feature-gates=OnX=true,On=true,B=true`, `--feature-gates=OnX=true,B=true`},
		{gate, "Off", `"--feature-gates='B=true,Off=false'"`, `"--feature-gates='B=true'"`},
		{gate, "Graduated", `"--feature-gates Graduated=true -v=2"`, `"-v=2"`},
		{gate, "Graduated", `--feature-gates=Graduated=false`, left},
		{gate, "Off", `--feature-gates=Off=true`, left},
		{gate, "Hidden", `--feature-gates=Hidden=true`, left},
		{gate, "Hidden", `--feature-gates=Hidden=false`, left},
		{config.LockedGate, "On", `--feature-gates=On=false`, left},
		{label, "a/b", `--node-labels=a/bc=1,a/b=`, `--node-labels=a/bc=1`},
		{other, "", "“–max-pods=5\u00a0—node‑ip=‘::1’” # “so” –it", `"--max-pods=5 --node-ip='::1'" # “so” –it`},
		{other, "", `--max-pods=lots`, left},
	} {
		const head, tail = "# --container-runtime=remote “x”\nKUBELET_EXTRA_ARGS=", "\r\nKUBELET_VER=1.24\n"
		want := c.want
		if want != left {
			want = head + want + tail
		}
		if got := fixed(t, testtree.Sysconfig, head+c.args+tail, c.kind, cmp.Or(c.name, "container-runtime")); got != want {
			t.Errorf("%s:\n got %q\nwant %q", c.args, got, want)
		}
	}
}

func TestUnitFileIsLeft(t *testing.T) {
	if got := fixed(t, unitFile, "[Service]\nExecStart=/k --logtostderr –v\n", config.UnknownFlag, "logtostderr"); got != left {
		t.Errorf("got %q", got)
	}
}

func TestAnyEnvironmentFile(t *testing.T) {
	const flag, gate, label = config.UnknownFlag, config.UnknownGate, config.Label
	for _, c := range []struct {
		kind                       config.Kind
		name, command, value, want string
	}{
		{flag, "container-runtime", "$A", "-v=2 --container-runtime remote", "A=-v=2: removed --container-runtime=remote (/e:1)"},
		{flag, "container-runtime", "${A}", "--container-runtime=remote", notCuttable}, // an empty argument would stay
		{flag, "container-runtime", "$A --node-labels=${A}", "--container-runtime=remote", notCuttable},
		{flag, "container-runtime", "$A", "--container-runtime=docker", mayMatter},
		{label, "x", "--node-labels=${A}", "x=1", "A=: removed the label x=1 (/e:1)"},
		{label, "x", "--node-labels=a=b,${A}", "x=1,y=2", "A=y=2: removed the label x=1 (/e:1)"},
		{label, "x", "$A", "--node-labels=x=1,y=2,x=3", "A=--node-labels=y=2: removed the label x=3 (/e:1)"},
		{gate, "On", "--feature-gates ${A}", "B=true,On=true", "A=B=true: removed the feature gate On=true (/e:1)"},
		{gate, "On", "$A --feature-gates=On=false", "--feature-gates=On=true", "the gate is true by default, and " + unitFile + ":3 sets it to false"},
	} {
		rejected := cause("/e", 1, c.kind, c.name)
		r := apply(t, testtree.Files{unitFile: "[Service]\nEnvironmentFile=/e\nExecStart=/k " + c.command, "/e": "A=" + c.value}, rejected)
		got := r.left[rejected]
		if len(r.Fixes) > 0 {
			got += fmt.Sprintf("%s: %s", r.Tree.Files["/e"], r.Fixes[0])
		}
		if got != c.want {
			t.Errorf("%s with %s:\n got %s\nwant %s", c.command, c.value, got, c.want)
		}
	}
}

func TestLinesOnDisk(t *testing.T) {
	const yaml, env = paths.KubeletConfig, testtree.Sysconfig
	r := apply(t, testtree.Files{
		yaml: "featureGates:\n  On: true\n  B: true\n  Off: false\nport: 1\n",
		env:  "KUBELET_EXTRA_ARGS=--container-runtime \\\n remote \\\n -v=2\n",
	}, cause(yaml, 2, config.UnknownGate, "On"), cause(yaml, 4, config.UnknownGate, "Off"), cause(env, 1, config.UnknownFlag, "container-runtime"))
	for _, c := range []struct {
		file        string
		fixed, disk int
	}{{yaml, 0, 0}, {yaml, 1, 1}, {yaml, 2, 3}, {yaml, 3, 5}, {env, 2, 3}, {"/other", 2, 2}} {
		if got := r.OnDisk(finding.Source{File: c.file, Line: c.fixed}); got.Line != c.disk || len(r.Fixes) != 3 {
			t.Errorf("%+v: got %s, after %v", c, got, r.Fixes)
		}
	}
}

func BenchmarkApply(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint("labels/", n), func(b *testing.B) {
			var causes []config.Cause
			for i := range n {
				causes = append(causes, cause(testtree.Sysconfig, 1, config.Label, fmt.Sprint("l", i)))
			}
			files := testtree.Files{testtree.Sysconfig: "KUBELET_EXTRA_ARGS=--node-labels=" + testtree.Repeat("l%d=,", n) + "a=b"}
			for b.Loop() {
				if r := apply(b, files, causes...); len(r.Fixes) != n {
					b.Fatal(len(r.Fixes), " fixes")
				}
			}
		})
	}
}

func TestGateInTheConfig(t *testing.T) {
	for text, want := range map[string]string{
		"# top\nfeatureGates:\n  NotOn: true # a\n  On: true\n  OnX: true\n": "# top\nfeatureGates:\n  NotOn: true # a\n  OnX: true\n",
		"featureGates:\n  On: true # why\n  B: true\n":                       "featureGates:\n  # why\n  B: true\n",
		"featureGates:\r\n  On: true\r\nport: 1\r\n":                         "featureGates:\r\nport: 1\r\n",
		"featureGates: {On: true, B: true}\n":                                "featureGates: {B: true}\n",
		"featureGates: {B: true, On: true}\n":                                "featureGates: {B: true}\n",
		"{\"featureGates\": {\n \"B\": true,\n \"On\": true\n}}":             "{\"featureGates\": {\n \"B\": true\n}}",
		"featureGates:\n  On: false\n":                                       left,
		"featureGates:\n  On: &on true\n  B: *on\n":                          left,
		"{other: {On: true}, featureGates: {On: true}}":                      "{other: {On: true}, featureGates: {}}",
	} {
		if got := fixed(t, paths.KubeletConfig, text, config.UnknownGate, "On"); got != want {
			t.Errorf("%q:\n got %q\nwant %q", text, got, want)
		}
	}
}
