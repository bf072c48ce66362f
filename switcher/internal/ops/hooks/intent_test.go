package hooks_test

import (
	"context"
	"os"
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// commit runs a transaction that the package manager's plugin sees.
func (s snapshot) commit(changes ...testtree.Files) {
	found := s.BeginUpdateInSnapshot()
	s.change(changes...)
	testtree.Must(s.m.T, s.EndUpdateInSnapshot(s.m.T.Context(), found))
}

func (s snapshot) use(version string, want state.Outcome) {
	s.m.T.Helper()
	result, err := s.UseInSnapshot(s.m.T.Context(), plan.Goal{Version: version})
	testtree.Must(s.m.T, err)
	s.m.Equal(string(result.Outcome), string(want))
}

func TestStepsInASnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		policy  policy.Policy
		steps   func(snapshot)
		selects string
	}{
		"a package's selection":      {policy.Notify, func(s snapshot) { s.commit(common("1.34")) }, "1.33"},
		"follow":                     {policy.Follow, func(s snapshot) { s.commit(newKubelet) }, "1.34"},
		"follow to the package's":    {policy.Follow, func(s snapshot) { s.commit(newKubelet, common("1.34")) }, "1.34"},
		"the selected one is gone":   {policy.Notify, func(s snapshot) { s.commit(testtree.Files{testtree.Loader + "1.33": gone}) }, "1.34"},
		"an edit to the package's":   {policy.Notify, func(s snapshot) { s.commit(common("1.34")); s.change(edit("1.34")) }, "1.34"},
		"an edit, then its package":  {policy.Notify, func(s snapshot) { s.change(edit("1.34")); s.commit(common("1.34")) }, "1.34"},
		"an edit, then another's":    {policy.Follow, func(s snapshot) { s.change(edit("1.32")); s.commit(newKubelet, common("1.34")) }, "1.32"},
		"use of the package's":       {policy.Notify, func(s snapshot) { s.change(common("1.34")); s.use("1.34", state.Unchanged) }, "1.34"},
		"use of the running one":     {policy.Follow, func(s snapshot) { s.commit(newKubelet); s.use("1.33", state.Selected) }, "1.33"},
		"use of one that is too new": {policy.Notify, func(s snapshot) { s.use("1.35", state.Refused) }, "1.33"},
	} {
		verified(t, name, func(m *machine) {
			s := newSnapshot(m, c.policy)
			c.steps(s)
			s.selects(c.selects)
			testtree.Must(m.T, s.finalize(true))
			s.selects(c.selects)
			m.On("1.33")
			m.Equal(m.History(), "")
		})
	}
}

func TestChoiceOutlivesAPackageThatNoPluginSaw(t *testing.T) {
	verified(t, "use, then rpm", func(m *machine) {
		s := newSnapshot(m, policy.Notify)
		s.use("1.32", state.Selected)
		s.change(common("1.34"))
		testtree.Must(m.T, s.finalize(false))
		s.selects("1.32")
	})
}

func TestChoiceIsNotInheritedFromTheRunningSystem(t *testing.T) {
	verified(t, "which has moved on", func(m *machine) {
		s := newSnapshot(m, policy.Notify)
		s.use("1.32", state.Selected)
		testtree.Must(m.T, os.CopyFS(m.Roots.System+"/usr/lib/kubelet-switch", os.DirFS(s.Observer.Roots.System+"/usr/lib/kubelet-switch")))
		s = newSnapshot(m, policy.Notify)
		s.change(common("1.34"))
		testtree.Must(m.T, s.finalize(false))
		s.selects("1.33")
	})
}

func TestUseInASnapshotFixesOnlyItsOwnFiles(t *testing.T) {
	verified(t, "a flag in each", func(m *machine) {
		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--container-runtime"}
		m.Write(paths.AdminUnits+"/kubelet.service.d/flags.conf", "[Service]\nEnvironmentFile="+paths.KubeadmFlags+"\n")
		m.Write(paths.KubeadmFlags, "KUBELET_EXTRA_ARGS=--container-runtime=remote\n")
		s := newSnapshot(m, policy.Notify)
		s.Options.Fix = true
		_, err := s.UseInSnapshot(m.T.Context(), plan.Goal{Version: "1.34"})
		m.Says(err.Error()+m.Read(paths.KubeadmFlags), "shares with the running system", "=remote")
		s.selects("1.33")

		m.Write(paths.KubeadmFlags, "")
		s.change(testtree.Files{testtree.Sysconfig: "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--container-runtime=remote\n"})
		s.use("1.34", state.Selected)
		m.Says(testtree.Read(m.T, s.Observer.Roots, testtree.Sysconfig), "=1.34", "!remote")
	})
}

func TestPluginThatRunsOutOfTime(t *testing.T) {
	verified(t, "leaves nothing unchecked, and the closing goes on", func(m *machine) {
		s := newSnapshot(m, policy.Notify)
		found := s.BeginUpdateInSnapshot()
		s.change(common("1.35"), testtree.Files{testtree.Loader + "1.33": gone})
		late, cancel := context.WithCancel(m.T.Context())
		cancel()
		m.Says(s.EndUpdateInSnapshot(late, found).Error(), "was not checked")
		s.selects("1.33")
		testtree.Must(m.T, s.finalize(true))
		s.selects("1.34")
	})
}
