package hooks_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func overwrites(minor string) func(*machine) {
	return func(m *machine) { testtree.Write(m.T, m.Roots, common(minor)) }
}

var restarts = (*machine).RestartByHand

func ran(m *machine) string { return strings.Join(slices.Compact(m.Ran), " ") }

// abandon begins a transaction whose plugin is killed.
func abandon(m *machine) {
	m.Guard(policy.Notify).BeginUpdate(m.T.Context())
	m.Remove(paths.Run)
}

func reconciles(m *machine) { testtree.Must(m.T, m.Reconcile()) }

func TestNoOtherMinorStartsDuringAnUpdate(t *testing.T) {
	use := func(version string, want state.Outcome) func(*machine) {
		return func(m *machine) { m.Use(m.T.Context(), version, engine.Options{}, want) }
	}
	whileVerifying := func(m *machine) { m.At("runs; waiting", func() { overwrites("1.35")(m) }) }
	for name, c := range map[string]struct {
		changes changes
		on, ran string
	}{
		"a package restarts it":    {changes{overwrites("1.35"), restarts}, "1.33", "1.33"},
		"twice":                    {changes{overwrites("1.35"), restarts, overwrites("1.32"), restarts}, "1.33", "1.33"},
		"and removes the selected": {changes{removes("1.33"), overwrites("1.35"), restarts}, "1.34", "1.33 1.34"},
		"after a switch":           {changes{use("1.34", state.Switched), overwrites("1.35"), restarts}, "1.34", "1.33 1.34"},
		"after one that is undone": {changes{breaks("1.34"), use("1.34", state.RolledBack), overwrites("1.35"), restarts}, "1.33", "1.33 1.34 1.33"},
		"during a switch":          {changes{whileVerifying, use("1.34", state.Switched), restarts}, "1.34", "1.33 1.34"},
	} {
		verified(t, name, func(m *machine) {
			update(m, policy.Notify, c.changes)
			m.On(c.on)
			m.Equal(ran(m), c.ran)
		})
	}
	verified(t, "nor afterwards, if none passes", func(m *machine) {
		update(m, policy.Notify, changes{removes("1.32", "1.33", "1.34"), overwrites("1.35")})
		m.RestartByHand()
		m.Equal(ran(m), "1.33")
	})
	verified(t, "but with the policy off", func(m *machine) {
		update(m, policy.Off, changes{overwrites("1.34"), restarts})
		m.On("1.34")
	})
	verified(t, "one that got past the hold is switched back", func(m *machine) {
		m.SystemdFails["Gate"] = os.ErrNotExist
		update(m, policy.Notify, changes{overwrites("1.34"), restarts})
		m.On("1.33")
		m.Equal(ran(m), "1.33 1.34 1.33")
	})
}

func TestTransactionEnds(t *testing.T) {
	for name, c := range map[string]struct {
		changes changes
		on      string
	}{
		"with the update":        {changes{func(m *machine) { update(m, policy.Notify, changes{overwrites("1.34")}) }}, "1.33"},
		"after a kill":           {changes{abandon, overwrites("1.34"), restarts, reconciles}, "1.33"},
		"after a power cut":      {changes{abandon, overwrites("1.34"), (*machine).Reboot, reconciles}, "1.33"},
		"that empties the file":  {changes{abandon, overwrites("1.34"), selects(""), (*machine).Reboot, reconciles}, "1.33"},
		"with the next update":   {changes{abandon, overwrites("1.34"), func(m *machine) { update(m, policy.Notify, changes{restarts}) }}, "1.33"},
		"and leaves an edit":     {changes{abandon, overwrites("1.34"), selects("1.32"), restarts, reconciles}, "1.32"},
		"that a script has made": {changes{func(m *machine) { m.Guard(policy.Notify).MarkFromScript(m.T.Context()) }, overwrites("1.34"), restarts, reconciles}, "1.33"},
	} {
		verified(t, name, func(m *machine) {
			c.changes.make(m)
			m.On(c.on)
			m.Says(ran(m), "!1.34")
			changes{selects("1.34"), restarts, reconciles}.make(m)
			m.On("1.34")
		})
	}
}

func TestTransactionOutlastsAnInstallerThatGoesOn(t *testing.T) {
	verified(t, "after its package manager was killed", func(m *machine) {
		m.Write("/var/lib/rpm/.rpm.lock", "lock")
		lock, err := os.OpenFile(m.Roots.Data+"/var/lib/rpm/.rpm.lock", os.O_RDWR, 0)
		testtree.Must(m.T, err)
		testtree.Must(m.T, unix.FcntlFlock(lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
		abandon(m)
		time.AfterFunc(time.Minute, func() {
			changes{overwrites("1.34"), restarts}.make(m)
			_ = lock.Close()
		})
		reconciles(m)
		m.Wait(120)
		m.On("1.33")
		m.Equal(m.History(), "update 1.33 selected")
	})
}
