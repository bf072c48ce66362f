package layout

import (
	"testing"

	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/testtree"
)

func TestOnlyKubeletsAreListedInVersionOrder(t *testing.T) {
	kubelets, err := OpenSUSE().Kubelets(testtree.New(t, testtree.Files{
		loader: "", loader + "-switch": "", loader + "1.19.rpmsave": "", loader + "1.9": "", loader + "1.10": "-> /none", loader + "1.20/x": "",
	}))
	testtree.Must(t, err)
	if got := kubever.Join(kubelets.Minors()); got != "1.9, 1.10, 1.20" {
		t.Fatal(got)
	}
}
