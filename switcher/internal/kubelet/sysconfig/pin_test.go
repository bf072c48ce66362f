package sysconfig

import (
	"testing"

	"kubelet-switch/switcher/internal/version"
)

func TestPin(t *testing.T) {
	pinned, plain := version.Pinned("v1.34.3"), version.Build{Minor: version.V1(34)}
	for _, c := range []struct{ file, selects, pinned, plain string }{
		{"KUBELET_VER=1.34", "1.34", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.3\n", "KUBELET_VER=1.34"},
		{"KUBELET_PIN=v1.34.2\nKUBELET_VER=1.34\n", "1.34.2", "KUBELET_PIN=v1.34.3\nKUBELET_VER=1.34\n", "KUBELET_VER=1.34\n"},
		{"KUBELET_VER=1.33\nKUBELET_PIN=v1.34.2\n", "1.33", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.3\n", "KUBELET_VER=1.34\n"},
		{"KUBELET_VER=1.34\nKUBELET_PIN=\"1.34.2\" # mine\r\n", "1.34.2", "KUBELET_VER=1.34\nKUBELET_PIN=\"v1.34.3\" # mine\n", "KUBELET_VER=1.34\nKUBELET_PIN=\"\" # mine\n"},
		{"KUBELET_VER=1.34\nKUBELET_PIN=v1.34.1\nKUBELET_PIN=v1.34.2\n", "1.34.2", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.1\nKUBELET_PIN=v1.34.3\n", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.1\nKUBELET_PIN=\n"},
		{"KUBELET_VER=1.34\nKUBELET_PIN=v1.34.2-/../x\n", "1.34", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.3\n", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.2-/../x\n"},
	} {
		if got, err := Selection([]byte(c.file), NoEnv); err != nil || got.String() != c.selects {
			t.Errorf("%q selects %s, %v", c.file, got, err)
		}
		for target, want := range map[version.Build]string{pinned: c.pinned, plain: c.plain} {
			got, err := Select([]byte(c.file), target)
			if shell, _ := ShellValue(got, NoEnv); err != nil || string(got) != want || shell != "1.34" {
				t.Errorf("%q with %s is %q, %v", c.file, target, got, err)
			}
		}
	}
}
