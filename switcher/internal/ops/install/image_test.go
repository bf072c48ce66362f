package install_test

import (
	"testing"

	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestTransientEtcStaysOnTheVerifiedKubelet(t *testing.T) {
	const selection = "/etc/kubelet-switch/selection"
	testnode.Run(t, func(m *machine) {
		m.HaveOneKubelet()
		m.Write("/usr/bin/bootc", "")
		build := m.Engine()
		build.Observer.Tree = true
		_, err := install.Install(m.T.Context(), build, false)
		testtree.Must(t, err)
		image := m.Read(selection)
		if m.Roots.Exists(paths.Store) {
			t.Fatal("the image has a store")
		}
		testtree.Must(t, m.Reload())
		testtree.Must(t, install.Finish(m.T.Context(), m.Engine()))
		m.Says(m.Read(selection), "KUBELET_PIN=v1.33.0")

		testtree.Must(t, m.Stop())
		m.Write(selection, image)
		m.Put(testtree.Loader, "v1.34.0")
		testtree.Must(t, install.Finish(m.T.Context(), m.Engine()))
		m.Says(m.Read(selection), "KUBELET_PIN=v1.33.0")
	})
}
