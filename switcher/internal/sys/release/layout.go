// Package release knows how Kubernetes publishes a release: where its files are on dl.k8s.io or a mirror, and how they are signed.
package release

import (
	"regexp"

	"kubelet-switch/switcher/internal/version"
)

// Newest is the path of the file that names the newest patch release of a minor version.
func Newest(minor version.Minor) string { return "release/stable-" + minor.String() + ".txt" }

// Program is the path of a binary. Its checksum, signature and certificate are beside it.
func Program(pin, arch, name string) string {
	return "release/" + pin + "/bin/linux/" + arch + "/" + name
}

// Components are the programs of a control plane that a release has.
var Components = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// The suffixes of the files beside a binary.
const Checksum, Signature, Certificate = ".sha256", ".sig", ".cert"

// Files returns the paths of all that is downloaded for some programs of a release. For a minor version, the name of the file
// that has its newest patch release stands in for that.
func Files(text, arch string, programs ...string) (paths []string) {
	v, _ := version.Parse(text) // the caller has validated it
	pin := version.Pinned(text).Pin
	if !v.HasPatch && len(programs) > 0 {
		pin, paths = "stable-"+v.Minor.String(), []string{Newest(v.Minor)}
	}
	for _, name := range programs {
		for _, suffix := range []string{"", Checksum, Signature, Certificate} {
			paths = append(paths, Program(pin, arch, name)+suffix)
		}
	}
	return paths
}

// PinIn returns the release that a path is the kubelet of, or "".
func PinIn(path string) string {
	m := regexp.MustCompile(`/(v[^/]+)/bin/linux/[^/]+/kubelet$`).FindStringSubmatch(path)
	if m == nil {
		return ""
	}
	return version.Pinned(m[1]).Pin
}
