package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 0, "how many seeds to run")
	first = flag.Uint64("first", 1, "the first of those seeds")
	seed  = flag.Uint64("seed", 0, "print the history of this one seed")
	most  = flag.Int64("failures", 1, "stop after this many failures")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // a run keeps little, and allocates much
	m.Run()
}

func report(t *testing.T, seed uint64, broken Promise) {
	shortest := Shrink(Generate(seed), func(h History) bool { return Run(t, h, nil).Broken == broken })
	t.Errorf("Seed %d breaks a promise. To see all of it: make simulate SEED=%[1]d\nThe shortest history that still does:\n%s", seed, Run(t, shortest, nil))
}

func TestSimulation(t *testing.T) {
	if *seed != 0 {
		course := Run(t, Generate(*seed), nil)
		if fmt.Println(course); course.Broken != "" {
			report(t, *seed, course.Broken)
		}
		return
	}
	var done atomic.Uint64
	var failures atomic.Int64
	for i := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			for n := done.Add(1); n <= *seeds && failures.Load() < *most; n = done.Add(1) {
				seed := *first + n - 1
				if broken := Run(t, Generate(seed), nil).Broken; broken != "" && failures.Add(1) <= *most {
					report(t, seed, broken)
				}
			}
		})
	}
}

func TestAHistoryHasOneCourse(t *testing.T) {
	for seed := *first; seed < *first+*seeds/10; seed++ {
		if one, other := Run(t, Generate(seed), nil), Run(t, Generate(seed), nil); !slices.Equal(one.Story, other.Story) {
			t.Fatalf("seed %d:\n%s\n\n%s", seed, one, other)
		}
	}
}
