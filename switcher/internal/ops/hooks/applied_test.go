package hooks_test

import (
	"errors"
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/testing/testnode"
)

func TestInstallationIsNoApply(t *testing.T) {
	verified(t, "on a system that was rolled back", func(m *machine) {
		m.Snapshot = 9
		boot(m)
		m.Snapshot = 7
		m.Reboot()
		selects("1.34")(m)
		m.Equal(fmt.Sprint(m.Reconcile(), m.Started), "<nil> []")
	})
}

func TestApplied(t *testing.T) {
	rejectsAFlag := func(m *machine) { m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--hostname-override"} }
	for name, c := range map[string]struct {
		policy      policy.Policy
		changes     changes
		on, history string
		fails       bool
	}{
		"no new snapshot":         {policy.Notify, changes{selects("1.34")}, "", "", false},
		"the same kubelet":        {policy.Notify, changes{newOS}, "1.33", "", false},
		"a new selection":         {policy.Notify, changes{newOS, selects("1.34")}, "1.34", "apply 1.34 switched", false},
		"one that is broken":      {policy.Notify, changes{newOS, selects("1.34"), breaks("1.34")}, "1.33", "apply 1.34 rolled-back", false},
		"one that is too new":     {policy.Notify, changes{newOS, selects("1.35")}, "1.33", "apply 1.35 refused", false},
		"the kubelet is gone":     {policy.Notify, changes{newOS, removes("1.33")}, "1.34", "apply 1.34 switched", false},
		"and no other passes":     {policy.Notify, changes{newOS, removes("1.32", "1.33", "1.34")}, "1.33", "apply 1.35 refused", true},
		"a patch":                 {policy.Notify, changes{newOS, installs("1.33", 1)}, "1.33", "", false},
		"one that can't start":    {policy.Notify, changes{newOS, installs("1.33", 1), rejectsAFlag}, "1.33", "", false},
		"a patch, under follow":   {policy.Follow, changes{newOS, removes("1.34", "1.35"), installs("1.33", 1)}, "1.33", "apply 1.33 switched", false},
		"with the policy off too": {policy.Off, changes{newOS, installs("1.33", 1), rejectsAFlag}, "1.33", "", false},
	} {
		verified(t, name, func(m *machine) {
			newOS(m)
			boot(m)
			c.changes.make(m)
			m.Wait(60)
			err := m.Guard(c.policy).Reconcile(m.T.Context())
			if errors.Is(err, hooks.ErrNoKubelet) != c.fails || !c.fails && err != nil {
				m.T.Error(err)
			}
			m.Equal(fmt.Sprint(m.Guard(c.policy).Reconcile(m.T.Context())), "<nil>")
			if c.on != "" {
				m.On(c.on)
			}
			m.Equal(m.History(), c.history)
			m.Equal(staysOnThisOS(m), fmt.Sprint(!c.fails))
		})
	}
}
