package state

import (
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
)

func BenchmarkHistory(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			store := Store{testtree.New(b, testtree.Files{historyFile: testtree.Repeat(`{"format":1,"id":"%012d","from":"1.33","to":"1.34"}`+"\n", n)})}
			for b.Loop() {
				if entries, err := store.History(); err != nil || len(entries) != n {
					b.Fatal(len(entries), err)
				}
			}
		})
	}
}
