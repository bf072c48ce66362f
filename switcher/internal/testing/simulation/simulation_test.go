package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
)

var (
	seeds = flag.Uint64("seeds", 300, "how many seeds to run")
	first = flag.Uint64("first", 1, "the first of those seeds")
	seed  = flag.Uint64("seed", 0, "print the history of this one seed")
	most  = flag.Int64("failures", 1, "stop after this many failures")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // a run keeps little, and allocates much
	m.Run()
}

func report(t *testing.T, seed uint64, broken Promise) {
	shortest := Shrink(Generate(seed), func(h History) bool { return Run(t, h).Broken == broken })
	// It is printed at once, since a long run may be interrupted.
	fmt.Printf("Seed %d breaks a promise. To see all of it: make simulate SEED=%[1]d\nThe shortest history that still does:\n%s\n", seed, Run(t, shortest))
	t.Fail()
}

func TestSimulation(t *testing.T) {
	if *seed != 0 {
		course := Run(t, Generate(*seed))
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
				if broken := Run(t, Generate(seed)).Broken; broken != "" && failures.Add(1) <= *most {
					report(t, seed, broken)
				}
			}
		})
	}
}

func TestAHistoryHasOneCourse(t *testing.T) {
	for seed := *first; seed < *first+*seeds/10; seed++ {
		if one, other := Run(t, Generate(seed)), Run(t, Generate(seed)); !slices.Equal(one.Story, other.Story) {
			t.Fatalf("seed %d:\n%s\n\n%s", seed, one, other)
		}
	}
}

// These histories are too rare to leave to the seeds of make test.
func TestKnownHistories(t *testing.T) {
	for name, h := range map[string]History{
		"a boot with a bad kubelet and a full disk": {OurLoader, policy.Guard, []Step{{Event: Package, Minor: "1.33", Quality: Dies}, {Event: DiskFills}, {Event: Reboot}}},
		"a package's selection on a full disk":      {OnlyRPM, policy.Guard, []Step{{Event: DiskFills}, {Event: APIAway}, {Event: Package, Minor: "1.35", Restarts: true}}},
		"a rebuilt kubelet whose copy is deleted":   {OnlyRPM, policy.Follow, []Step{{Event: Removal, Minor: "1.34"}, {Event: Use, Minor: "1.33"}, {Event: Rebuild, Minor: "1.33"}, {Event: LoseStore}, {Event: Package, Minor: "1.33", Quality: Dies, Restarts: true}}},
		"a bad edit and a full disk":                {Debian, policy.Guard, []Step{{Event: DiskFills}, {Event: Edit, Quality: Dies, Restarts: true}}},
	} {
		if course := Run(t, h); course.Broken != "" || !strings.Contains(course.String(), "In the end, kubelet v1.33.0") {
			t.Errorf("%s:\n%s", name, course)
		}
	}
}
