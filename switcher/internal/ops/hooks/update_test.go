package hooks_test

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const enabled = paths.AdminUnits + "/multi-user.target.wants/kubelet.service"

func installs(minor string, patch int) func(*machine) {
	return func(m *machine) { m.Install(minor, patch) }
}

// update runs a package transaction, and waits until the policy has been applied.
func update(m *machine, p policy.Policy, c changes) {
	m.Policy = p
	u := m.Guard(p).BeginUpdate(m.T.Context())
	c.make(m)
	testtree.Must(m.T, u.End(m.T.Context()))
	m.AwaitWorkers()
}

func TestPolicies(t *testing.T) {
	type end struct{ history, notice string }
	for name, c := range map[string]struct {
		changes        changes
		notify, follow end
	}{
		"nothing of ours": {nil, end{}, end{}},
		"a newer kubelet": {changes{installs("1.34", 0)}, end{"", "kubelet-switch use 1.34"}, end{"update 1.34 switched", ""}},
		"one too new":     {changes{installs("1.35", 0)}, end{"", "too new"}, end{"update 1.35 refused", "too new"}},
		"a broken one": {
			changes{installs("1.34", 0), breaks("1.34")}, end{"", "kubelet-switch use 1.34"}, end{"update 1.34 rolled-back", "kubelet 1.34 died 4"},
		},
		"a newer one, with no API server": {changes{installs("1.34", 0), apiAway}, end{"", "version skew is not known"}, end{"update 1.34 refused", "1.34.0 was held back"}},
		"a patch update":                  {changes{installs("1.33", 1)}, end{"", "the old binary still runs"}, end{"update 1.33 switched", ""}},
		"an overwritten selection":        {changes{selects("1.32")}, end{"update 1.33 selected", ""}, end{"update 1.33 selected", ""}},
		"overwritten and restarted":       {changes{selects("1.32"), (*machine).RestartByHand}, end{"update 1.33 selected", ""}, end{"update 1.33 selected", ""}},
		"no kubelet is left":              {changes{removes("1.32", "1.33")}, end{"", "1.33 is not installed"}, end{"", "1.33 is not installed"}},
	} {
		for p, want := range map[policy.Policy]end{policy.Off: {}, policy.Notify: c.notify, policy.Follow: c.follow} {
			verified(t, name+"/"+string(p), func(m *machine) {
				removes("1.34", "1.35")(m)
				update(m, p, c.changes)
				m.Equal(m.History(), want.history)
				if want.notice == "" {
					m.Equal(m.Read(paths.Notice), testtree.Absent)
				} else {
					m.Says(m.Read(paths.Notice), want.notice)
				}
			})
		}
	}
}

func TestUpdateRepairs(t *testing.T) {
	verified(t, "the selected kubelet is removed", func(m *machine) {
		update(m, policy.Notify, changes{removes("1.33")})
		m.On("1.34")
		m.Equal(m.History(), "update 1.34 switched")
	})
	verified(t, "and no other passes", func(m *machine) {
		update(m, policy.Notify, changes{removes("1.32", "1.33", "1.34")})
		m.Says(strings.Join(m.Journal, "\n"), "no kubelet runs after the next restart", "none of the others (1.35)")
	})
	verified(t, "the loader's package is swapped", func(m *machine) {
		update(m, policy.Notify, changes{func(m *machine) {
			m.Remove(enabled)
			m.Write(testtree.Loader, m.Read(testtree.Loader)+"# another package's\n")
			testtree.Must(m.T, m.Stop())
		}})
		m.On("1.33")
		m.Says(m.Read(enabled), "ExecStart")
	})
	verified(t, "a switch in mid-transaction stands", func(m *machine) {
		update(m, policy.Notify, changes{func(m *machine) { m.Use(m.T.Context(), "1.34", engine.Options{}, state.Switched) }})
		m.On("1.34")
		m.Equal(m.History(), "use 1.34 switched")
	})
}

func TestUpdateHint(t *testing.T) {
	verified(t, "by policy", func(m *machine) {
		m.Equal(m.Guard(policy.Off).UpdateHint(), "")
		m.Says(m.Guard(policy.Notify).UpdateHint(), "1.32, 1.33, 1.34, 1.35", "stays on its kubelet")
		m.Says(m.Guard(policy.Follow).UpdateHint(), "follows")
	})
}
