package packaging

import (
	"embed"
	"strings"
)

//go:embed adopted completions kubelet-switch.8
var files embed.FS

// File returns the man page, or a completion.
func File(name string) []byte {
	data, _ := files.ReadFile(name)
	return data
}

// Adopted returns a unit or a hook for a node with one kubelet, with the paths of this program and that kubelet filled in.
func Adopted(name, program, kubelet string) []byte {
	places := strings.NewReplacer("/usr/bin/kubelet-switch", program, "/usr/bin/kubelet", kubelet)
	return []byte(places.Replace(string(File("adopted/" + name))))
}
