package sysconfig

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

func TestNoEditPassesTheSizeThatCanBeRead(t *testing.T) {
	for last, fits := range map[string]bool{"": false, Key + "=1.9\n": false, Key + "=1.33\n": true} {
		data := strings.Repeat("#", paths.MaxFile-len(last)-1) + "\n" + last
		out, err := Set([]byte(data), version.V1(34))
		if (err == nil) != fits || len(out) > paths.MaxFile || !fits && !strings.Contains(err.Error(), "1 MiB") {
			t.Errorf("%q: %d bytes, %v", last, len(out), err)
		}
	}
}
