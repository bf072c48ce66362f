package engine_test

import (
	"fmt"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestRuntimeThatRestartsUndoesNothing(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.At("restarting", func() {
			m.RuntimeIsDown = true
			m.After(80*time.Second, func() { m.RuntimeIsDown = false })
		})
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
		m.On("1.34")
	})
}

func TestRuntimeThatStaysAwayIsNotHeldAgainstTheKubelet(t *testing.T) {
	verified(t, func(m *machine) {
		m.Write(paths.KubeletConfig, goodEdit)
		m.At("restarting", func() { m.RuntimeIsDown = true })
		result := m.Use(m.T.Context(), "1.34", options{}, state.Failed)
		m.Says(result.Reason+findings(result.Findings), "container runtime", "!did not help")
		m.Equal(m.Read(paths.KubeletConfig)+fmt.Sprint(m.State().Rejected), goodEdit+"[]")
	})
}

func TestStepOfTheClockUndoesNothing(t *testing.T) {
	for _, offset := range []time.Duration{-time.Hour, time.Hour} {
		for _, killed := range []bool{false, true} {
			testnode.Run(t, func(m *machine) {
				m.AddPod(testnode.Pod{Name: "etcd", Static: true, Grace: 30 * time.Second})
				m.At("restarting", func() { m.ClockOffset = offset })
				if killed { // the kubelet has already posted its status when the resumed switch starts to watch
					m.At("runs; waiting", testnode.Kill)
					testnode.Killed(func() { m.Use(m.T.Context(), "1.34", options{}, state.Switched) })
					m.Wait(60)
					m.Use(m.T.Context(), "1.34", options{}, state.Unchanged)
				} else {
					m.Use(m.T.Context(), "1.34", options{}, state.Switched)
				}
				m.Says(m.History()+m.State().Last.Pods.String(), "use 1.34 switched", "restarted: default/etcd")
			})
		}
	}
}

func TestStaticPodCountsAfterTheClockWasSetBack(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "etcd", Static: true, NoImage: true})
		m.ClockOffset = time.Hour
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.Failed).Reason, "default/etcd is down")
	})
}

func TestSoakGoesOnAfterAnothersRestart(t *testing.T) {
	for _, after := range []time.Duration{5 * time.Second, 4 * time.Minute} {
		testnode.Run(t, func(m *machine) {
			var began time.Time
			m.At("watching it", func() {
				began = time.Now()
				time.AfterFunc(after, m.RestartByHand)
			})
			m.Use(m.T.Context(), "1.34", options{Soak: 5 * time.Minute}, state.Switched)
			m.Equal(time.Since(began).Round(time.Second).String(), "5m0s")
		})
	}
}

func TestSelectionThatIsOverwrittenIsNoSwitch(t *testing.T) {
	for _, theirs := range []string{"1.33", "1.35", "1.99", ""} {
		testnode.Run(t, func(m *machine) {
			m.At("runs; waiting", func() { m.Write(testtree.Sysconfig, "KUBELET_VER="+theirs+"\nTHEIRS=1\n") })
			m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, "selection")
			m.On("1.33")
			m.Equal(starts(m)+m.Read(testtree.Sysconfig)+fmt.Sprint(m.State().Rejected), "1.34 1.33KUBELET_VER=1.33\nTHEIRS=1\n[]")
		})
	}
}
