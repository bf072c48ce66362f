package engine_test

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestAFixIsReportedAsDoneOnlyIfItIsKept(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--container-runtime=remote\n")
		fix, target := options{Fix: true}, dies
		target.Lacks = "--container-runtime"
		m.Kubelets["1.34"] = target

		_, p, err := m.Engine().Plan(m.T.Context(), &state.State{}, plan.Goal{Version: "1.34"}, engine.Rules(fix))
		testtree.Must(t, err)
		m.Equal(strings.Join(p.Record.Fixes, "|"), "removed --container-runtime=remote (/etc/sysconfig/kubelet:2)")
		m.Says(findings(p.Findings), "--fix would remove it")
		m.Says(findings(m.Use(m.T.Context(), "1.34", fix, state.RolledBack).Findings), "--fix would remove it")

		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: target.Lacks}
		m.Says(findings(m.Use(m.T.Context(), "1.34", fix, state.Switched).Findings), "--fix removed it")
	})
}
