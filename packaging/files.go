package packaging

import (
	"bytes"
	"embed"
)

//go:embed adopted completions kubelet-switch.8
var files embed.FS

// File returns the man page, or a completion.
func File(name string) []byte {
	data, _ := files.ReadFile(name)
	return data
}

// Adopted returns a file for a node with one kubelet, with the path of this program filled in.
func Adopted(name, program string) []byte {
	return bytes.ReplaceAll(File("adopted/"+name), []byte("/usr/bin/kubelet-switch"), []byte(program))
}
