package full

import (
	"time"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
)

// manifestsChanged reports whether a manifest may have been removed so recently that its pod is still running.
func manifestsChanged(spec Spec) bool {
	const lately = 2 * time.Minute // the kubelet looks every 20 s, and most pods get 30 s to stop
	dir := spec.Launch.Manifests()
	info, err := spec.Roots.Stat(dir)
	return dir != "" && err == nil && time.Since(info.ModTime()).Abs() < lately
}

// manifestPods returns the pod that each manifest names, as namespace/name.
func manifestPods(roots paths.Roots, manifests []string) map[string]string {
	pods := map[string]string{}
	for _, manifest := range manifests {
		pods[manifest] = launch.ManifestPod(roots, manifest) // an unreadable one shows by the pod that the kubelet stops
	}
	return pods
}
