package sysconfig

import (
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

func BenchmarkSet(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			data := []byte(testtree.Repeat("V%d=\"a $V0\" # note\n", n) + Key + "=1.33\n")
			for b.Loop() {
				_, err := Set(data, version.V1(34))
				testtree.Must(b, err)
			}
		})
	}
}
