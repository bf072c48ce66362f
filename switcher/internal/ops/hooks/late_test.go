package hooks_test

import (
	"fmt"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func runtimeLate(by time.Duration) func(*machine) {
	return func(m *machine) {
		m.RuntimeIsDown = true
		m.After(by, func() { m.RuntimeIsDown = false })
	}
}

func TestLateRuntimeUndoesNothingAtBoot(t *testing.T) {
	const goodEdit = testnode.Config + "maxPods: 50\n"
	for _, by := range []time.Duration{5 * time.Second, 50 * time.Second, 80 * time.Second, 20 * time.Minute} {
		verified(t, fmt.Sprint("a new selection, ", by), func(m *machine) {
			changes{selects("1.34"), runtimeLate(by), reboots}.make(m)
			m.On("1.34")
			m.Equal(m.History(), "boot 1.34 switched")
		})
		verified(t, fmt.Sprint("a good edit, ", by), func(m *machine) {
			m.Write(paths.KubeletConfig, goodEdit)
			changes{runtimeLate(by), reboots}.make(m)
			m.Equal(m.Read(paths.KubeletConfig)+m.History()+m.Runs(), goodEdit+"v1.33.0")
		})
		verified(t, fmt.Sprint("a broken selection, ", by), func(m *machine) {
			changes{selects("1.34"), breaks("1.34"), runtimeLate(by), reboots}.make(m)
			m.On("1.33")
		})
		verified(t, fmt.Sprint("a power cut in a switch, ", by), func(m *machine) {
			m.At("restarting", testnode.Kill)
			testnode.Killed(func() { use(m, "1.34", state.Switched) })
			changes{runtimeLate(by), reboots}.make(m)
			m.Equal(m.History(), "use 1.34 switched")
		})
	}
}

func TestLateRuntimeUndoesNothingIfTheReconcilerIsLateToo(t *testing.T) {
	verified(t, "the kubelet has waited long enough to look stable", func(m *machine) {
		changes{selects("1.34"), runtimeLate(20 * time.Minute), (*machine).Reboot}.make(m)
		time.Sleep(service.StableAfter + time.Second)
		testtree.Must(m.T, m.Reconcile())
		m.On("1.34")
	})
}

func TestReconcilerYieldsToAStartingKubelet(t *testing.T) {
	verified(t, "until it serves healthz", func(m *machine) {
		m.RestartByHand()
		testtree.Must(m.T, m.Reconcile())
		testtree.Must(m.T, m.Healthz(m.T.Context(), ""))
	})
}

func TestEditThatNamesNoRuntimeIsUndoneAtBoot(t *testing.T) {
	verified(t, "while the last good one answers", func(m *machine) {
		m.Write(paths.KubeletConfig, testnode.Config+"containerRuntimeEndpoint: unix:///run/typo.sock\n")
		reboots(m)
		m.Equal(m.Read(paths.KubeletConfig)+m.History(), testnode.Config+"boot 1.33 rolled-back")
	})
}

func TestSnapshotWithoutARuntimeIsRolledBack(t *testing.T) {
	verified(t, "and no kubelet is blamed", func(m *machine) {
		changes{newOS, runtimeLate(20 * time.Minute)}.make(m)
		m.SoftReboot()
		m.Says(fmt.Sprint(m.Guard(policy.Notify).SnapshotHealth(m.T.Context())), "no kubelet runs", "container runtime")
		m.AwaitWorkers()
		m.Equal(m.History()+m.Runs(), "v1.33.0")
	})
}
