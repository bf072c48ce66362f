package hooks_test

import (
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestBootOnAnEdit(t *testing.T) {
	const goodEdit = testnode.Config + "maxPods: 50\n"
	testnode.Run(t, func(m *testnode.Machine) {
		boot := func(config string) {
			m.Write(paths.KubeletConfig, config)
			m.Reboot()
			testtree.Must(t, m.Guard(policy.Off).Reconcile(m.T.Context()))
			m.On("1.33")
		}
		boot(testnode.Config)
		history := m.History()
		boot(goodEdit)
		if m.History() != history || m.Roots.Exists(paths.Notice) {
			t.Errorf("a good edit left the history %q, and the notice %q", m.History(), m.Read(paths.Notice))
		}
		boot(testnode.Config + "maxPods: " + testnode.Fatal)
		m.Says(m.History()+m.Read(paths.KubeletConfig), "boot 1.33 rolled-back", goodEdit)
		m.Says(m.Read(paths.Notice), "your edited file is saved as "+paths.SavedEdits+"/config.yaml.")
	})
}
