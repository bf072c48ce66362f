package install_test

import (
	"context"
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

type machine = testnode.Machine

// An error leads to exit code 1, which promises that nothing was changed.
func TestInstallThatFailsLeavesNothing(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		loader := m.Read(testtree.Loader)
		m.Write(paths.AdminUnits+"/timers.target.wants", "a file, where a folder must be")
		if _, err := install.Install(m.T.Context(), m.Engine(), false); err == nil {
			t.Fatal("no error")
		}
		m.Equal(m.Read(testtree.Loader)+m.Read(paths.Program)+m.Read(paths.AdminUnits+"/kubelet-switch-boot.service"), loader+testtree.Absent+testtree.Absent)
	})
}

func TestSystemdThatFailsAfterTheInstallIsAWarning(t *testing.T) {
	for _, call := range []string{"Reload", "Start"} {
		testnode.Run(t, func(m *machine) {
			m.SystemdFails[call] = testnode.ErrInjected
			done, err := install.Install(m.T.Context(), m.Engine(), false)
			m.Says(fmt.Sprint(err, done.OK, done.Changed, testnode.Findings(done.Findings)), "<nil> true true", "warning", "injected")
		})
	}
}

func TestKubeletThatIsSlowToAnswerKeepsItsPlace(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(testtree.Loader, "a real kubelet")
		m.Remove(testtree.Sysconfig)
		e := m.Engine()
		e.Observer.Version = func(context.Context, string) (string, error) { return "", binaries.ErrNoAnswer }
		done, err := install.Install(m.T.Context(), e, false)
		m.Equal(fmt.Sprint(err, done.OK, m.Read(testtree.Loader)), "<nil> falsea real kubelet")
	})
}

// lingering is a systemd whose reconciler runs until it is stopped, and writes the cache as it ends.
type lingering struct {
	*machine
	stopping, ended bool
}

func (l *lingering) Retire(unit string) { l.stopping = l.stopping || unit == units.Boot }

func (l *lingering) Busy(unit string) (bool, error) {
	if unit != units.Boot || l.ended {
		return false, nil
	}
	if l.stopping {
		l.Write(paths.Cache, "{}")
		l.ended = true
	}
	return true, nil
}

func TestPurgeLeavesNoReconcilerBehind(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		if _, err := install.Install(m.T.Context(), m.Engine(), false); err != nil {
			t.Fatal(err)
		}
		e, systemd := m.Engine(), &lingering{machine: m}
		e.Systemd = systemd
		done, err := install.Uninstall(m.T.Context(), e, true, false)
		m.Equal(fmt.Sprint(err, done.OK, systemd.ended, m.Read(paths.Cache)), "<nil> true true"+testtree.Absent)
	})
}
