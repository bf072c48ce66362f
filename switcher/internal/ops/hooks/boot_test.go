package hooks_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

type machine = testnode.Machine

var dies = testnode.Kubelet{Life: 4 * time.Second}

// noRoom is the free space of a disk that is just above its eviction threshold.
const noRoom = testnode.Capacity*15/100 + 1<<20

// verified runs a test on an openSUSE node with only the RPM, where 1.33 is recorded as verified. Its disk has no room for a copy of
// a kubelet.
func verified(t *testing.T, name string, test func(*machine)) {
	t.Run(name, func(t *testing.T) {
		testnode.Run(t, func(m *machine) {
			m.Free.Disk = noRoom
			m.UnpackRPM()
			testtree.Must(t, m.Reconcile())
			m.Remove(paths.Notice)
			m.Journal = nil
			test(m)
		})
	})
}

func selects(minor string) func(*machine) {
	return func(m *machine) { m.Write(testtree.Sysconfig, "KUBELET_VER="+minor+"\n") }
}

func removes(minors ...string) func(*machine) {
	return func(m *machine) {
		for _, minor := range minors {
			m.Remove(testtree.Loader + minor)
		}
	}
}

func breaks(minor string) func(*machine) { return func(m *machine) { m.Kubelets[minor] = dies } }

func apiAway(m *machine) { m.API.Unreachable = true }

func newOS(m *machine) { m.Snapshot++ }

type changes []func(*machine)

func (c changes) make(m *machine) {
	for _, change := range c {
		change(m)
	}
}

func TestBoot(t *testing.T) {
	for name, c := range map[string]struct {
		changes     changes
		on, history string // on is empty if no kubelet runs
		rollsOSBack bool
	}{
		"as before":                     {nil, "1.33", "", false},
		"a new OS":                      {changes{newOS}, "1.33", "", false},
		"a new selection":               {changes{selects("1.34")}, "1.34", "boot 1.34 switched", false},
		"with the API server away":      {changes{selects("1.34"), apiAway}, "1.34", "boot 1.34 switched", false},
		"a broken selection":            {changes{selects("1.34"), breaks("1.34")}, "1.33", "boot 1.34 rolled-back", false},
		"no selection":                  {changes{selects("")}, "1.33", "boot 1.33 switched", false},
		"a selection that is not there": {changes{selects("1.29")}, "1.33", "boot 1.33 switched", false},
		"the kubelet is gone":           {changes{removes("1.33")}, "1.34", "boot 1.34 switched", false},
		"gone, with no API server":      {changes{removes("1.33"), apiAway}, "1.32", "boot 1.32 switched", false},
		"a broken patch":                {changes{func(m *machine) { m.Install("1.33", 1) }, breaks("1.33")}, "1.34", "boot 1.33 failed, boot 1.34 switched", false},
		"a new OS breaks it":            {changes{newOS, breaks("1.33")}, "", "boot 1.33 failed", true},
		"only one that is too new":      {changes{newOS, removes("1.32", "1.33", "1.34")}, "", "boot 1.35 refused", true},
		"the same on an old OS":         {changes{removes("1.32", "1.33", "1.34")}, "", "boot 1.35 refused", false},
	} {
		verified(t, name, func(m *machine) {
			c.changes.make(m)
			m.Reboot()
			err := m.Reconcile()
			if errors.Is(err, hooks.ErrNoKubelet) != (c.on == "") || c.on != "" && err != nil {
				m.T.Fatal(err)
			}
			if c.on != "" {
				m.On(c.on)
			}
			m.Equal(m.History(), c.history)
			verdict := m.Guard(policy.Notify).SnapshotHealth(m.T.Context())
			m.Equal(fmt.Sprint(verdict != nil), fmt.Sprint(c.rollsOSBack))
		})
	}
}

func TestBootLeavesAStoppedUnit(t *testing.T) {
	verified(t, "with a new selection", func(m *machine) {
		selects("1.34")(m)
		testtree.Must(m.T, errors.Join(m.Stop(), m.Reconcile()))
		m.Equal(m.History()+strings.Join(m.Started, ""), "")
	})
}

func TestFallBackToAnotherMinorIsLoud(t *testing.T) {
	verified(t, "at boot", func(m *machine) {
		removes("1.33")(m)
		m.Reboot()
		testtree.Must(m.T, m.Reconcile())
		m.Says(strings.Join(m.API.Events, "\n"), "Warning KubeletSwitched", "kubelet 1.33 is not installed")
		m.Says(m.Read(paths.Notice), "fell back to 1.34", "kubelet 1.33 is not installed")
		m.Use(m.T.Context(), "1.34", engine.Options{}, state.Unchanged)
		m.Says(m.Read(paths.Notice), "!fell back")
	})
}

func TestBootClearsWhatALostStateLeft(t *testing.T) {
	verified(t, "with the API server away at first", func(m *machine) {
		m.At("runs; waiting", testnode.Kill)
		testnode.Killed(func() { m.Use(m.T.Context(), "1.34", engine.Options{Drain: true}, state.Switched) })
		m.Remove(paths.State + "/state.json")
		apiAway(m)
		m.Reboot()
		testtree.Must(m.T, m.Reconcile())
		m.After(time.Minute, func() { m.API.Unreachable = false })
		m.Wait(120)
		m.Equal(fmt.Sprint(m.API.Unschedulable, m.Read("/etc/sysconfig/.kubelet.kubelet-switch-undo")), "false"+testtree.Absent)
	})
}
