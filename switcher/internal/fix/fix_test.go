package fix

import (
	"cmp"
	"testing"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/rehearsal"
	"kubelet-switch/switcher/internal/testtree"
)

// left means that the cause is left to the operator.
const left = "(left)"

func mend(t *testing.T, file, content string, kind rehearsal.Kind, name string) string {
	t.Helper()
	roots := testtree.New(t, testtree.Files{file: content})
	unit, err := launch.ReadUnit(roots, testtree.Loader, testtree.Sysconfig)
	testtree.Must(t, err)
	n := Input{paths.Overlay{Roots: roots}, unit, testtree.Sysconfig, func() map[string]bool { return map[string]bool{"Off": false, "On": true} }}
	tree, ok := Mend(n, rehearsal.Cause{Finding: finding.Flag.Error("").At(finding.Source{File: file, Line: 2}), Kind: kind, Name: name})
	if testtree.Read(t, roots, file) != content {
		t.Error("the file itself was written")
	}
	if !ok {
		return left
	}
	return string(tree.Files[file])
}

func TestArguments(t *testing.T) {
	const flag, gate, label, other = rehearsal.UnknownFlag, rehearsal.UnknownGate, rehearsal.Label, rehearsal.Other
	const endpoint = "--container-runtime-endpoint=unix:///c.sock"
	for _, c := range []struct {
		kind             rehearsal.Kind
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
		{gate, "On", `--feature-gates=OnX=true,On=true,B=true`, `--feature-gates=OnX=true,B=true`},
		{gate, "Off", `"--feature-gates='B=true,Off=false'"`, `"--feature-gates='B=true'"`},
		{gate, "Graduated", `"--feature-gates Graduated=true -v=2"`, `"-v=2"`},
		{gate, "Graduated", `--feature-gates=Graduated=false`, left},
		{gate, "Off", `--feature-gates=Off=true`, left},
		{rehearsal.LockedGate, "On", `--feature-gates=On=false`, left},
		{label, "a/b", `--node-labels=a/bc=1,a/b=`, `--node-labels=a/bc=1`},
		{other, "", "“–max-pods=5\u00a0—node‑ip=‘::1’” # “so” –it", `"--max-pods=5 --node-ip='::1'" # “so” –it`},
		{other, "", `--max-pods=lots`, left},
	} {
		const head, tail = "# --container-runtime=remote “x”\nKUBELET_EXTRA_ARGS=", "\r\nKUBELET_VER=1.24\n"
		want := c.want
		if want != left {
			want = head + want + tail
		}
		if got := mend(t, testtree.Sysconfig, head+c.args+tail, c.kind, cmp.Or(c.name, "container-runtime")); got != want {
			t.Errorf("%s:\n got %q\nwant %q", c.args, got, want)
		}
	}
}

func TestUnitFileIsLeft(t *testing.T) {
	if got := mend(t, paths.AdminUnits+"/kubelet.service", "[Service]\nExecStart=/k --logtostderr –v\n", rehearsal.UnknownFlag, "logtostderr"); got != left {
		t.Errorf("got %q", got)
	}
}

func TestGateInTheConfig(t *testing.T) {
	for config, want := range map[string]string{
		"# top\nfeatureGates:\n  NotOn: true # a\n  On: true\n  OnX: true\n": "# top\nfeatureGates:\n  NotOn: true # a\n  OnX: true\n",
		"featureGates:\n  On: true # why\n  B: true\n":                       "featureGates:\n  # why\n  B: true\n",
		"featureGates:\r\n  On: true\r\nport: 1\r\n":                         "featureGates:\r\nport: 1\r\n",
		"featureGates: {On: true, B: true}\n":                                "featureGates: {B: true}\n",
		"featureGates: {B: true, On: true}\n":                                "featureGates: {B: true}\n",
		"{\"featureGates\": {\n \"B\": true,\n \"On\": true\n}}":             "{\"featureGates\": {\n \"B\": true\n}}",
		"featureGates:\n  On: false\n":                                       left,
		"featureGates:\n  On: &on true\n  B: *on\n":                          left,
		"{other: {On: true}, featureGates: {On: true}}":                      left,
	} {
		if got := mend(t, paths.KubeletConfig, config, rehearsal.UnknownGate, "On"); got != want {
			t.Errorf("%q:\n got %q\nwant %q", config, got, want)
		}
	}
}
