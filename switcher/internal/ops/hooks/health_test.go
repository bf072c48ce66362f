package hooks_test

import (
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/record/state"
)

func staysOnThisOS(m *machine) string {
	return fmt.Sprint(m.Guard(policy.Notify).SnapshotHealth(m.T.Context()) == nil)
}

// boot reboots the machine, and returns whether health-checker accepts the boot.
func boot(m *machine) string {
	m.Reboot()
	_ = m.Reconcile()
	return staysOnThisOS(m)
}

func heals(m *machine) { clear(m.Kubelets) }

func TestHealthStandsUntilAKubeletHasRun(t *testing.T) {
	broken := changes{newOS, breaks("1.33")}
	verified(t, "each try fails, and the old snapshot does not", func(m *machine) {
		broken.make(m)
		m.Equal(boot(m)+" "+boot(m)+" "+boot(m), "false false false")
		m.Snapshot--
		m.Equal(boot(m), "true")
	})
	verified(t, "a later try passes", func(m *machine) {
		broken.make(m)
		m.Equal(boot(m), "false")
		heals(m)
		m.Equal(boot(m), "true")
		breaks("1.33")(m)
		m.Equal(boot(m), "true")
	})
	verified(t, "an operator repairs it", func(m *machine) {
		broken.make(m)
		m.Equal(boot(m), "false")
		m.Use(m.T.Context(), "1.34", engine.Options{}, state.Switched)
		m.Equal(staysOnThisOS(m), "true")
		breaks("1.34")(m)
		m.Equal(boot(m), "true")
	})
}

// A soft reboot keeps /run, and health-checker starts in parallel with the boot unit.
func TestHealthIsNotFromBeforeASoftReboot(t *testing.T) {
	verified(t, "into a broken snapshot", func(m *machine) {
		m.Equal(boot(m), "true")
		changes{newOS, breaks("1.33")}.make(m)
		m.SoftReboot()
		m.Equal(staysOnThisOS(m), "false")
	})
	verified(t, "out of one", func(m *machine) {
		changes{newOS, breaks("1.33")}.make(m)
		m.Equal(boot(m), "false")
		changes{newOS, heals}.make(m)
		m.SoftReboot()
		m.Equal(staysOnThisOS(m), "true")
		m.AwaitWorkers()
	})
}
