package upgrade

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/paths"
)

// The dry run assumes containerd's socket. The real run takes the endpoint from the node's own files.
func TestPredictCorrectsTheDryRun(t *testing.T) {
	d := kubeadm.ParseDryRun(`[dryrun] Would write file "/var/lib/kubelet/instance-config.yaml" with content:
containerRuntimeEndpoint: "unix:///var/run/containerd/containerd.sock"
[dryrun] Would write file "/var/lib/kubelet/config.yaml" with content:
	containerRuntimeEndpoint: unix:///var/run/containerd/containerd.sock
	kind: KubeletConfiguration
[upgrade/kubelet-config] The kubelet configuration for this node was successfully upgraded!
`)
	const flags = `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///crio.sock --v=2"`
	for instance, want := range map[string]string{
		"": `containerRuntimeEndpoint: "unix:///crio.sock"|kind: KubeletConfiguration|KUBELET_KUBEADM_ARGS="--v=2"`,
		"{containerRuntimeEndpoint: x, maxPods: 5}": "containerRuntimeEndpoint: x|kind: KubeletConfiguration|maxPods: 5|" + flags,
	} {
		now := facts.Edits{paths.KubeadmFlags: []byte(flags)}
		if instance != "" {
			now[paths.KubeadmInstance] = []byte(instance)
		}
		files, err := predict(now, d)
		if got := strings.ReplaceAll(string(files[paths.KubeletConfig])+string(files[paths.KubeadmFlags]), "\n", "|"); err != nil || got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	if _, err := predict(nil, kubeadm.ParseDryRun("[upgrade] a format of the future\n")); err == nil {
		t.Error("a dry run that shows no file passed")
	}
}
