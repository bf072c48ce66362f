package hooks_test

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// withCopy runs a test on a node that has kubelet-switch's loader, and a copy of the running 1.33 in the store.
func withCopy(t *testing.T, name string, test func(*machine)) {
	verified(t, name, func(m *machine) {
		runInstall(m)
		test(m)
	})
}

func TestRemovedPackageMovesNothing(t *testing.T) {
	staysOnCopy := func(m *machine) {
		m.T.Helper()
		m.Equal(m.Runs()+" "+m.Read(testtree.Sysconfig), "v1.33.0 KUBELET_VER=1.33\nKUBELET_PIN=v1.33.0\n")
		m.Says(m.Read(paths.Notice), "stays on its copy 1.33.0", "!fell back")
		m.Says(fmt.Sprint(m.Report().OK), "true")
	}
	for name, also := range map[string]func(*machine){
		"an update":                func(*machine) {},
		"with the API server away": apiAway,
		"with no copy so far":      func(m *machine) { m.Remove(paths.Store) },
		"with a newer patch added": func(m *machine) { m.Put(binaries.StorePath("v1.33.7"), "v1.33.7") },
		"outside the skew":         func(m *machine) { m.API.Version = "v1.32.0" },
	} {
		withCopy(t, name, func(m *machine) {
			update(m, policy.Notify, changes{also, removes("1.33")})
			m.Equal(m.History()+fmt.Sprint(m.Started), "update 1.33 selected[]")
			m.API.Version = "v1.34.3"
			staysOnCopy(m)
			reboots(m)
			staysOnCopy(m)
		})
	}
	withCopy(t, "a boot", func(m *machine) {
		changes{removes("1.33"), reboots}.make(m)
		staysOnCopy(m)
	})
	withCopy(t, "a snapshot", func(m *machine) {
		g := m.NewSnapshot(policy.Notify)
		testtree.Must(m.T, os.Remove(g.Observer.Roots.System+testtree.Loader+"1.33"))
		testtree.Must(m.T, g.FinalizeSnapshot(m.T.Context(), m.Guard(policy.Notify), true))
		m.Equal(testtree.Read(m.T, g.Observer.Roots, testtree.Sysconfig), "KUBELET_VER=1.33\nKUBELET_PIN=v1.33.0\n")
	})
	verified(t, "a selection that was never started", func(m *machine) {
		m.API.Version = "v1.35.0"
		m.Use(m.T.Context(), "1.34", engine.Options{NoRestart: true}, state.Selected)
		update(m, policy.Notify, changes{removes("1.34")})
		m.On("1.33")
		m.Equal(fmt.Sprint(m.Started), "[]")
	})
}

func TestReplacementSparesThePods(t *testing.T) {
	// replace removes the running kubelet on a node with the shell loader, which can't start a stored copy.
	replace := func(m *machine, rejecting ...string) {
		m.AddPod(testnode.Pod{Name: "web"})
		m.RunFully = func(_ context.Context, spec full.Spec) (judge.Outcome, error) {
			pod := judge.Pod{Name: "default/web", Fate: judge.Kept}
			if slices.Contains(rejecting, path.Base(spec.Program)) {
				pod.Fate = judge.Rejected
			}
			return judge.Outcome{Pods: []judge.Pod{pod}}, nil
		}
		update(m, policy.Notify, changes{removes("1.33")})
	}
	verified(t, "the nearest would reject one", func(m *machine) {
		replace(m, "kubelet1.34")
		m.On("1.32")
	})
	verified(t, "each would reject one", func(m *machine) {
		replace(m, "kubelet1.34", "kubelet1.32")
		m.Equal(m.History()+fmt.Sprint(m.Started)+m.Runs(), "update 1.34 selected[]v1.33.0")
		m.Says(m.Read(paths.Notice), "1.34 is selected")
	})
}
