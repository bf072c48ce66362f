package engine_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

type (
	machine = testnode.Machine
	options = engine.Options
)

var (
	dies     = testnode.Kubelet{Life: 4 * time.Second}
	findings = testnode.Findings
)

func events(m *machine) string { return strings.Join(m.API.Events, "\n") }

func starts(m *machine) string { return strings.Join(m.Started, " ") }

// leftOver lists what a switch must not leave behind.
func leftOver(m *machine) string {
	var found []string
	for _, pattern := range []string{"/etc/sysconfig/.*", paths.KubeletDir + "/.*", paths.AdminUnits + "/*resume*", paths.Run + "/*.*"} {
		matches, _ := filepath.Glob(m.Roots.Data + pattern)
		found = append(found, matches...)
	}
	if m.API.Unschedulable {
		found = append(found, "the cordon")
	}
	return strings.Join(found, " ")
}

func TestSwitchAndRollback(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		const before = "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"--container-runtime=remote -v=2\"\n"
		m.Write(testtree.Sysconfig, before)
		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--container-runtime"}
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.Refused).Reason, "flag: kubelet 1.34 has no flag --container-runtime")
		m.Equal(m.Use(m.T.Context(), "latest", options{Fix: true}, state.Switched).Running, "v1.34.0")
		m.On("1.34")
		m.Equal(m.Read(testtree.Sysconfig), "KUBELET_VER=1.34\nKUBELET_EXTRA_ARGS=\"-v=2\"\n")
		m.Use(m.T.Context(), "1.34", options{}, state.Unchanged)
		m.Use(m.T.Context(), "rollback", options{}, state.Switched)
		m.Equal(m.Read(testtree.Sysconfig), before)
		m.Equal(starts(m)+leftOver(m), "1.34 1.33")
		m.Equal(m.History(), "use 1.34 refused, use 1.34 switched, rollback 1.33 switched")
		m.Says(events(m), "Warning KubeletSwitchRefused", "Normal KubeletSwitched: kubelet 1.34 to 1.33")
		m.Says(testnode.JSON(m, m.API.Annotations), `selected":"1.33"`, `last-outcome":"switched"`, `installed":"1.32,1.33,1.34,1.35"`)
	})
}

func TestBrokenTargetIsUndoneAndRemembered(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Kubelets["1.34"] = dies
		m.Says(m.Use(m.T.Context(), "1.34", options{}, state.RolledBack).Reason, "died 4", "the stand-in 1.34 gives up")
		m.On("1.33")
		m.Says(m.Use(m.T.Context(), "1.34", options{Unattended: true}, state.Refused).Reason, "failed-before")
		m.Equal(starts(m)+leftOver(m), "1.34 1.33")
	})
}

func TestStoppedUnitIsOnlySelected(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		testtree.Must(t, m.Stop())
		m.Equal(m.Use(m.T.Context(), "1.34", options{}, state.Selected).NoRestart, "kubelet.service is stopped")
		m.Equal(starts(m)+m.Read(testtree.Sysconfig), "KUBELET_VER=1.34\n")
	})
}

func TestOneSwitchAtATime(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.At("restarting", func() {
			for _, second := range []func(context.Context, engine.Job) (engine.Result, error){m.Engine().Use, m.Engine().Delegate} {
				_, err := second(m.T.Context(), testnode.Job("1.32", options{}))
				m.Says(testnode.JSON(m, engine.AsError(err)), `"id":"locked"`, "use 1.34")
			}
		})
		m.Use(m.T.Context(), "1.34", options{}, state.Switched)
		m.Equal(m.History(), "use 1.34 switched")
	})
}

func TestWorker(t *testing.T) {
	for name, c := range map[string]struct {
		mishap func(m *machine, interrupt func())
		want   state.Outcome
		on     string
	}{
		"undisturbed": {func(*machine, func()) {}, state.Switched, "1.34"},
		"Ctrl-C":      {func(m *machine, interrupt func()) { m.At("runs; waiting", interrupt) }, state.RolledBack, "1.33"},
		"killed":      {func(m *machine, _ func()) { m.At("runs; waiting", testnode.Kill) }, state.Switched, "1.34"},
		"killed, and not started again": {func(m *machine, _ func()) {
			m.SystemdFails["RestartWorker"] = testnode.ErrInjected
			m.At("runs; waiting", testnode.Kill)
		}, state.Switched, "1.34"},
	} {
		t.Run(name, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				ctx, interrupt := context.WithCancel(m.T.Context())
				defer interrupt()
				c.mishap(m, interrupt)
				m.At("restarting", func() { m.Says(m.Read(paths.AdminUnits+"/kubelet-switch-resume.service"), paths.Worker+" hook boot") })
				caller := m.Engine()
				var heard string
				caller.Progress = func(string) {}
				result, err := caller.Delegate(ctx, testnode.Job("1.34", options{Progress: func(step string) { heard += step + "\n" }}))
				testtree.Must(t, err)
				m.AwaitWorkers()
				m.On(c.on)
				m.Says(heard, "checking", "restarting with kubelet 1.34")
				m.Equal(string(result.Outcome), string(c.want))
				m.Equal(m.History()+leftOver(m), "use 1.34 "+string(c.want))
			})
		})
	}
}

func TestWorkerThatDiesBeforeItsRecordChangesNothing(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.SystemdFails["RestartWorker"] = testnode.ErrInjected
		m.At("checking", testnode.Kill)
		caller := m.Engine()
		caller.Progress = func(string) {}
		_, err := caller.Delegate(m.T.Context(), testnode.Job("1.34", options{}))
		m.Says(fmt.Sprint(err), "nothing was changed", "journalctl -u kubelet-switch-worker-")
		m.On("1.33")
	})
}

func TestDiskThatRefusesChangesNothing(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write("/etc/sysconfig/.kubelet.kubelet-switch-new/in-the-way", "")
		_, err := m.Engine().Use(m.T.Context(), testnode.Job("1.34", options{}))
		if e, ok := errors.AsType[*engine.Error](err); !ok || e.ID != "io" || !strings.HasSuffix(e.Message, "nothing was changed") {
			t.Fatal(err)
		}
		m.On("1.33")
		m.Equal(starts(m), "")
	})
}

// The record has only the fields that release 2a77093 wrote, because kubelet-switch can be updated during a switch.
func TestSwitchThatTheReleaseBeganIsEnded(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "etcd", Static: true})
		m.Kubelets["1.34"], m.API.Unschedulable, m.API.Annotations["kubelet-switch/cordoned"] = dies, true, "true"
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.34\n")
		m.Write(paths.State+"/state.json", `{"format": 1, "current": {"id": "a", "trigger": "use", "from": "1.33", "to": "1.34", "ignored": [], "phase": "written",
			"changes": [{"path": "/etc/sysconfig/kubelet", "before": "S1VCRUxFVF9WRVI9MS4zMwo=", "after": "S1VCRUxFVF9WRVI9MS4zNAo=", "undo": "S1VCRUxFVF9WRVI9MS4zMwo="}],
			"kubeconfig": "/etc/kubernetes/kubelet.conf", "restart": true, "timeout": 120000000000, "drain": {"unmanaged": false, "localData": false, "server": "1.34"},
			"expect": {"kubeconfig": "/etc/kubernetes/kubelet.conf", "ready": true, "socket": "/run/crio/crio.sock", "staticContainers": ["default/etcd/c"]}}}`)
		m.Use(m.T.Context(), "1.33", options{}, state.Unchanged)
		m.On("1.33")
		m.Equal(m.History()+leftOver(m), "use 1.34 rolled-back")
	})
}
