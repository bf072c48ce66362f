package plan

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/etcd"
	"kubelet-switch/switcher/internal/version"
)

func TestAPIIsSaidToBeAwayOnlyIfThatIsKnown(t *testing.T) {
	const away, kept, unknown = "will be away meanwhile; running pods", "keep the API available", "unless other control-plane nodes serve it"
	given, unlisted := []version.Server{{}}, []version.Server{{Address: "lb:6443", Unlisted: true}}
	for name, c := range map[string]struct {
		servers []version.Server
		etcd    string
		others  int
		want    string
	}{
		"one that is listed":                {[]version.Server{{Address: "a:6443"}}, "", 0, away},
		"two that are listed":               {[]version.Server{{Address: "a:6443"}, {Address: "b:6443"}}, "", 0, kept},
		"one is left beside three members":  {[]version.Server{{Address: "a:6443"}}, "kube-system/etcd", 2, away},
		"a given version and one member":    {given, "kube-system/etcd", 0, away},
		"a given version and three members": {given, "kube-system/etcd", 2, kept},
		"a given version and external etcd": {given, "", 0, unknown},
		"a load balancer and three members": {unlisted, "kube-system/etcd", 2, kept},
	} {
		var d draft
		d.node.Cluster.Servers = c.servers
		d.node.ControlPlane = facts.ControlPlane{APIServer: "kube-system/kube-apiserver", Etcd: c.etcd, Members: etcd.Cluster{Others: c.others}}
		if d.addControlPlane(true); len(d.Findings) != 1 || !strings.Contains(d.Findings[0].Message, c.want) {
			t.Errorf("%s: got %v, want %q", name, d.Findings, c.want)
		}
	}
}
