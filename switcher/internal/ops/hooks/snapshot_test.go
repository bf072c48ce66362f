package hooks_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/hooks"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const (
	templates = "/usr/share/fillup-templates/sysconfig.kubelet"
	gone      = ""
)

// common returns the files that a minor version's loader package writes.
func common(minor string) testtree.Files {
	return testtree.Files{templates + "-kubernetes" + minor: "KUBELET_VER=" + minor + "\n", testtree.Sysconfig: "KUBELET_VER=" + minor + "\n"}
}

func edit(minor string) testtree.Files {
	return testtree.Files{testtree.Sysconfig: "KUBELET_VER=" + minor + "\n"}
}

var (
	newKubelet = testtree.Files{testtree.Loader + "1.34": "v1.34.10"}
	onlyTooNew = testtree.Files{testtree.Loader + "1.32": gone, testtree.Loader + "1.33": gone, testtree.Loader + "1.34": gone}
)

// snapshot is an OS snapshot that is being built.
type snapshot struct {
	hooks.Runner
	m *machine
}

func newSnapshot(m *machine, p policy.Policy) snapshot { return snapshot{m.NewSnapshot(p), m} }

func (s snapshot) change(all ...testtree.Files) {
	tree := paths.Under(s.Observer.Roots.System)
	for _, files := range all {
		testtree.Write(s.m.T, tree, files)
		for file, content := range files {
			if content == gone {
				testtree.Must(s.m.T, os.Remove(tree.System+file))
			}
		}
	}
}

func (s snapshot) finalize(veto bool) error {
	return s.FinalizeSnapshot(s.m.T.Context(), s.m.Guard(s.Policy), veto)
}

func (s snapshot) selects(minor string) {
	s.m.T.Helper()
	s.m.Equal(testtree.Read(s.m.T, s.Observer.Roots, testtree.Sysconfig), "KUBELET_VER="+minor+"\n")
}

func TestClosingASnapshot(t *testing.T) {
	type files = []testtree.Files
	for name, c := range map[string]struct {
		policy  policy.Policy
		changes files
		selects string
	}{
		"notify":                            {policy.Notify, files{newKubelet}, "1.33"},
		"follow":                            {policy.Follow, files{newKubelet}, "1.34"},
		"a package's selection":             {policy.Notify, files{common("1.34")}, "1.33"},
		"an operator's":                     {policy.Notify, files{edit("1.34")}, "1.34"},
		"an operator's, and CRI-O's file":   {policy.Notify, files{{templates: "KUBELET_EXTRA_ARGS=\n"}, edit("1.34")}, "1.34"},
		"an operator's, after a package's":  {policy.Notify, files{common("1.34"), edit("1.32")}, "1.32"},
		"an operator's, under follow":       {policy.Follow, files{newKubelet, edit("1.32")}, "1.32"},
		"an operator's, which is not there": {policy.Notify, files{edit("1.29")}, "1.33"},
		"the selected one is gone":          {policy.Notify, files{{testtree.Loader + "1.33": gone}}, "1.34"},
		"and a package's is too new":        {policy.Notify, files{onlyTooNew, common("1.35")}, "1.33"},
	} {
		verified(t, name, func(m *machine) {
			before := m.Read(testtree.Sysconfig) + m.Read(paths.State+"/state.json")
			s := newSnapshot(m, c.policy)
			s.change(c.changes...)
			if err := s.finalize(false); errors.Is(err, hooks.ErrNoKubelet) != strings.Contains(name, "too new") {
				m.T.Error(err)
			}
			s.selects(c.selects)
			m.Equal(m.Read(testtree.Sysconfig)+m.Read(paths.State+"/state.json")+strings.Join(m.Started, "")+testnode.JSON(m, m.API.Events), before+"null")
		})
	}
}

func TestVetoIsLoudUntilAnUpdatePasses(t *testing.T) {
	told := func(m *machine) string {
		return testnode.Findings(m.Report().Findings) + status.Metrics(m.Report())
	}
	verified(t, "everywhere", func(m *machine) {
		s := newSnapshot(m, policy.Notify)
		s.change(onlyTooNew)
		if err := s.finalize(true); !errors.Is(err, hooks.ErrVeto) || strings.Contains(err.Error(), "next restart") {
			m.T.Fatal(err)
		}
		m.Says(strings.Join(m.API.Events, "\n"), "Warning KubeletUpdateVetoed", "too new")
		m.Says(m.Read(paths.Notice), "vetoed", "too new")
		m.Reboot()
		testtree.Must(m.T, m.Guard(policy.Off).Reconcile(m.T.Context()))
		m.Says(m.Read(paths.Notice), "vetoed")
		m.Says(told(m), "warning[veto]", "kubelet_switch_update_vetoed 1")

		s = newSnapshot(m, policy.Notify)
		s.change(newKubelet)
		testtree.Must(m.T, s.finalize(true))
		m.Says(m.Read(paths.Notice), "!vetoed")
		m.Says(told(m), "![veto]", "kubelet_switch_update_vetoed 0")
	})
	verified(t, "with the API server away at first", func(m *machine) {
		s := newSnapshot(m, policy.Notify)
		s.change(onlyTooNew, testtree.Files{testtree.Loader + "1.35": gone})
		apiAway(m)
		_ = s.finalize(true)
		m.API.Unreachable = false
		m.Wait(60)
		m.Says(strings.Join(m.API.Events, "\n"), "KubeletUpdateVetoed", "none is installed")
	})
}
