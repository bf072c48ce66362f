package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// standIn is a fake of the sandbox and the kubelet in it.
type standIn func(full.Spec) (judge.Outcome, error)

func always(o judge.Outcome) standIn {
	return func(full.Spec) (judge.Outcome, error) { return o, nil }
}

func fully(m *machine, run standIn) *engine.Engine {
	e := m.Engine()
	e.Observer.RunFully = func(_ context.Context, spec full.Spec) (judge.Outcome, error) { return run(spec) }
	return e
}

// checkFully returns the plan, and its verdict as JSON.
func checkFully(m *machine, version string, o options, run standIn) (plan.Plan, string) {
	_, p, err := fully(m, run).Plan(m.T.Context(), m.State(), plan.Goal{Version: version}, engine.Rules(o))
	if err != nil {
		m.T.Fatal(err)
	}
	return p, testnode.JSON(m, p.Verdict)
}

func TestFullRehearsalIsTheDefault(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		e := fully(m, always(judge.Outcome{StartupError: "it was started"}))
		for rehearsal, want := range map[string]string{"": "it was started", "config": `"rehearsal":"config"`, "full": "it was started"} {
			_, p, _ := e.Plan(m.T.Context(), m.State(), plan.Goal{Version: "1.34"}, engine.Rules(options{Rehearsal: rehearsal}))
			m.Says(testnode.JSON(m, p.Verdict), want)
		}
		_, told := checkFully(m, "1.35", options{}, always(judge.Outcome{StartupError: "it was started"}))
		m.Says(told, `"id":"skew"`, `"rehearsal":"config"`, "!it was started")
		result, err := e.Use(m.T.Context(), testnode.Job("1.33", options{}))
		if err != nil || result.Outcome != state.Unchanged {
			t.Errorf("a switch with nothing to do: %v, %+v", err, result)
		}
	})
}

func TestDeathInTheFullRehearsal(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(paths.KubeletConfig, testnode.Config+"containerLogMaxSize: 10MB\n")
		dies := always(judge.Outcome{StartupError: `failed to parse container log max size "10MB"`})
		for _, version := range []string{"1.34", ""} {
			_, told := checkFully(m, version, options{}, dies)
			m.Says(told, `"ok":false`, `"id":"start"`, `config.yaml","line":3`, "1.33 can't start again either", `"pods":null`)
		}
		_, told := checkFully(m, "1.34", options{}, func(spec full.Spec) (judge.Outcome, error) {
			if strings.HasSuffix(spec.Program, "1.33") {
				return judge.Outcome{}, nil
			}
			return dies(spec)
		})
		m.Says(told, `"id":"start"`, "!either")
		result, err := fully(m, dies).Use(m.T.Context(), testnode.Job("1.34", options{}))
		if err != nil || result.Outcome != state.Refused || len(m.Started) > 0 {
			t.Errorf("%v, %+v, started %v", err, result, m.Started)
		}
	})
}

// oldRuntime offers only CRI v1alpha2, which kubelets before 1.23 need.
type oldRuntime struct{ *machine }

func (oldRuntime) Runtime(context.Context, string) *cri.Runtime {
	return &cri.Runtime{APIs: []string{cri.V1alpha2}}
}

func TestKubeletFromBeforeCgroupV2(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Install("1.18", 8)
		m.Write("/etc/sysconfig/kubelet", "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--container-runtime=remote\n")
		e := fully(m, always(judge.Outcome{StartupError: "failed to get rootfs info"}))
		e.Observer.Host = oldRuntime{m}
		_, p, _ := e.Plan(m.T.Context(), m.State(), plan.Goal{Version: "1.18"}, engine.Rules(options{Ignore: []string{"skew"}}))
		m.Says(testnode.JSON(m, p.Verdict), `"id":"cgroup","severity":"error"`, "can't run on cgroup v2")
	})
}

func TestFaultThatIsThereAlready(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write("/etc/sysconfig/kubelet", "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--old=1\n")
		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--old"}
		_, told := checkFully(m, "1.34", options{}, always(judge.Outcome{}))
		m.Says(told, `"id":"flag"`, "!reboot")
		m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--old"}
		for _, version := range []string{"1.34", ""} {
			_, told = checkFully(m, version, options{}, always(judge.Outcome{}))
			m.Says(told, `"id":"flag"`, "would not survive a reboot")
		}
	})
}

func TestCheckpointIsFoundBeforehand(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		const file = paths.KubeletDir + "/dra_manager_state"
		m.Write(file, "torn")
		run := func(spec full.Spec) (judge.Outcome, error) {
			if _, leftOut := spec.Checkpoints[file]; leftOut {
				return judge.Outcome{}, nil
			}
			return judge.Outcome{StartupError: "failed to get checkpoint dra_manager_state: checkpoint is corrupted"}, nil
		}
		_, told := checkFully(m, "1.34", options{}, run)
		m.Says(told, `"ok":false`, `"id":"checkpoint"`, "is corrupted", "add --drain --fix", `!"id":"start"`)
		result, err := fully(m, run).Use(m.T.Context(), testnode.Job("1.34", options{Drain: true, Fix: true}))
		if err != nil || result.Outcome != state.Switched || m.Roots.Exists(file) {
			t.Errorf("%v, %+v", err, result)
		}
	})
}

func TestPrediction(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "misfit"})
		m.AddPod(testnode.Pod{Name: "etcd", Static: true})
		run := always(judge.Outcome{Shrinks: []judge.Shrink{{Resource: "cpu", From: "2", To: "1"}}, Pods: []judge.Pod{
			{Name: "default/etcd", Fate: judge.Restarted, Containers: []judge.Container{{Name: "c"}}},
			{Name: "default/gpu", Why: "it uses a device"},
			{Name: "default/misfit", Fate: judge.Rejected, Why: "NodeAffinity failed"},
			{Name: "default/web", Fate: judge.Kept},
		}})
		_, told := checkFully(m, "1.34", options{}, run)
		m.Says(told, `"ok":false`, `"rehearsal":"full"`, `{"kept":1,"restarted":["default/etcd"],"rejected":["default/misfit"],"unjudged":["default/gpu"],"harmed":[{"pod":"default/misfit","reason":"Rejected","message":"NodeAffinity failed"}]}`,
			`"id":"pod-rejected","severity":"error"`, `"id":"pod-restart","severity":"warning"`, "default/etcd/c", "cpu from 2 to 1", "it uses a device", "!asks for a drain")
		p, told := checkFully(m, "1.34", options{Drain: true, Unattended: true, Ignore: []string{"unmanaged-pod"}}, run)
		m.Says(told, `"ok":true`, `"restarted":["default/etcd"],"rejected":[]`)
		m.Says(fmt.Sprint(p.Record.Expect.Replaced), "[default/etcd]")
	})
}

func TestWhatIsForeseenIsWaitedFor(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web", Grace: time.Second})
		m.AddPod(testnode.Pod{Name: "misfit", Grace: time.Second})
		m.Kubelets["1.34"] = testnode.Kubelet{Recreates: true, Rejects: "misfit", Late: time.Minute}
		e := fully(m, always(judge.Outcome{Pods: []judge.Pod{
			{Name: "default/misfit", Fate: judge.Rejected}, {Name: "default/web", Fate: judge.Restarted, Containers: []judge.Container{{Name: "c"}}},
		}}))
		result, _ := e.Use(m.T.Context(), testnode.Job("1.34", options{Ignore: []string{"pod-rejected"}}))
		m.Says(testnode.JSON(m, result), `"pods":{"kept":0,"restarted":["default/web"],"rejected":["default/misfit"],"unjudged":[],"harmed":[{"pod":"default/misfit"`)
	})
}

func TestHarmToPods(t *testing.T) {
	missing := func(policy string) judge.Outcome {
		image := apiproxy.Image{Name: "etcd:3", PullPolicy: policy}
		return judge.Outcome{Pods: []judge.Pod{{Name: "default/etcd", Fate: judge.Restarted, Containers: []judge.Container{{Name: "c", Image: image, Missing: true}}}}}
	}
	for name, c := range map[string]struct {
		outcome judge.Outcome
		o       options
		repair  bool
		ok      bool
		says    string
	}{
		"an image that is never pulled": {missing("Never"), options{}, false, false, "would be lost"},
		"an image that may be pulled":   {missing("IfNotPresent"), options{}, false, true, "etcd:3 is not on the node"},
		"the same, unattended":          {missing("IfNotPresent"), options{Unattended: true}, false, false, "if it can't be pulled"},
		"no new pod":                    {judge.Outcome{NewPod: "no resolv.conf"}, options{}, false, false, `"id":"new-pod"`},
		"the same, in a repair":         {judge.Outcome{NewPod: "no resolv.conf"}, options{}, true, true, `"id":"new-pod"`},
		"if only its binary is gone":    {judge.Outcome{NewPod: "no resolv.conf"}, options{}, false, false, `"id":"new-pod"`},
		"a new pod that was not tried":  {judge.Outcome{NewPodUntried: true}, options{Unattended: true}, false, false, "did not show"},
		"another name":                  {judge.Outcome{OtherNode: "node2"}, options{}, false, false, "would use the node name node2"},
		"a refused credential":          {judge.Outcome{Unauthorized: "401"}, options{}, false, false, `"id":"certificate"`},
		"a port":                        {judge.Outcome{Taken: []judge.Taken{{Holder: "nginx"}}}, options{}, true, false, "nginx holds that port"},
		"a doubt":                       {judge.Outcome{Inconclusive: "it was killed"}, options{}, false, true, `"rehearsal":"config"`},
		"a doubt, unattended":           {judge.Outcome{Inconclusive: "it was killed"}, options{Unattended: true}, false, false, "it was killed"},
	} {
		testnode.Run(t, func(m *machine) {
			if c.repair || strings.HasSuffix(name, "binary is gone") {
				m.Remove("/usr/bin/kubelet1.33")
			}
			if c.repair {
				m.RestartByHand()
			}
			if p, told := checkFully(m, "1.34", c.o, always(c.outcome)); p.OK != c.ok || !strings.Contains(told, c.says) {
				t.Errorf("%s: %s", name, told)
			}
		})
	}
}

func TestFallBackToTheConfigRehearsal(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		for cause, want := range map[error]string{full.ErrUnsupported: `"ok":true`, full.ErrUnavailable: `"ok":false`} {
			_, told := checkFully(m, "1.34", options{Unattended: true}, func(full.Spec) (judge.Outcome, error) { return judge.Outcome{}, cause })
			m.Says(told, want, "there was no full rehearsal", cause.Error(), `"rehearsal":"config"`, `"pods":null`)
		}
	})
}

func TestWhatTheSandboxHides(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		const dropIn = paths.AdminUnits + "/kubelet.service.d/pre.conf"
		m.Write("/usr/bin/true", "")
		m.Write(dropIn, "[Service]\nExecStartPre=/old\nExecStartPre=\nExecStartPre=-/optional\nExecStartPre=true\nExecStartPre=+/opt/gone --now\n")
		_, told := checkFully(m, "1.34", options{}, always(judge.Outcome{}))
		m.Says(told, `"ok":false`, "names /opt/gone,", `pre.conf","line":6`, "!/old", "!/optional", "!names true")
		m.Remove(dropIn)
		m.Write(paths.Kubeconfig, "")
		e := fully(m, always(judge.Outcome{}))
		e.Servers, e.Workload = []version.Server{{Version: "v1.34.3", Minor: version.V1(34)}}, false
		_, p, _ := e.Plan(m.T.Context(), m.State(), plan.Goal{}, engine.Rules(options{}))
		m.Says(testnode.JSON(m, p.Verdict), `"ok":false`, `"id":"certificate"`, "no current context")
	})
}

func TestAKubeletThatHasStartedIsNotValidatedAgain(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--old=1\n")
		m.RestartByHand()
		m.Wait(60)
		runs := func(o options, outcome judge.Outcome) string {
			starts := 0
			m.Rehearsals = 0
			_, told := checkFully(m, "1.33", o, func(full.Spec) (judge.Outcome, error) { starts++; return outcome, nil })
			return fmt.Sprint(starts, " full, ", m.Rehearsals, " short: ", told)
		}
		m.Says(runs(options{}, judge.Outcome{Validation: new("Flag --old has been deprecated, use --new")}), "1 full, 0 short", "still accepts --old")
		m.Says(runs(options{}, judge.Outcome{}), "1 full, 1 short")
		m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--old"}
		m.Says(runs(options{}, judge.Outcome{StartupError: "unknown flag: --old"}), "1 full, 2 short", `"id":"flag"`, `!"id":"start"`)
	})
}
