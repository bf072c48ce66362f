// Package packaging holds the hook scripts, so that install and the RPM put the same bytes in place.
package packaging

import "embed"

//go:embed hooks
var hooks embed.FS

// Hook returns the script that calls `kubelet-switch hook NAME`.
func Hook(name string) []byte {
	script, _ := hooks.ReadFile("hooks/" + name)
	return script
}
