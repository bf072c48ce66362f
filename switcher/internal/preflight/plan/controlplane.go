package plan

import (
	"fmt"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/cri"
)

// addControlPlane says beforehand that this node's API server or etcd restarts, and what that costs the cluster.
func (d *draft) addControlPlane(byKubeadm bool) {
	c := d.node.ControlPlane
	// Without a prediction, another minor may give a static pod another hash.
	guess := d.Pods == nil && d.From != d.Target
	restarts := func(pod string) bool {
		return pod != "" && (byKubeadm || d.Restart && (guess || d.mayRestart(cri.Container{Name: pod + "/", Static: true}) || d.acceptsLossOf(pod)))
	}
	apiServer, etcd := restarts(c.APIServer), restarts(c.Etcd)
	if !apiServer && !etcd {
		return
	}
	parts := slices.DeleteFunc([]string{map[bool]string{true: "the API server"}[apiServer], map[bool]string{true: "etcd"}[etcd]}, func(s string) bool { return s == "" })
	lead := strings.Join(parts, " and ") + " on this node " + map[bool]string{true: "may", false: "will"}[guess && !byKubeadm] + " restart"
	members, servers := c.Members, d.node.Cluster.Servers
	// A version that was given, as in a survey, says nothing about the number of API servers. The members of etcd do.
	counted := len(servers) > 0 && servers[0].Address != "" && !servers[0].Unlisted
	alone := apiServer && len(servers) <= 1 && (counted || members.Others == 0)
	switch {
	case etcd && c.MembersUnknown != "":
		d.add(finding.ControlPlane.Warning(lead+", and the API may be away meanwhile").Plain(),
			finding.Unverified.Warning("it is not known whether etcd keeps its quorum: "+c.MembersUnknown).WithHint("check the members: etcdctl endpoint health --cluster"))
	case etcd && len(members.Down) > 0 && !members.SurvivesRestart():
		d.addHarm(finding.ControlPlane.Error(fmt.Sprintf("%s, and etcd would lose its quorum: of its %d members, these are down: %s", lead, members.Others+1, finding.Names(members.Down))).
			Publicly(lead + ", and etcd would lose its quorum").WithHint("repair or remove those members first"))
	case alone && !counted && (c.Etcd == "" || c.MembersUnknown != ""):
		d.add(finding.ControlPlane.Warning(lead + "; the API will be away meanwhile unless other control-plane nodes serve it").Plain())
	case etcd && !members.SurvivesRestart(), alone:
		d.add(finding.ControlPlane.Warning(lead + ", and the API will be away meanwhile; running pods are not affected").Plain())
	default:
		d.add(finding.ControlPlane.Warning(lead + "; the other control-plane nodes keep the API available").Plain())
	}
}
