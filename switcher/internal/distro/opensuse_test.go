package distro

import (
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

func TestOnlyKubeletsAreListedInVersionOrder(t *testing.T) {
	kubelets, err := OpenSUSE().Kubelets(testtree.New(t, testtree.Files{
		loader: "", loader + "-switch": "", loader + "1.19.rpmsave": "", loader + "1.9": "", loader + "1.10": "-> /none", loader + "1.20/x": "",
	}))
	testtree.Must(t, err)
	if got := version.Join(kubelets.Minors()); got != "1.9, 1.10, 1.20" {
		t.Fatal(got)
	}
}
