package plan

import (
	"testing"

	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/version"
)

func TestCRIOOfAnotherMinor(t *testing.T) {
	for runtime, warnings := range map[string]int{"cri-o 1.33.2": 1, "cri-o 1.34.0": 0, "cri-o unknown": 0, "containerd 1.7.2": 0} {
		if found := crioMinor(facts.Node{Runtime: &cri.Runtime{Name: runtime}}, version.V1(34)); len(found) != warnings {
			t.Errorf("%s: %v", runtime, found)
		}
	}
}
