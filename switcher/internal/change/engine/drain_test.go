package engine_test

import (
	"fmt"
	"testing"
	"time"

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

func TestABlockedDrainEvictsNobody(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "cache"})
		m.AddPod(testnode.Pod{Name: "db", Budget: true})
		began := time.Now()
		r := m.Use(m.T.Context(), "1.34", options{Drain: true, DrainTimeout: 10 * time.Minute}, state.Refused)
		m.Says(findings(r.Findings), "warning[disruption-budget]", "default/guard allows no eviction of default/db")
		m.Equal(r.Findings[0].Message+"\n"+r.Findings[0].Details, `the drain did not finish in 10m0s
default/db: the disruption budget guard needs 1 healthy pods and has 1 currently
default/cache: no pod is evicted until all can be`)
		m.Equal(fmt.Sprint(r.Evicted, r.Changed, m.API.Unschedulable, time.Since(began).Truncate(time.Minute)), "[] false false 10m0s")
	})
}

func TestNoDrainRefusesWhatItCannotForesee(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "etcd", Static: true})
		m.Use(m.T.Context(), "1.34", options{NoDrain: true}, state.Switched)
		m.AddPod(testnode.Pod{Name: "web"})
		m.Says(m.Use(m.T.Context(), "1.33", options{NoDrain: true}, state.Refused).Reason, "workload: no drain is allowed", "default/web", "!etcd")
	})
}
