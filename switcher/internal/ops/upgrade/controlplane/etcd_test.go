package controlplane

import (
	"testing"
)

func TestVersionAdvice(t *testing.T) {
	for _, c := range [][3]string{{"3.5.21", "3.6.5-0", "warning"}, {"3.5.32", "3.6.5-0", ""}, {"3.4.16", "3.6.5-0", "error"}, {"3.5.15", "3.5.21-0", ""}, {"3.5.21", "latest", ""}} {
		var got string
		for _, f := range versionAdvice(release(c[0]), release(c[1])) {
			got += string(f.Severity)
		}
		if got != c[2] {
			t.Errorf("%s to %s: %q", c[0], c[1], got)
		}
	}
}
