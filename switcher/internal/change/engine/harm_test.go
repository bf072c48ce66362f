package engine_test

import (
	"slices"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
)

// eachRuntime runs a test with a runtime that logs to the journal, and with one that does not.
func eachRuntime(t *testing.T, name string, test func(*machine)) {
	for _, quiet := range []bool{false, true} {
		t.Run(name, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				m.RuntimeIsQuiet = quiet
				test(m)
			})
		})
	}
}

func TestHarmIsUndoneAndNamed(t *testing.T) {
	for name, c := range map[string]struct {
		kubelet testnode.Kubelet
		says    string
	}{
		"rejected":     {testnode.Kubelet{Rejects: "web"}, `"reason":"NodeAffinity","message":"its selector does not fit, or the disk is full","recovered":false`},
		"evicted":      {testnode.Kubelet{Evicts: "web"}, `"reason":"Evicted","message":"its selector does not fit, or the disk is full","recovered":false`},
		"killed":       {testnode.Kubelet{Kills: "web"}, `"reason":"Unhealthy","message":"the kubelet kills its container c, whose liveness or startup probe fails","recovered":true`},
		"left unready": {testnode.Kubelet{LeavesUnready: "web"}, `"reason":"NotReady","message":"it did not become Ready again","recovered":true`},
		"late":         {testnode.Kubelet{Rejects: "web", Late: time.Minute}, `"reason":"NodeAffinity"`},
	} {
		eachRuntime(t, name, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "web", Grace: 2 * time.Second, Probed: c.kubelet.Kills != ""})
			m.AddPod(testnode.Pod{Name: "other"})
			m.Kubelets["1.34"] = c.kubelet
			result := m.Use(m.T.Context(), "1.34", options{}, state.RolledBack)
			m.On("1.33")
			m.Says(testnode.JSON(m, result)+m.Read(paths.State+"/history.jsonl"), `"harmed":[{"pod":"default/web",`+c.says, `!"pod":"default/other"`)
			m.Says(events(m), "harmed: default/web ("+result.Pods.Harmed[0].Reason+"), which", "!selector", "!kills its")
		})
	}
}

func TestPodThatIsStillStoppingIsNotKept(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web", Grace: 45 * time.Second})
		m.Kubelets["1.34"] = testnode.Kubelet{Rejects: "web"}
		m.Use(m.T.Context(), "1.34", options{}, state.RolledBack)
	})
}

func TestIgnoredHarmIsOnlyReported(t *testing.T) {
	for id, kubelet := range map[string]testnode.Kubelet{"pod-rejected": {Rejects: "web"}, "eviction": {Evicts: "web", Pressure: "DiskPressure"}} {
		testnode.Run(t, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "web"})
			m.Kubelets["1.34"] = kubelet
			m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.34", options{Ignore: []string{id}}, state.Switched)), `"harmed":[{"pod":"default/web"`, "!recovered")
		})
	}
}

func TestNewPressureIsUndone(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Kubelets["1.34"] = testnode.Kubelet{Pressure: "DiskPressure"}
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, "DiskPressure")
		m.Kubelets["1.33"] = m.Kubelets["1.34"]
		m.RestartByHand()
		m.Wait(60)
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
	})
}

func TestTLSPortThatStopsWorkingRestoresTheLastGoodFiles(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Use(m.T.Context(), "restart", options{}, state.Switched)
		m.Write(paths.KubeletConfig, testnode.Config+"serverTLSBootstrap: true\n")
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, "its TLS port", "kubectl logs")
		m.Equal(m.Read(paths.KubeletConfig), testnode.Config)

		// A port that did not work before is not the switch's doing.
		m.Write(paths.KubeletConfig, testnode.Config+"serverTLSBootstrap: true\n")
		m.RestartByHand()
		m.Wait(60)
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
	})
}

func TestPodsOwnDoingsUndoNothing(t *testing.T) {
	for says, happen := range map[string]func(*machine){
		"exited by itself, with code 0": func(m *machine) { m.Exit("web", 0) },
		"exited by itself, with code 1": func(m *machine) { m.Exit("web", 1) },
		"it was deleted":                func(m *machine) { m.Pods = slices.Delete(m.Pods, 0, 1) },
	} {
		eachRuntime(t, says, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "web", Probed: true})
			m.After(5*time.Second, func() { happen(m) })
			m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.34", options{}, state.Switched)), says, `"unjudged":["default/web"],"harmed":[]`)
		})
	}
}

func TestPodThatWasFailingBeforeUndoesNothing(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web", Probed: true})
		m.After(0, func() { m.Exit("web", 137) })
		m.Wait(70)
		m.Kubelets["1.34"] = testnode.Kubelet{Kills: "web", LeavesUnready: "web"}
		m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.34", options{}, state.Switched)), `"harmed":[]`)
	})
}

func TestStaticPodWhoseManifestWasRemovedIsNoFailure(t *testing.T) {
	eachRuntime(t, "", func(m *machine) {
		m.Write(paths.KubeletConfig, testnode.Config+"staticPodPath: "+paths.Manifests+"\n")
		m.AddPod(testnode.Pod{Name: "old-node1", Static: true, Grace: grace})
		m.Remove(paths.Manifests + "/old-node1.yaml")
		m.Says(findings(m.Use(m.T.Context(), "1.34", options{}, state.Switched).Findings), "its manifest was removed")
	})
}

func TestKubeletThatNeverTakesItsPodsIsUndone(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web"})
		m.Kubelets["1.34"] = testnode.Kubelet{Late: time.Hour}
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, "waiting for it to admit the pods")
	})
}

func TestEvictionIsPredicted(t *testing.T) {
	for name, c := range map[string]struct {
		config   string
		runsOnIt bool
		ok       bool
		says     string
	}{
		"inodes":           {`evictionHard: {nodefs.inodesFree: "99.9%"}`, false, false, "would set DiskPressure and evict pods, since its eviction threshold nodefs.inodesFree"},
		"a soft threshold": {"evictionSoft: {imagefs.available: 6Gi}\nevictionSoftGracePeriod: {imagefs.available: 1m}", false, false, "5120Mi left; at risk: default/web"},
		"reserved memory":  {"systemReserved: {memory: 9Gi}", false, false, "the pods use 1024Mi of memory, and would be allowed 924Mi"},
		"not enforced":     {"systemReserved: {memory: 9Gi}\nenforceNodeAllocatable: [none]", false, true, "!eviction"},
		"enough left":      {"systemReserved: {memory: 8Gi}", false, true, "!eviction"},
		"met already":      {`evictionHard: {nodefs.inodesFree: "99.9%"}`, true, true, "the switch is not the cause"},
	} {
		t.Run(name, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				m.AddPod(testnode.Pod{Name: "web"})
				m.PodsMemory = 1 << 30
				m.Write(paths.KubeletConfig, testnode.Config+c.config+"\n")
				if c.runsOnIt {
					m.RestartByHand()
					m.Wait(60)
				}
				p, told := checkFully(m, "1.34", options{}, always(judge.Outcome{}))
				if m.Says(told, c.says); p.OK != c.ok {
					t.Error(told)
				}
			})
		})
	}
}

func TestPodAtRiskIsNeverPredictedAsKept(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web"})
		m.Write(paths.KubeletConfig, testnode.Config+"evictionHard: {nodefs.available: 90%}\n")
		_, told := checkFully(m, "1.34", options{Ignore: []string{"eviction"}}, always(judge.Outcome{Pods: []judge.Pod{{Name: "default/web", Fate: judge.Kept}}}))
		m.Says(told, `"kept":0`, `"harmed":[{"pod":"default/web","reason":"Evicted"`)
	})
}

func TestRunningKubeletIsNotRehearsedOnItsOwnFiles(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Use(m.T.Context(), "restart", options{}, state.Switched)
		for _, want := range []int{1, 2} {
			m.Rehearsals = 0
			if checkFully(m, "1.34", options{}, always(judge.Outcome{})); m.Rehearsals != want {
				t.Errorf("%d rehearsals, want %d", m.Rehearsals, want)
			}
			m.Write(paths.KubeletConfig, testnode.Config+"maxPods: 50\n")
		}
	})
}
