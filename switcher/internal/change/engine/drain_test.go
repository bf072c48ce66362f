package engine_test

import (
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/testing/testnode"
)

func TestForceLosesNoPodInADrain(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "bare", Bare: true})
		m.Says(m.Use(m.T.Context(), "1.34", options{Drain: true, Force: true}, state.Refused).Reason, "unmanaged-pod")
		m.Use(m.T.Context(), "1.34", options{Drain: true, Force: true, Ignore: []string{"unmanaged-pod"}}, state.Switched)
		m.Equal(fmt.Sprint(m.State().Last.Evicted, m.State().Last.Drain.LocalData), "[default/bare] false")
	})
}

func TestNodeThatNeedsRepairStaysCordoned(t *testing.T) {
	for _, apiAway := range []bool{false, true} {
		testnode.Run(t, func(m *machine) {
			m.Kubelets["1.34"], m.Kubelets["1.33"] = dies, dies
			m.At("undoing", func() { m.API.Unreachable = apiAway })
			result := m.Use(m.T.Context(), "1.34", options{Drain: true}, state.Failed)
			m.Says(findings(result.Findings), "stays cordoned", "kubectl uncordon node1")
			m.API.Unreachable = false
			m.Wait(120)
			m.Says(findings(m.Report().Findings), "kubectl uncordon node1")
			m.Reboot()
			_ = m.Reconcile()
			delete(m.Kubelets, "1.33")
			m.Use(m.T.Context(), "restart", options{}, state.Switched)
			m.Equal(fmt.Sprint(m.API.Unschedulable), "true")
		})
	}
}
