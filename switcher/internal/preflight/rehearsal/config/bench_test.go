package config

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// BenchmarkRehearse parses a kubelet's error about n settings. No kubelet is run.
func BenchmarkRehearse(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		for name, c := range map[string]struct{ args, config, complaint string }{
			"deprecated flags": {testtree.Repeat("--port=%d ", n), "", strings.Repeat("Flag --port has been deprecated, why\n", n) + stopped},
			"unknown flags":    {testtree.Repeat("--gone=%d \\\n", n), "", "Error: unknown flag: --gone\n"},
			"labels":           {"--node-labels=" + testtree.Repeat("l%d=,", n), "", "Error: labels specified with --node-labels: [" + testtree.Repeat("l%d ", n) + "]\n"},
			"unknown fields":   {"", testtree.Repeat("f%d: 1\n", n), "lenient decoding: " + testtree.Repeat(`unknown field "f%d", `, n) + "\n" + stopped},
		} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				l := node(b, c.args, c.config, nil)
				for b.Loop() {
					next := c.complaint
					run := func(context.Context, sandbox.Spec) (output string, _ error) {
						output, next = next, stopped
						return output, nil
					}
					if len(rehearse(b, run, binaries.Kubelet{}, l)) == 0 {
						b.Fatal("nothing was found")
					}
				}
			})
		}
	}
}
