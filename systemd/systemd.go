// Package systemd embeds kubelet-switch's units, so that the install command and the RPM write identical files.
package systemd

import (
	"bytes"
	"embed"
	"io/fs"
)

//go:embed kubelet-switch-*
var units embed.FS

// Names lists the units.
func Names() []string {
	names, _ := fs.Glob(units, "*")
	return names
}

// Unit returns a unit, with program in place of the installed binary.
func Unit(name, program string) []byte {
	data, _ := units.ReadFile(name)
	return bytes.ReplaceAll(data, []byte("/usr/bin/kubelet-switch"), []byte(program))
}
