package full

import (
	"cmp"
	"time"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/sys/paths"
)

// manifestsChanged reports whether a manifest may have been removed so recently that its pod is still running.
func manifestsChanged(spec Spec) bool {
	const lately = 2 * time.Minute // the kubelet looks every 20 s, and most pods get 30 s to stop
	dir := spec.Launch.Path("pod-manifest-path", "staticPodPath", "")
	info, err := spec.Roots.Stat(dir)
	return dir != "" && err == nil && time.Since(info.ModTime()).Abs() < lately
}

// manifestPods returns the pod that each manifest names, as namespace/name.
func manifestPods(roots paths.Roots, manifests []string) map[string]string {
	pods := map[string]string{}
	for _, manifest := range manifests {
		var pod struct {
			Metadata struct{ Namespace, Name string }
		}
		// If the manifest can't be parsed here either, the fault shows when the kubelet stops its pod.
		if data, err := roots.Read(manifest); err == nil && yaml.Unmarshal(data, &pod) == nil {
			pods[manifest] = cmp.Or(pod.Metadata.Namespace, "default") + "/" + pod.Metadata.Name
		}
	}
	return pods
}
