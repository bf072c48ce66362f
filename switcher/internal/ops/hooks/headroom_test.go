package hooks_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// The default threshold is 100 MiB.
const mebibyte, threshold = 1 << 20, 100 << 20

func TestShortMemoryMeansALesserRehearsal(t *testing.T) {
	for left, want := range map[int64][]string{
		25:  {"was not rehearsed", "25 MiB are left", `!"rehearsal":"`, " 0 0"},
		150: {"there was no full rehearsal", "memory.available", `"rehearsal":"config"`, " 1 0"},
		400: {`"rehearsal":"full"`, "!headroom", " 1 304"},
	} {
		verified(t, fmt.Sprint(left), func(m *machine) {
			var limit int64
			m.RunFully = func(_ context.Context, spec full.Spec) (judge.Outcome, error) {
				limit = spec.Memory / mebibyte
				return judge.Outcome{}, nil
			}
			m.Free.Memory, m.Rehearsals = threshold+left*mebibyte, 0
			_, p, err := m.Engine().Plan(m.T.Context(), m.State(), plan.Goal{Version: "1.34"}, engine.Rules(engine.Options{Unattended: true}))
			testtree.Must(m.T, err)
			m.Says(fmt.Sprint(testnode.JSON(m, p.Verdict), " ", m.Rehearsals, limit), want...)
			m.Equal(fmt.Sprint(p.OK), fmt.Sprint(left == 400))
		})
	}
}

func TestThresholdsAreThoseThatTheKubeletStartedWith(t *testing.T) {
	const high = testnode.Config + "evictionHard: {memory.available: 60%}\n"
	verified(t, "and not those on disk", func(m *machine) {
		m.Free.Disk = testnode.Capacity / 2
		m.Write(paths.KubeletConfig, high)
		m.Says(testnode.Findings(m.Use(m.T.Context(), "restart", engine.Options{Ignore: []string{"eviction"}}, state.Switched).Findings), "!headroom")
		m.Write(paths.KubeletConfig, testnode.Config)
		result := use(m, "1.34", state.Switched)
		m.Says(testnode.Findings(result.Findings), "memory.available<60%")
		m.Equal(result.Running, "v1.34.0")
	})
}

func TestShortMemoryBlocksNoRepair(t *testing.T) {
	verified(t, "the kubelet is crash-looping", func(m *machine) {
		m.Free.Memory, m.SystemdFails["Gate"] = 0, testnode.ErrInjected
		changes{selects("1.34"), breaks("1.34"), (*machine).RestartByHand}.make(m)
		m.Wait(5)
		result := m.Use(m.T.Context(), "1.33", engine.Options{Unattended: true}, state.Switched)
		m.Says(testnode.JSON(m, result), `"rehearsal":"config"`, "!headroom")
	})
}

func TestNoCopyCrossesAThreshold(t *testing.T) {
	for signal, shorten := range map[string]func(*testnode.Resources){
		"imagefs.available": func(r *testnode.Resources) { r.Disk = testnode.Capacity*15/100 + mebibyte },
		"nodefs.inodesFree": func(r *testnode.Resources) { r.Inodes = testnode.Capacity*5/100 + 10 },
	} {
		withCopy(t, signal, func(m *machine) {
			m.Remove(paths.Store)
			shorten(&m.Free)
			done, err := install.Install(m.T.Context(), m.Engine(), false)
			testtree.Must(m.T, err)
			reboots(m)
			m.Wait(60)
			update(m, policy.Notify, changes{installs("1.34", 1)})
			result := use(m, "1.34", state.Switched)
			for _, said := range []string{testnode.Findings(done.Findings), strings.Join(m.Journal, "\n"), testnode.Findings(result.Findings)} {
				m.Says(said, "no copy of the running kubelet is kept", signal)
			}
			m.Equal(m.Stored()+m.Read(paths.Worker), testtree.Absent)
		})
	}
}
