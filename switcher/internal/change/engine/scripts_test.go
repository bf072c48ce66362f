package engine_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// script writes a real script, which prints its name and its variables before it runs its commands in the node's tree.
func script(m *machine, name, commands string) {
	m.Write(paths.Scripts+"/"+name, fmt.Sprintf("#!/bin/sh\ncd '%s'\necho $KUBELET_SWITCH_FROM $KUBELET_SWITCH_TO $KUBELET_SWITCH_OUTCOME\n%s\n", m.Roots.Data, commands))
}

func withScripts(t *testing.T, name string, test func(*machine)) {
	t.Run(name, func(t *testing.T) {
		testnode.Run(t, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "web"})
			for _, name := range []string{"before-drain.d/a", "before-restart.d/b", "after-switch.d/c"} {
				script(m, name, "")
			}
			test(m)
		})
	})
}

func printed(m *machine) string {
	return strings.ReplaceAll(strings.Join(m.Printed, "; "), ": 1.33.0 1.34.0", "")
}

func TestScripts(t *testing.T) {
	drain := options{Drain: true}
	withScripts(t, "run in order, and are recorded", func(m *machine) {
		script(m, "before-drain.d/0", "echo to stderr >&2")
		for _, skipped := range []string{"a~", ".a", "a.dpkg-old", "a.rpmsave"} {
			script(m, "before-drain.d/"+skipped, "exit 1")
		}
		m.Write(paths.Scripts+"/before-drain.d/README", "not executable")
		m.Use(m.T.Context(), "1.34", drain, state.Switched)
		m.Equal(printed(m), "0; 0: to stderr; a; b; c switched")
		m.Says(m.Read(paths.State+"/history.jsonl"), `"path":"/etc/kubelet-switch/before-restart.d/b"`, "after-switch.d/c")
		m.Use(m.T.Context(), "1.34", drain, state.Unchanged)
		m.Equal(fmt.Sprint(len(m.Printed)), "5")
	})
	withScripts(t, "one refuses before the drain", func(m *machine) {
		script(m, "before-drain.d/a", "echo Ceph is degraded; exit 7")
		r := m.Use(m.T.Context(), "1.34", drain, state.Refused)
		m.Says(r.Reason+fmt.Sprint(r.Evicted, m.API.Events), "exit status 7: Ceph is degraded[]")
		m.Says(fmt.Sprint(m.API.Events), "before-drain.d/a has failed", "!Ceph")
		m.Equal(printed(m), "a; a: Ceph is degraded; c refused")
		m.Use(m.T.Context(), "1.34", options{Ignore: []string{"script"}}, state.Switched)
	})
	withScripts(t, "one refuses after the drain", func(m *machine) {
		script(m, "before-restart.d/b", "exit 1")
		r := m.Use(m.T.Context(), "1.34", drain, state.Refused)
		m.Equal(fmt.Sprint(r.Evicted, m.API.Unschedulable, m.Started, printed(m)), "[default/web] false []a; b; c refused")
	})
	withScripts(t, "the last ones fail, and the outcome stands", func(m *machine) {
		script(m, "after-switch.d/0", "exit 1")
		r := m.Use(m.T.Context(), "1.34", drain, state.Switched)
		m.Says(fmt.Sprint(r.OK)+findings(r.Findings)+printed(m), "false", "error[script]", "0 switched; c switched")
	})
	withScripts(t, "after an undo", func(m *machine) {
		m.Kubelets["1.34"] = dies
		m.Use(m.T.Context(), "1.34", drain, state.RolledBack)
		m.Equal(printed(m), "a; b; c rolled-back")
	})
	withScripts(t, "what a script breaks is found before the restart", func(m *machine) {
		script(m, "before-restart.d/b", "echo 'kubeReserved: {cpu: lots}' >>."+paths.KubeletConfig)
		m.Says(m.Use(m.T.Context(), "1.34", drain, state.Refused).Reason+fmt.Sprint(m.Started), "after the scripts, ", "lots", "[]")
	})
	withScripts(t, "a script's edit of the selection's file is kept", func(m *machine) {
		script(m, "before-restart.d/b", "echo KUBELET_EXTRA_ARGS=-v=3 >>."+testtree.Sysconfig)
		m.Use(m.T.Context(), "1.34", drain, state.Switched)
		m.Equal(m.Read(testtree.Sysconfig), "KUBELET_VER=1.34\nKUBELET_EXTRA_ARGS=-v=3\n")
	})
	for _, writable := range []string{"/before-restart.d/b", "/after-switch.d", ""} {
		withScripts(t, "others can write to "+writable, func(m *machine) {
			testtree.Must(m.T, os.Chmod(m.Roots.Data+paths.Scripts+writable, 0o775))
			m.Says(m.Use(m.T.Context(), "1.34", drain, state.Refused).Reason+printed(m)+".", "others can write to "+paths.Scripts+writable+".")
		})
	}
	withScripts(t, "a symlink to where others can write", func(m *machine) {
		m.Write("/shared/tell", "#!/bin/sh\necho unsafe")
		testtree.Must(m.T, os.Chmod(m.Roots.Data+"/shared", 0o777))
		m.Write(paths.Scripts+"/before-drain.d/link", "-> ../../../shared/tell")
		m.Says(m.Use(m.T.Context(), "1.34", drain, state.Refused).Reason, "others can write to /shared")
		m.Use(m.T.Context(), "1.34", options{Force: true}, state.Switched)
		m.Equal(printed(m), "a; b; c switched")
	})
	for step, want := range map[string]string{"draining": "a; a; b; c switched", "runs; waiting": "a; b; c switched", "running /etc/kubelet-switch/after": "a; b; c switched"} {
		withScripts(t, "a power cut at "+step, func(m *machine) {
			m.At(step, testnode.Kill)
			testnode.Killed(func() { m.Use(m.T.Context(), "1.34", drain, state.Switched) })
			m.Reboot()
			testtree.Must(m.T, m.Reconcile())
			m.Equal(printed(m), want)
		})
	}
	for p, want := range map[policy.Policy]string{policy.Follow: "a; b; c switched", policy.Guard: ""} {
		withScripts(t, "under the policy "+string(p), func(m *machine) {
			m.Policy, m.API.Version = p, "v1.34.0"
			if p == policy.Guard {
				m.Remove("/usr/bin/kubelet1.33") // a repair
			}
			testtree.Must(m.T, m.Guard(p).Reconcile(m.T.Context()))
			m.Equal(printed(m), want)
		})
	}
}
