package headroom

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// machine is a fake Meter with 1000 MiB of memory, and file systems keyed by folder.
type machine struct {
	free  atomic.Int64
	disks map[string]Filesystem
}

func (m *machine) Memory(version.Minor) (Amount, error) {
	return Amount{m.free.Load(), 1000 * mebibyte}, nil
}

func (m *machine) Filesystem(dir string) (Filesystem, error) { return m.disks[dir], nil }

func room(t *testing.T, m *machine, args, config string) *Room {
	roots := testtree.New(t, testtree.Files{
		"/usr/lib/systemd/system/kubelet.service": "[Service]\nExecStart=/usr/bin/kubelet --config=/config " + args + "\n",
		"/config": config, "/drop-ins/1.conf": "evictionHard: {nodefs.available: 1Mi}\n",
	})
	unit, err := launch.ReadUnit(roots, "/usr/bin/kubelet", "")
	testtree.Must(t, err)
	thresholds := launch.Resolve(roots, unit).EvictionThresholds()
	return New(m, func() Limits {
		return Limits{Thresholds: thresholds, NodeFS: "/node", ImageFS: func() string { return "/images" }}
	})
}

func TestMemoryAboveTheHighestThreshold(t *testing.T) {
	const unlimited = math.MaxInt64 / mebibyte
	for _, c := range []struct {
		args, config string
		limit        int64 // in MiB, of 600 that are free; 0 means that the step is refused
	}{
		{"", "maxPods: 5", 484},
		{"", "evictionHard: {memory.available: 500Mi}", 84},
		{"", "evictionHard: {memory.available: 505Mi}", 0},
		{"", "evictionSoft: {memory.available: 40%}", 184},
		{"--eviction-hard=memory.available<200Mi", "evictionHard: {memory.available: 500Mi}", 384},
		{"", "evictionHard: {memory.available: 100%}", unlimited},
		{"", "evictionHard: {}", unlimited},
		{"", "evictionHard: {pid.available: 1}\nmergeDefaultEvictionSettings: true", 484},
		{"--config-dir=/drop-ins", "maxPods: 5", 484},
	} {
		m := &machine{}
		m.free.Store(600 * mebibyte)
		var got int64
		err := room(t, m, c.args, c.config).Run(t.Context(), ShortRun, func(_ context.Context, limit int64) error {
			got = limit / mebibyte
			return nil
		})
		if got != c.limit || errors.Is(err, ErrShort) != (c.limit == 0) {
			t.Errorf("%q %q: %d MiB, %v; want %d", c.args, c.config, got, err, c.limit)
		}
	}
}

func TestStepsTakeTurnsAndEndWhenMemoryRunsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := &machine{}, time.Now()
		m.free.Store(300 * mebibyte)
		r := room(t, m, "", "maxPods: 5")
		step := func(ctx context.Context, _ int64) error {
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			return ctx.Err()
		}
		var wg sync.WaitGroup
		for range 6 {
			wg.Go(func() {
				if err := r.Run(t.Context(), ShortRun, step); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		time.AfterFunc(time.Second/2, func() { m.free.Store(105 * mebibyte) })
		err := r.Run(t.Context(), ShortRun, step)
		if took := time.Since(began).Truncate(time.Second / 2); !errors.Is(err, ErrShort) || took != 3500*time.Millisecond {
			t.Errorf("%v after %s, want two at a time", err, took)
		}
	})
}

func TestEachThresholdGuardsItsOwnFilesystem(t *testing.T) {
	disk := func(free, capacity, inodes int64) Filesystem {
		return Filesystem{Amount{free * mebibyte, capacity * mebibyte}, Amount{inodes, 10 * inodes}}
	}
	node, roomy := disk(200, 1000, 10000), disk(900, 2000, 10000)
	for want, disks := range map[string]map[string]Filesystem{
		"":                      {"/store": node, "/node": node, "/images": roomy},
		"imagefs.available<15%": {"/store": node, "/node": node, "/images": node},
		"nodefs.available<10%":  {"/store": disk(150, 1000, 10000), "/node": node, "/images": roomy},
		"nodefs.inodesFree<5%":  {"/store": disk(900, 1000, 400), "/node": node, "/images": roomy},
		" ":                     {"/store": disk(1, 500, 1), "/node": node, "/images": roomy},
		"  ":                    {"/store": disk(900, 1000, 0), "/node": node, "/images": node}, // btrfs
	} {
		m := &machine{disks: disks}
		m.free.Store(600 * mebibyte)
		err := room(t, m, "", "maxPods: 5").Fits("/store", 66*mebibyte)
		if want = strings.TrimSpace(want); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}

func TestAvailableMemoryIsTheKubelets(t *testing.T) {
	const meminfo = "MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 700 kB\nBuffers: 50 kB\nCached: 550 kB\nInactive(file): 200 kB\nAnonPages: 250 kB\n"
	for minor, want := range map[int]int64{34: 350, 25: 300} {
		if got := availableMemory(meminfo, version.V1(minor)); got != (Amount{want << 10, 1000 << 10}) {
			t.Errorf("1.%d: %+v", minor, got)
		}
	}
}
