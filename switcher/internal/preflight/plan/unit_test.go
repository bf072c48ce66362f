package plan

import (
	"testing"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
)

func TestUnit(t *testing.T) {
	for _, c := range []struct {
		path        string
		kind        launch.Kind
		state       service.State
		rehearsable bool
		want        []string
	}{
		{"/usr/bin/kubelet", launch.Loader, service.Running, true, nil},
		{"/usr/bin/kubelet", launch.Kubelet, service.Running, true, []string{"error config not a loader"}},
		{"/usr/bin/kubelet1.33", launch.Kubelet, service.Running, true, []string{"error config no effect"}},
		{"/bin/sh", launch.Wrapper, service.Running, false, []string{"warning rehearsal /bin/sh"}},
		{"/usr/bin/kubelet", launch.Missing, service.Running, true, []string{"error config not there"}},
		{"/bin/sh", launch.Missing, service.Running, false, []string{"error config not there"}},
		{"/usr/bin/kubelet", launch.Missing, service.Unknown, true, []string{"warning config not there yet"}},
		{"/bin/sh", launch.Missing, service.Unknown, false, []string{"warning rehearsal /bin/sh"}},
		{"/opt/kubelet", launch.Missing, service.Unknown, true, []string{"error config not there"}},
	} {
		found, rehearsable := Unit(node(func(n *facts.Node) {
			n.Program, n.Unit.State, n.Launch.Program.Source.File = launch.Program{Path: c.path, Kind: c.kind}, c.state, "unit"
		}))
		expect(t, found, c.want...)
		if rehearsable != c.rehearsable {
			t.Errorf("%+v: rehearsable is %t", c, rehearsable)
		}
	}
	found, _ := Unit(node(func(n *facts.Node) { n.StaleUnit = true }))
	expect(t, found, "warning config have changed")
	expect(t, Restartable(node()))
	expect(t, Restartable(node(func(n *facts.Node) { n.Definition.Type.Text = "oneshot" })), "error config oneshot")
}

func TestUnverifiedIsRefusedUnattendedExceptInARepair(t *testing.T) {
	for _, c := range []struct {
		node       facts.Node
		unattended bool
		want       string
	}{
		{node(), false, "warning"},
		{node(), true, "error"},
		{node(func(n *facts.Node) { n.Unit.State = service.Failing }), true, "warning"},
		{node(func(n *facts.Node) { n.Kubelets = n.Kubelets[2:] }), true, "warning"},
	} {
		d := draft{node: c.node, rules: Rules{Unattended: c.unattended}}
		d.add(finding.Rehearsal.Warning("unknown").WithHint("look"), finding.Flag.Warning("deprecated"))
		d.refuseUnverified()
		expect(t, d.Findings, c.want+" rehearsal unknown", "warning flag deprecated")
	}
}
