package engine_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestUndoLeavesAFileThatWasNeverWritten(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"--container-runtime=remote -v=2\"\n")
		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--container-runtime"}
		const theirs = "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"-v=2\"\n"
		m.At("draining", func() { m.Write(testtree.Sysconfig, theirs) })
		m.Says(m.Use(m.T.Context(), "1.34", options{Fix: true, Drain: true}, state.RolledBack).Reason, "was edited after it was checked")
		m.Equal(m.Read(testtree.Sysconfig)+starts(m)+leftOver(m), theirs)
	})
}

func TestUndoStartsNoUncheckedKubelet(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Kubelets["1.34"] = dies
		m.At("runs; waiting", func() { m.Write(testtree.Sysconfig, "KUBELET_VER=1.32\n") })
		m.Says(findings(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Findings), "warning[rollback]", "kubelet-switch use 1.32")
		m.On("1.33")
	})
}

func TestUndoRestoresCheckpointsOnlyForTheSamePods(t *testing.T) {
	for _, c := range []struct {
		admitted, needsItsOwn bool
		finds                 string
	}{{false, false, "1.33 as saved"}, {true, false, "1.34"}, {true, true, "1.33"}} {
		testnode.Run(t, func(m *machine) {
			m.Kubelets["1.34"], m.Kubelets["1.33"] = dies, testnode.Kubelet{OwnCheckpoint: c.needsItsOwn}
			m.Write(testnode.Checkpoint, map[bool]string{true: "1.33", false: "1.33 as saved"}[c.needsItsOwn])
			if c.admitted {
				m.At("runs; waiting", func() { m.AddPod(testnode.Pod{Name: "late"}) })
			}
			result := m.Use(m.T.Context(), "1.34", options{}, state.RolledBack)
			m.On("1.33")
			m.Equal(m.FoundCheckpoint, c.finds)
			if c.needsItsOwn {
				m.Says(findings(result.Findings), "warning[checkpoint]", "pods have changed")
			}
		})
	}
}

func TestHealthyTargetStaysIfTheRollbackTargetIsGone(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		ctx, interrupt := context.WithCancel(m.T.Context())
		m.At("runs; waiting", func() {
			m.Remove(testtree.Loader + "1.33")
			interrupt()
		})
		m.Says(findings(m.Use(ctx, "1.34", options{}, state.Switched).Findings), "warning[rollback]", "1.33 is no longer installed")
		m.On("1.34")
		m.Equal(starts(m), "1.34")
	})
	testnode.Run(t, func(m *machine) {
		m.Kubelets["1.34"] = testnode.Kubelet{NeverReady: true}
		m.At("runs; waiting", func() { m.Remove(testtree.Loader + "1.33") })
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.Failed).Reason, "1.33 is no longer installed")
		m.On("1.34")
		m.Equal(starts(m), "1.34")
	})
}

func TestOutsideFaultsAreNotBlamedOnTheTarget(t *testing.T) {
	for reason, fault := range map[string]func(*machine){
		"1.34 was removed": func(m *machine) { m.Remove(testtree.Loader + "1.34") },
		"the API server": func(m *machine) {
			m.After(0, func() { m.API.Unreachable = true })
			m.After(125*time.Second, func() { m.API.Unreachable = false })
		},
		"was deleted": func(m *machine) { m.After(5*time.Second, func() { m.API.NoNode = true }) },
	} {
		t.Run(reason, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				m.At("runs; waiting", func() { fault(m) })
				m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, reason)
				m.On("1.33")
				m.Equal(fmt.Sprint(m.State().Rejected), "[]")
			})
		})
	}
}

func TestAnothersRestartIsVerifiedInItsTurn(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.At("runs; waiting", m.RestartByHand)
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
	})
}

func TestEventIsSentOnceTheAPIServerIsBack(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.At("uncordoning", func() { m.API.Unreachable = true })
		m.Says(findings(m.Use(m.T.Context(), "1.34", options{Drain: true}, state.Switched).Findings), "may still be cordoned")
		m.After(time.Hour, func() { m.API.Unreachable = false })
		m.Wait(3600 + 60)
		m.Equal(leftOver(m)+findings(m.Report().Findings), "info[skew]: kubelet 1.35 is installed, but too new: ahead of API server v1.34.3; \n")
		m.Says(testnode.JSON(m, m.API.Annotations)+events(m), `selected":"1.34"`, `last-outcome":"switched"`, "KubeletSwitched")
		m.Equal(fmt.Sprint(len(m.API.Events), m.Retrying), "1 false")
	})
}

func TestLostStateLeavesNothingBehind(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		testnode.Run(t, func(m *machine) {
			m.Write(testnode.Checkpoint, "1.33")
			m.At("runs; waiting", testnode.Kill)
			testnode.Killed(func() { m.Use(m.T.Context(), "1.34", options{Drain: true}, state.Switched) })
			m.Remove(paths.State + "/state.json")
			if damaged {
				m.Write(paths.State+"/state.json", "{")
			}
			m.Wait(60)
			m.Says(findings(m.Report().Findings), "cordon")
			m.Use(m.T.Context(), "1.34", options{}, state.Unchanged)
			m.Equal(leftOver(m), "")
		})
	}
}

func TestDrainSaysWhatItEvicted(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		for _, pod := range []testnode.Pod{{Name: "bare", Bare: true}, {Name: "web", Spends: true}, {Name: "db"}} {
			m.AddPod(pod)
		}
		result := m.Use(m.T.Context(), "1.34", options{Drain: true, Ignore: []string{"unmanaged-pod"}}, state.Refused)
		m.Says(testnode.JSON(m, result), `"evicted":["default/web"]`, `"changed":true`, "!add --ignore")
		m.Says(m.Read(paths.State+"/history.jsonl")+events(m), `"evicted":["default/web"]`, "evicted: default/web")
		m.Equal(m.Pods[0].Name+leftOver(m), "bare")
	})
}

// An error leads to exit code 1, which promises that nothing was changed.
func TestNoErrorOnceAFileIsWritten(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.SystemdFails["Restart"] = service.ErrShuttingDown
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.Selected).NoRestart, "shutting down")
	})
	testnode.Run(t, func(m *machine) {
		m.SystemdFails["RestartWorker"] = testnode.ErrInjected
		m.At("runs; waiting", func() {
			m.Remove(paths.State + "/state.json")
			testnode.Kill()
		})
		caller := m.Engine()
		caller.Progress = func(string) {}
		result, err := caller.Delegate(m.T.Context(), testnode.Job("1.34", options{}))
		m.Says(fmt.Sprint(err, result.Outcome, result.Reason), "<nil>", "failed", "!nothing was changed")
	})
}

func TestSecondRollbackGoesForward(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
		m.Says(findings(m.Use(m.T.Context(), "rollback", options{Unattended: true}, state.Switched).Findings), "![rollback]")
		m.Says(m.Use(m.T.Context(), "rollback", options{Unattended: true}, state.Refused).Reason, "was a rollback itself")
		m.Says(findings(m.Use(m.T.Context(), "rollback", options{}, state.Switched).Findings), "warning[rollback]", "1.34")
	})
}

func TestHistoryHasTheFixes(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--container-runtime=remote\n")
		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--container-runtime"}
		m.Use(m.T.Context(), "1.34", options{Fix: true}, state.Switched)
		m.Says(m.Read(paths.State+"/history.jsonl"), `"fixes":["removed --container-runtime`)
	})
}
