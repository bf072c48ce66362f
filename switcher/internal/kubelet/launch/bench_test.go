package launch

import (
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
)

// BenchmarkResolve reads a node with n variables, flags, fields and so on. The time should grow linearly with n.
func BenchmarkResolve(b *testing.B) {
	const head = "[Service]\nEnvironmentFile=/e\nExecStart=/k --config=/c $A"
	for name, files := range map[string]func(n int) testtree.Files{
		"variables": func(n int) testtree.Files { return testtree.Files{"/e": testtree.Repeat("V%d=1\n", n)} },
		"flags":     func(n int) testtree.Files { return testtree.Files{"/e": "A=" + testtree.Repeat("-v=%d \\\n", n)} },
		"entries": func(n int) testtree.Files {
			return testtree.Files{"/e": "A=--kube-reserved=" + testtree.Repeat("k%d=1,", n)}
		},
		"fields": func(n int) testtree.Files {
			return testtree.Files{"/c": "kubeReserved:\n" + testtree.Repeat("  k%d: 1\n", n)}
		},
		"unit lines": func(n int) testtree.Files { return testtree.Files{vendor: head + testtree.Repeat(" \\\n -v=%d", n)} },
		"one word": func(n int) testtree.Files {
			return testtree.Files{vendor: head + " " + strings.Repeat("0123456789", n)}
		},
	} {
		for _, n := range []int{1000, 10000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				roots := testtree.New(b, testtree.Files{vendor: head, "/e": "", "/c": ""})
				testtree.Write(b, roots, files(n))
				for b.Loop() {
					unit, err := ReadUnit(roots, testtree.Loader, testtree.Sysconfig)
					testtree.Must(b, err)
					unit, _ = unit.Locate(unit)
					l := Resolve(roots, unit)
					l.Map("kube-reserved", "=", "kubeReserved")
					l.Environ()
				}
			})
		}
	}
}
