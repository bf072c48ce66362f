package launch

import (
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestIdentify(t *testing.T) {
	const loader, script, kubelet = "/usr/bin/kubelet", "#!/bin/sh\n/usr/bin/kubelet$KUBELET_VER\n", "#!/bin/sh\necho Kubernetes v1.33.4\n"
	for _, c := range []struct {
		program string
		files   testtree.Files
		want    Kind
	}{
		{loader, testtree.Files{loader: script}, Loader},
		{loader, testtree.Files{loader: "-> kubelet-switch", loader + "-switch": "#!"}, Loader},
		{"kubelet", testtree.Files{loader: script}, Loader},
		{"/bin/kubelet", testtree.Files{loader: script, "/bin": "-> usr/bin"}, Loader},
		{"kubelet", testtree.Files{loader: script, "/usr/local/bin/kubelet": kubelet}, Kubelet},
		{loader, testtree.Files{loader: kubelet}, Kubelet},
		{loader, testtree.Files{loader: "-> kubelet1.33", loader + "1.33": kubelet}, Kubelet},
		{loader + "1.33", testtree.Files{loader + "1.33": kubelet}, Kubelet},
		{"/opt/kubelet", testtree.Files{"/opt/kubelet": "#!/bin/sh\nexec /usr/bin/kubelet -v=2\n"}, Wrapper},
		{"/opt/kubelet-wrapper", testtree.Files{"/opt/kubelet-wrapper": script}, Wrapper},
		{"/bin/sh", testtree.Files{"/bin/sh": "#!"}, Wrapper},
		{"/bin/sh", nil, Missing},
		{loader, testtree.Files{loader: "-> kubelet-switch"}, Missing},
		{loader, testtree.Files{loader: "KUBELET_VER, and not executable"}, Missing},
		{"usr/bin/kubelet", testtree.Files{loader: script}, Missing},
	} {
		if got := Identify(testtree.New(t, c.files), c.program, loader).Kind; got != c.want {
			t.Errorf("%s in %v: got %d, want %d", c.program, c.files, got, c.want)
		}
	}
}
