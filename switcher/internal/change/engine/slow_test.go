package engine_test

import (
	"fmt"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/testing/testnode"
)

func TestSlowIsNotBroken(t *testing.T) {
	for away, want := range map[time.Duration]state.Outcome{4 * time.Minute: state.Switched, 9 * time.Minute: state.RolledBack} {
		t.Run(fmt.Sprint("its own API server starts for ", away), func(t *testing.T) {
			testnode.Run(t, func(m *testnode.Machine) {
				m.AddPod(testnode.Pod{Name: "kube-apiserver-node1", Container: "kube-apiserver", Static: true})
				m.At("restarting with kubelet 1.34", func() {
					m.After(0, func() { m.API.Unreachable = true })
					m.After(away, func() { m.API.Unreachable = false })
				})
				m.Says(testnode.Findings(m.Use(m.T.Context(), "1.34", engine.Options{}, want).Findings), "warning[control-plane]", "the API will be away")
				m.Wait(600)
			})
		})
	}
	t.Run("the pod of a slow API server still gets its time to become Ready", func(t *testing.T) {
		testnode.Run(t, func(m *testnode.Machine) {
			m.AddPod(testnode.Pod{Name: "kube-apiserver-node1", Container: "kube-apiserver", Static: true, Grace: 20 * time.Second, Startup: 4 * time.Minute})
			m.Wait(300)
			m.At("restarting with kubelet 1.34", func() {
				m.After(15*time.Second, func() { m.API.Unreachable = true })
				m.After(4*time.Minute, func() { m.API.Unreachable = false })
			})
			m.Equal(fmt.Sprint(m.Use(m.T.Context(), "1.34", engine.Options{}, state.Switched).Pods.Restarted), "[default/kube-apiserver-node1]")
		})
	})
	t.Run("static pods are recreated one after the other", func(t *testing.T) {
		testnode.Run(t, func(m *testnode.Machine) {
			for i := range 3 {
				m.AddPod(testnode.Pod{Name: fmt.Sprint("static", i, "-node1"), Static: true, Grace: time.Duration(i) * 25 * time.Second})
			}
			m.Use(m.T.Context(), "1.34", engine.Options{Timeout: 30 * time.Second}, state.Switched)
		})
	})
}

func TestAnUndoThatCannotHelpIsNotTried(t *testing.T) {
	testnode.Run(t, func(m *testnode.Machine) {
		m.Kubelets["1.33"] = testnode.Kubelet{NeverReady: true}
		r := m.Use(m.T.Context(), "restart", engine.Options{}, state.Failed)
		m.Says(fmt.Sprint(m.Started)+testnode.Findings(r.Findings), "[1.33]", "the same kubelet on the same files")
	})
}
