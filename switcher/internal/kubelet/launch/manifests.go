package launch

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/sys/paths"
)

// ManifestPod returns the pod in a static pod's manifest as namespace/name, or "" if it can't be read.
func ManifestPod(roots paths.Roots, manifest string) string {
	var pod struct {
		Metadata struct{ Namespace, Name string }
	}
	data, err := roots.Read(manifest)
	if err != nil || yaml.Unmarshal(data, &pod) != nil {
		return ""
	}
	return cmp.Or(pod.Metadata.Namespace, "default") + "/" + pod.Metadata.Name
}

// MayHaveManifest reports whether a staticPodPath may hold the manifest of a running static pod, whose name ends with the
// node's. A file that can't be read may be that manifest.
func MayHaveManifest(roots paths.Roots, staticPodPath, pod, nodeName string) bool {
	info, err := roots.Stat(staticPodPath)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	names := []string{""}
	if info.IsDir() {
		if names, err = roots.List(staticPodPath); err != nil {
			return true
		}
	}
	for _, name := range names {
		file := path.Join(staticPodPath, name)
		if info, err := roots.Stat(file); err != nil || info.IsDir() || strings.HasPrefix(name, ".") { // the kubelet skips these
			continue
		}
		if named := ManifestPod(roots, file); named == "" || named+"-"+nodeName == pod {
			return true
		}
	}
	return false
}
