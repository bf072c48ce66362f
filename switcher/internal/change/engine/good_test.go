package engine_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const (
	goodEdit = testnode.Config + "maxPods: 50\n"
	badEdit  = testnode.Config + "maxPods: " + testnode.Fatal + "\n"
)

// verified runs a test on a machine that has a last good configuration.
func verified(t *testing.T, test func(*machine)) {
	testnode.Run(t, func(m *machine) {
		m.Write(paths.KubeletDir+"/pods/.keep", "")
		m.Use(m.T.Context(), "1.33", options{}, state.Unchanged)
		test(m)
	})
}

func restart(m *machine, want state.Outcome) engine.Result {
	m.T.Helper()
	return m.Use(m.T.Context(), "restart", options{}, want)
}

func checked(m *machine, g plan.Goal) string {
	_, p, err := m.Engine().Plan(m.T.Context(), m.State(), g, engine.Rules(options{}))
	testtree.Must(m.T, err)
	return testnode.JSON(m, p.Verdict)
}

func TestRestartAppliesAnEdit(t *testing.T) {
	verified(t, func(m *machine) {
		m.Says(checked(m, plan.Goal{}), "!restart\",", "!differences")
		m.Write(paths.KubeletConfig, goodEdit)
		const difference = `"differences":[{"setting":"maxPods","from":null,"to":"50","file":"/var/lib/kubelet/config.yaml","line":3}]`
		for _, told := range []string{testnode.JSON(m, m.Use(m.T.Context(), "1.33", options{}, state.Unchanged)), testnode.JSON(m, m.Report())} {
			m.Says(told, "kubelet-switch restart", difference, `"ok":true`)
		}
		m.Says(testnode.JSON(m, restart(m, state.Switched)), difference)
		m.Says(testnode.JSON(m, m.Report()), "!kubelet-switch restart", "!differences")
		m.Says(m.History(), "restart 1.33 switched")
		m.Use(m.T.Context(), "rollback", options{}, state.Refused)

		// The edited files are now the last good configuration, and a new comment does not count as a change.
		m.Write(paths.KubeletConfig, "# tuned\n"+goodEdit)
		m.Says(checked(m, plan.Goal{}), "!kubelet-switch restart", "!differences")
		m.Write(paths.KubeletConfig, testnode.Config)
		m.Says(checked(m, plan.Goal{Version: "1.34"}), `{"setting":"maxPods","from":"50","to":null,`)
	})
}

func TestBadEditIsUndoneAndKept(t *testing.T) {
	for goal, starts := range map[string]string{"restart": "1.33 1.33", "1.34": "1.34 1.33 1.33"} {
		verified(t, func(m *machine) {
			m.Write(paths.KubeletConfig, badEdit)
			result := m.Use(m.T.Context(), goal, options{}, state.RolledBack)
			m.On("1.33")
			if len(result.Restored) != 1 || m.Read(result.Restored[0].Kept) != badEdit || m.Read(paths.KubeletConfig) != testnode.Config || strings.Join(m.Started, " ") != starts {
				t.Fatalf("%s: %+v, started %v", goal, result, m.Started)
			}
			kept := result.Restored[0].Kept
			for _, file := range []string{kept, paths.State + "/last-good.json"} {
				if info, err := m.Roots.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
					t.Errorf("%s: %v, %v", file, info, err)
				}
			}
			m.Says(testnode.JSON(m, result.Findings), kept)
			m.Says(testnode.JSON(m, m.Report().Findings), kept)
			m.Use(m.T.Context(), "1.33", options{}, state.Unchanged)
			m.Says(testnode.JSON(m, m.Report().Findings), "!"+kept)
		})
	}
}

func TestEveryKindOfFileComesBack(t *testing.T) {
	const (
		first, second = "/etc/kubelet.d/10.conf", "/etc/kubelet.d/20.conf"
		sysconfig     = "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--config-dir=/etc/kubelet.d\nTOKEN=first-secret\n"
	)
	verified(t, func(m *machine) {
		m.Write(first, goodEdit)
		testtree.Must(t, os.Chmod(m.Roots.System+first, 0o640))
		m.Write(testtree.Sysconfig, sysconfig)
		restart(m, state.Switched)

		m.Remove(first)
		m.Write(second, goodEdit)
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"--config-dir=/etc/kubelet.d --token=second-secret-"+testnode.Fatal+"\"\nTOKEN=third-secret\n")
		m.Says(checked(m, plan.Goal{}), `"setting":"TOKEN","from":"(hidden)","to":"(hidden)"`, `"setting":"--token"`, "10.conf", "20.conf", "!first-secret", "!third-secret")
		result := m.Use(m.T.Context(), "1.34", options{}, state.RolledBack)
		info, err := m.Roots.Stat(first)
		if err != nil || info.Mode().Perm() != 0o640 || m.Roots.Exists(second) || m.Read(testtree.Sysconfig) != sysconfig || len(result.Restored) != 3 {
			t.Errorf("%v, %v, %+v", info, err, result)
		}
		m.Says(result.Reason, "--token=(hidden)", "!secret")
		m.Says(testnode.JSON(m, m.API.Events)+testnode.JSON(m, m.API.Annotations), "exited at startup", "!--token", "!secret")
	})
}

func TestEditThatIsNotTheFaultStays(t *testing.T) {
	verified(t, func(m *machine) {
		m.Write(paths.KubeletConfig, goodEdit)
		m.Kubelets["1.34"] = testnode.Kubelet{Life: 1}
		m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.34", options{}, state.RolledBack)), "!restored")

		m.Write(paths.KubeletConfig, goodEdit+"podsPerCore: 5\n")
		ctx, cancel := context.WithCancel(m.T.Context())
		m.At("runs; waiting", cancel)
		m.Says(testnode.JSON(m, m.Use(ctx, "restart", options{}, state.RolledBack)), "they were not reverted", "!restored")

		m.Write(paths.KubeletConfig, goodEdit+"podsPerCore: 6\n")
		m.Kubelets["1.33"] = testnode.Kubelet{Life: 1}
		m.Says(testnode.JSON(m, restart(m, state.Failed)), "did not help", "!restored")
		m.Says(m.Read(paths.KubeletConfig), "podsPerCore: 6")
	})
}

func TestNoLastGoodFromBeforeAReset(t *testing.T) {
	for name, change := range map[string]func(*machine){
		"another cluster": func(m *machine) {
			m.Write(paths.Kubeconfig, strings.Replace(m.Read(paths.Kubeconfig), "api.invalid", "other.invalid", 1))
		},
		"reset, and joined again": func(m *machine) {
			testtree.Must(t, os.Rename(m.Roots.Data+paths.KubeletDir+"/pods", m.Roots.Data+"/old"))
			m.Write(paths.KubeletDir+"/pods/.keep", "")
		},
	} {
		verified(t, func(m *machine) {
			change(m)
			m.Write(paths.KubeletConfig, badEdit)
			m.Says(testnode.JSON(m, restart(m, state.Failed)), "no last good configuration is kept", "!differences")
			if m.Read(paths.KubeletConfig) != badEdit {
				t.Error(name, ": the file was taken back")
			}
		})
	}
}

func TestOnlyWhatTheKubeletStartedWithIsGood(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(paths.KubeletConfig, goodEdit)
		m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.33", options{}, state.Unchanged)), "kubelet-switch restart")
		if good, err := m.Engine().Store.Good(); err != nil || len(good) > 0 {
			t.Errorf("%v, %+v", err, good)
		}
		m.At("runs; waiting", func() { m.Write(paths.KubeletConfig, badEdit) })
		restart(m, state.Switched)
		if good, err := m.Engine().Store.Good(); err != nil || len(good) != 1 || string(good[0].Files[paths.KubeletConfig].Data) != goodEdit {
			t.Errorf("%v, %+v", err, good)
		}
	})
}

func TestRollbackRestoresItsOwnFiles(t *testing.T) {
	const onlyNewer = "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--new=1\n"
	verified(t, func(m *machine) {
		m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--new"}
		m.Write(testtree.Sysconfig, onlyNewer)
		m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.34", options{}, state.Switched)), "an undo would restore the last good configuration of kubelet 1.33", "!can't be undone if")
		m.Use(m.T.Context(), "1.33", options{}, state.Refused)
		m.Says(checked(m, plan.Goal{Rollback: true}), `"ok":true`, "last good version of this file would be restored", "-KUBELET_EXTRA_ARGS=--new=1")
		result := m.Use(m.T.Context(), "rollback", options{}, state.Switched)
		m.On("1.33")
		if len(result.Restored) != 1 || !strings.Contains(m.Read(result.Restored[0].Kept), "--new=1") {
			t.Fatalf("%+v", result)
		}
		m.Says(testnode.JSON(m, result.Findings), result.Restored[0].Kept)
		m.Use(m.T.Context(), "rollback", options{}, state.Switched)
		m.Says(m.Read(testtree.Sysconfig), "1.34", "--new=1")
	})
}

func TestRollbackLeavesAnEditThatItsTargetAccepts(t *testing.T) {
	verified(t, func(m *machine) {
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
		m.Write(paths.KubeletConfig, goodEdit)
		m.Says(testnode.JSON(m, m.Use(m.T.Context(), "rollback", options{}, state.Switched))+m.Read(paths.KubeletConfig), "!restored", goodEdit)
	})
}

func TestRestartStartsAStoppedKubelet(t *testing.T) {
	verified(t, func(m *machine) {
		testtree.Must(t, m.Stop())
		restart(m, state.Switched)
		m.On("1.33")
	})
}

func TestDamagedLastGoodIsReportedAndReplaced(t *testing.T) {
	const file = paths.State + "/last-good.json"
	verified(t, func(m *machine) {
		m.Write(file, "{")
		m.Says(testnode.JSON(m, m.Report()), "last-good.json is damaged")
		restart(m, state.Switched)
		m.Says(testnode.JSON(m, m.Report()), "!damaged")
		m.Write(file, `{"format":2,"good":"later"}`)
		restart(m, state.Switched)
		m.Says(m.Read(file), "later")
	})
}

func TestFilesThatNeverRanAreNotKeptAsGood(t *testing.T) {
	flip := func(m *machine) {
		m.Remove(paths.KubeletConfig)
		m.Write(paths.KubeletConfig, "-> older.yaml")
	}
	unseen := func(m *machine) {
		m.Write(paths.KubeletConfig, badEdit)
		m.SetClockForward()
	}
	byHand := func(m *machine) { m.RestartByHand(); m.Wait(60) }
	for name, steps := range map[string][]func(*machine){
		"a link, before any is kept":      {byHand, flip},
		"a link, after a restart of ours": {func(m *machine) { restart(m, state.Switched) }, flip},
		"the clock, after one of ours":    {func(m *machine) { restart(m, state.Switched) }, unseen},
		"the clock, after someone else's": {func(m *machine) { restart(m, state.Switched) }, byHand, unseen},
	} {
		t.Run(name, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				m.Write(paths.KubeletDir+"/older.yaml", badEdit)
				for _, step := range steps {
					step(m)
				}
				m.Use(m.T.Context(), "1.33", options{}, state.Unchanged)
				good, _ := m.Engine().Store.Good()
				for _, g := range good {
					m.Equal(string(g.Files[paths.KubeletConfig].Data), testnode.Config)
				}
				rehearsals := m.Rehearsals
				m.Says(findings(m.Report().Findings)+fmt.Sprint(m.Rehearsals > rehearsals), "kubelet-switch restart", "true")
			})
		})
	}
}

func TestFileWrittenAgainIsNoEdit(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(paths.KubeletConfig, goodEdit)
		m.At("runs; waiting", func() { m.Write(paths.KubeletConfig, goodEdit) })
		restart(m, state.Switched)
		m.Says(findings(m.Report().Findings), "!kubelet-switch restart")
	})
}
