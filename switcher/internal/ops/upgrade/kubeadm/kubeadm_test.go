package kubeadm

import (
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

func TestCall(t *testing.T) {
	const kind = "kind: UpgradeConfiguration\n"
	for _, c := range []struct {
		kubeadm           int
		apply, file, want string
	}{
		{31, "v1.31.0", kind, "[upgrade apply v1.31.0 --yes --config=/f] "},
		{30, "v1.30.0", "\ufeffkind: Other\r\n---\r\n" + kind, "[upgrade apply v1.30.0 --config=/f] y\n"},
		{30, "", kind, "[upgrade node --config=/f] "},
		{29, "", kind + "node: {etcdUpgrade: false, patches: {directory: /p}, skipPhases: [a, b]}", "[upgrade node --etcd-upgrade=false --patches=/p --skip-phases=a,b] "},
		{29, "v1.29.0", kind + "apply:\n  imagePullPolicy: Never", "/f:3: kubeadm 1.29 has no option apply.imagePullPolicy"},
		{34, "", kind + "node: {etcdUpgrade: maybe}", "/f: yaml: unmarshal errors:\n  line 2"},
		{34, "", "kind: ClusterConfiguration", "no document of the kind UpgradeConfiguration"},
	} {
		var call Call
		step, err := ReadStep(testtree.New(t, testtree.Files{"/f": c.file}), c.apply, "/f")
		if err == nil {
			call, err = step.Call(version.V1(c.kubeadm))
		}
		if got := fmt.Sprintf("%s %s%v", call.Args, call.Stdin, err); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestDocumentsThatBeginInMidLine(t *testing.T) {
	d := ParseDryRun("[dryrun] Would upgrade to \"v1.33.4\"[dryrun] Would write file \"/a\" with content:\na: 1\n[patches] Applied\n---kind: A\n---\nkind: B\n")
	if got := strings.Join(strings.Fields(fmt.Sprintf("%s %s", d.Files, d.Objects)), " "); got != "map[/a:a: 1 ] [kind: A kind: B ]" {
		t.Error(got)
	}
}
