package engine_test

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
)

const getNode = "GET /api/v1/nodes/node1"

func TestOneFailedLookUpTurnsNothingOff(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.API.Fails = map[string]int{getNode: 1}
		m.Kubelets["1.34"] = testnode.Kubelet{NeverReady: true}
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, "the Node to be Ready")
	})
	testnode.Run(t, func(m *machine) {
		m.RuntimeFails = 1
		m.AddPod(testnode.Pod{Name: "etcd", Static: true})
		m.Kubelets["1.34"] = testnode.Kubelet{Rejects: "etcd"}
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.Failed).Reason, "default/etcd")
	})
}

func TestWhatStaysUnknownIsUnverified(t *testing.T) {
	const always = 1000
	for what, fail := range map[string]func(*machine){
		"the Node":       func(m *machine) { m.API.Fails = map[string]int{getNode: always} },
		"the pods":       func(m *machine) { m.API.Fails = map[string]int{"GET /api/v1/pods": always} },
		"the containers": func(m *machine) { m.RuntimeFails = always },
		"a checkpoint":   func(m *machine) { m.Write("/var/lib/kubelet/dra_manager_state", strings.Repeat("x", paths.MaxFile+1)) },
	} {
		t.Run(what, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				fail(m)
				m.Says(m.Use(m.T.Context(), "1.34", options{Unattended: true}, state.Refused).Reason, "unverified: "+what)
				m.Says(findings(m.Use(m.T.Context(), "1.34", options{}, state.Switched).Findings), "warning[unverified]: "+what)
				// An unverified finding never blocks a repair.
				m.Remove("/usr/bin/kubelet1.34")
				m.Use(m.T.Context(), "1.33", options{Unattended: true}, state.Switched)
			})
		})
	}
}

func TestCordonIsNotForgottenWhileTheNodeCannotBeRead(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		st := &state.State{Cordoned: true}
		m.SystemdFails["Definition"] = testnode.ErrInjected
		m.Engine().CleanUp(m.T.Context(), st)
		if !st.Cordoned || !m.Retrying {
			t.Errorf("cordoned: %t, retrying: %t", st.Cordoned, m.Retrying)
		}
	})
}
