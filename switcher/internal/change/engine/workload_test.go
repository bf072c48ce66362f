package engine_test

import (
	"testing"
	"time"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const grace = 30 * time.Second

func TestPodsAreComparedByContainer(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web", Grace: grace})
		m.AddPod(testnode.Pod{Name: "misfit", Grace: grace})
		m.AddPod(testnode.Pod{Name: "etcd", Static: true, Grace: grace})
		m.Kubelets["1.34"] = testnode.Kubelet{Rejects: "misfit", Memory: "3Gi"}
		result := m.Use(m.T.Context(), "1.34", options{Ignore: []string{"pod-rejected"}}, state.Switched)
		for _, told := range []string{testnode.JSON(m, result), m.Read(paths.State + "/history.jsonl")} {
			m.Says(told, `"pods":{"kept":1,"restarted":["default/etcd"],"rejected":["default/misfit"],"unjudged":[],"harmed":[{"pod":"default/misfit"`, `"allocatable":{"memory":{"from":"4Gi","to":"3Gi"}}`)
		}
		m.Says(findings(result.Findings), "default/misfit", "its selector does not fit")
		m.Says(events(m), "Warning KubeletSwitched", "1 kept", "restarted: default/etcd", "rejected: default/misfit", "memory 4Gi to 3Gi")
	})
}

func TestKeptPodsCostNoWait(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web", Grace: grace})
		start := time.Now()
		m.Says(testnode.JSON(m, m.Use(m.T.Context(), "1.34", options{}, state.Switched)), `"pods":{"kept":1,"restarted":[],`, "!allocatable")
		if took := time.Since(start); took > 14*time.Second { // on the simulated clock, Ready comes at 12 s
			t.Error("it took", took)
		}
	})
}

func TestEveryContainerRestartsAcross131(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Install("1.30", 0)
		m.Install("1.31", 0)
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.30\n")
		m.RestartByHand()
		m.Wait(60)
		m.AddPod(testnode.Pod{Name: "web", Grace: grace})
		m.AddPod(testnode.Pod{Name: "lost", Grace: grace, NoImage: true})
		m.Kubelets["1.31"] = testnode.Kubelet{Recreates: true}
		result := m.Use(m.T.Context(), "1.31", options{}, state.RolledBack)
		m.Says(testnode.JSON(m, result), `"pods":{"kept":0,"restarted":["default/web"],"rejected":[],"unjudged":[],"harmed":[{"pod":"default/lost","reason":"ErrImageNeverPull"`, `"recovered":false`)
		m.Says(findings(result.Findings), "every container restarts")
	})
}

func TestStaticPodThatNeverComesBack(t *testing.T) {
	for _, slowToStop := range []time.Duration{time.Second, grace, 100 * time.Second} {
		testnode.Run(t, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "etcd", Static: true, Grace: slowToStop, NoImage: true})
			result := m.Use(m.T.Context(), "1.34", options{}, state.Failed)
			m.On("1.33")
			m.Equal(result.Running, "v1.33.0")
			m.Says(result.Reason, "kubelet 1.33 runs again, but the static pod default/etcd is down: ErrImageNeverPull")
		})
	}
}

func TestSoakKeepsTheUndoArmed(t *testing.T) {
	for name, c := range map[string]struct {
		life    time.Duration
		apiGoes bool
		want    state.Outcome
	}{
		"dies within it": {90 * time.Second, false, state.RolledBack}, "dies after it": {10 * time.Minute, false, state.Switched},
		"the API server goes away": {0, true, state.Switched},
	} {
		t.Run(name, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				m.Kubelets["1.34"] = testnode.Kubelet{Life: c.life}
				m.After(time.Minute, func() { m.API.Unreachable = c.apiGoes })
				m.Use(m.T.Context(), "1.34", options{Soak: 5 * time.Minute}, c.want)
			})
		})
	}
}
