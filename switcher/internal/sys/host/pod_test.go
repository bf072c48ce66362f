package host

import "testing"

func TestPodOf(t *testing.T) {
	const uid = "fd99dfa8-992e-4811-aa79-621a1a0f475d"
	for cgroups, want := range map[string]string{
		"0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podfd99dfa8_992e_4811_aa79_621a1a0f475d.slice/cri-containerd-1f.scope": uid,
		"12:pids:/kubepods/pod" + uid + "/1f\n0::/": uid,
		"0::/system.slice/podman.service":           "",
	} {
		if got := podOf(cgroups); got != want {
			t.Errorf("%s: %q", cgroups, got)
		}
	}
}
