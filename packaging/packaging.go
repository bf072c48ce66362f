// Package packaging embeds the hook scripts, the man page, the completions and the files for a node with one kubelet,
// so that the install command and the packages write identical files.
package packaging

import "embed"

//go:embed hooks
var hooks embed.FS

// Hook returns the script that calls `kubelet-switch hook NAME`.
func Hook(name string) []byte {
	script, _ := hooks.ReadFile("hooks/" + name)
	return script
}
