package engine_test

import (
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestTimerWritesOnlyWhatDiffers(t *testing.T) {
	const patch = "PATCH /api/v1/nodes/node1"
	testnode.Run(t, func(m *machine) {
		g := m.Guard(policy.Notify)
		n, p, err := g.Plan(m.T.Context(), m.State(), plan.Goal{Version: "1.34"}, engine.Rules(options{}))
		testtree.Must(t, err)
		testtree.Must(t, g.Reporter.PublishVerdict(m.T.Context(), n, p.Verdict, "1.34"))
		verdict, err := fleet.ParseVerdict(m.API.Annotations["kubelet-switch/verdict"])
		testtree.Must(t, err)
		isCurrent := func() bool { return verdict.Setup == m.API.Annotations["kubelet-switch/setup"] }

		m.API.Fails = map[string]int{patch: 1}
		g.Reporter.Refresh(m.Report())
		if m.API.Fails[patch] == 0 || !isCurrent() || !verdict.Ready || verdict.Kubelet != "v1.33.0" {
			t.Errorf("nothing differs: %+v, %+v", verdict, m.API)
		}
		m.API.Fails = nil
		for name, change := range map[string]func(){
			"an edit":        func() { m.Write(paths.KubeletConfig, goodEdit) },
			"a patch update": func() { m.Install("1.34", 10) },
			"an argument":    func() { m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=-v=4\n") },
		} {
			verdict.Setup = m.API.Annotations["kubelet-switch/setup"]
			change()
			g.Reporter.Refresh(m.Report())
			if isCurrent() {
				t.Error(name, " leaves the verdict current")
			}
		}
	})
}

func TestOwnPodIsNoWorkload(t *testing.T) {
	for _, o := range []options{{}, {Drain: true}} {
		testnode.Run(t, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "job", Bare: true})
			j := testnode.Job("1.34", o)
			j.Pod = "job"
			result, err := m.Engine().Use(m.T.Context(), j)
			testtree.Must(t, err)
			m.Says(testnode.JSON(m, result), `"outcome":"switched"`, `"kept":0`, "!default/job")
		})
	}
}
