package hooks_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const (
	vendorUnit = paths.VendorUnits + "/kubelet.service"
	ownDropIn  = paths.AdminUnits + "/kubelet.service.d/zz-kubelet-switch.conf"
)

// guarded runs a test on a node with one kubelet, v1.33.0, and the default policy.
func guarded(t *testing.T, name string, test func(*machine)) {
	t.Run(name, func(t *testing.T) {
		testnode.Run(t, func(m *machine) {
			m.Policy = policy.Guard
			m.Write(paths.KubeletDir+"/pods/.keep", "")
			m.HaveOneKubelet()
			runInstall(m)
			test(m)
		})
	})
}

func startsUnit(m *machine) {
	m.RestartByHand()
	m.AwaitWorkers()
	m.Wait(30)
}

func brings(m *machine, version string) {
	m.Put(testtree.Loader, version)
	startsUnit(m)
}

func systemUpdate(m *machine) string {
	said, err := m.Guard(m.Policy).SystemUpdate(m.T.Context())
	testtree.Must(m.T, err)
	m.AwaitWorkers()
	return said
}

func addsArgument(m *machine, argument string) {
	m.Write(vendorUnit, strings.Replace(m.Read(vendorUnit), " $KUBELET_EXTRA_ARGS", " "+argument+" $KUBELET_EXTRA_ARGS", 1))
	testtree.Must(m.T, m.Reload())
}

// isLoud checks each place in which a kubelet that was held back must be reported.
func isLoud(m *machine, cause string) {
	m.T.Helper()
	r := m.Report()
	m.Equal(fmt.Sprint(r.OK), "false")
	m.Says(testnode.Findings(r.Findings), "held back", cause)
	m.Says(m.Read(paths.Notice), "held back")
	m.Says(strings.Join(m.Journal, "\n"), cause)
	m.Says(strings.Join(m.API.Events, "\n"), "Warning KubeletSwitch")
}

func isQuiet(m *machine) {
	m.T.Helper()
	r := m.Report()
	m.Says(fmt.Sprint(r.OK, " ", testnode.Findings(r.Findings), m.Read(paths.Notice)), "true ", "!held back")
}

func TestGuardRunsTheDistributionsKubelet(t *testing.T) {
	for _, version := range []string{"v1.34.0", "v1.33.1", "v1.32.0"} {
		guarded(t, version, func(m *machine) {
			m.AddPod(testnode.Pod{Name: "web"})
			m.Put(testtree.Loader, version)
			m.Says(systemUpdate(m), "is now "+version, "The next restart of the kubelet runs it")
			m.Equal(m.Runs(), "v1.33.0")
			m.Says(testnode.Findings(m.Report().Findings), "next start runs it", "!stays on")
			startsUnit(m)
			m.Equal(fmt.Sprintln(m.Runs(), m.Started, m.History(), m.State().Last.Pods), version+" [] start "+version[1:5]+" switched 1 kept\n")
			isQuiet(m)
			use(m, "rollback", state.Switched)
			startsUnit(m)
			m.Equal(m.Runs(), "v1.33.0")
		})
	}
	guarded(t, "at a boot", func(m *machine) {
		m.Put(testtree.Loader, "v1.34.0")
		reboots(m)
		m.AwaitWorkers()
		m.Equal(m.Runs()+" "+m.History(), "v1.34.0 start 1.34 switched")
	})
	guarded(t, "apt has nothing to say after that start", func(m *machine) {
		brings(m, "v1.34.0")
		m.Equal(systemUpdate(m), "")
	})
	guarded(t, "with nothing changed, the gate only reads", func(m *machine) {
		reboots(m)
		m.RestartByHand()
		m.Equal(fmt.Sprint(m.Roots.Exists(paths.Wake), m.Rehearsals, m.History()), "false 0")
	})
	guarded(t, "a power cut before the verification", func(m *machine) {
		m.Kubelets["1.34"] = dies
		m.Put(testtree.Loader, "v1.34.0")
		m.RestartByHand()
		m.Reboot()
		testtree.Must(m.T, m.Reconcile())
		m.Equal(m.Runs()+" "+m.History(), "v1.33.0 start 1.34 rolled-back")
		isLoud(m, "1.34")
	})
	for _, p := range []policy.Policy{policy.Notify, policy.Off} {
		guarded(t, "but not under "+string(p), func(m *machine) {
			m.Policy = p
			brings(m, "v1.34.0")
			m.Equal(m.Runs()+m.History(), "v1.33.0")
		})
	}
}

func TestGuardHoldsBack(t *testing.T) {
	for name, c := range map[string]struct {
		version, cause, history string
		fault, cure             func(*machine)
	}{
		"too new": {"v1.35.0", "too new", "start 1.35 refused", func(*machine) {}, func(m *machine) { m.API.Version = "v1.35.0" }},
		"a dropped flag": {"v1.34.0", "--old", "start 1.34 refused", func(m *machine) {
			m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--old"}
			m.Write(testtree.Sysconfig, "KUBELET_EXTRA_ARGS=--old=1\n")
		}, func(m *machine) { m.Write(testtree.Sysconfig, "") }},
		"it dies": {"v1.34.0", "died", "start 1.34 rolled-back", breaks("1.34"), func(m *machine) {
			delete(m.Kubelets, "1.34")
			m.Write(paths.KubeletConfig, testnode.Config+"maxPods: 50\n")
		}},
		"it rejects a pod": {"v1.34.0", "default/web", "start 1.34 rolled-back", func(m *machine) {
			m.AddPod(testnode.Pod{Name: "web"})
			m.Kubelets["1.34"] = testnode.Kubelet{Rejects: "web"}
		}, func(m *machine) { m.Put(testtree.Loader, "v1.34.1") }},
		"no kubelet at all": {"garbage", "/usr/bin/kubelet", "start  refused", func(*machine) {}, func(m *machine) { m.Put(testtree.Loader, "v1.34.0") }},
	} {
		guarded(t, name, func(m *machine) {
			c.fault(m)
			brings(m, c.version)
			reboots(m)
			m.Equal(m.Runs()+" "+m.History(), "v1.33.0 "+c.history)
			isLoud(m, c.cause)
			c.cure(m)
			startsUnit(m)
			m.Says(m.Runs(), "v1.3", "!v1.33")
			isQuiet(m)
		})
	}
	guarded(t, "apt is told beforehand, and use ends it", func(m *machine) {
		m.Put(testtree.Loader, "v1.35.0")
		m.Says(systemUpdate(m), "a restart of the kubelet stays on kubelet 1.33.0, because kubelet 1.35 is too new")
		startsUnit(m)
		use(m, "1.33", state.Unchanged)
		isQuiet(m)
	})
	guarded(t, "the previous kubelet can't start on the new files", func(m *machine) {
		m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--new"}
		m.Write(testtree.Sysconfig, "KUBELET_EXTRA_ARGS=--new=1\n")
		brings(m, "v1.35.0")
		m.Equal(m.Runs()+" "+m.History(), "v1.33.0 start 1.35 refused, start 1.33 rolled-back")
		isLoud(m, "too new")
	})
	guarded(t, "but not for a fault that the previous kubelet shares", func(m *machine) {
		m.API.Version = "v1.39.0"
		brings(m, "v1.34.0")
		m.Equal(m.Runs(), "v1.34.0")
	})
}

func TestGuardWithoutTheAPIServer(t *testing.T) {
	manifest := func(version string) func(*machine) {
		return func(m *machine) {
			m.Write(paths.Manifests+"/kube-apiserver.yaml", "spec: {containers: [{name: kube-apiserver, image: 'x/kube-apiserver:"+version+"'}]}")
		}
	}
	for name, c := range map[string]struct {
		version, runs string
		prepare       func(*machine)
		waits         bool
	}{
		"a patch":                     {"v1.33.1", "v1.33.1", func(*machine) {}, false},
		"a minor":                     {"v1.34.0", "v1.33.0", func(*machine) {}, true},
		"the API server is late":      {"v1.34.0", "v1.34.0", func(m *machine) { m.After(10*time.Second, func() { m.API.Unreachable = false }) }, true},
		"its own API server":          {"v1.34.0", "v1.34.0", manifest("v1.34.3"), false},
		"its own API server is older": {"v1.34.0", "v1.33.0", manifest("v1.33.4"), false},
	} {
		guarded(t, name, func(m *machine) {
			m.API.Unreachable = true
			c.prepare(m)
			m.Put(testtree.Loader, c.version)
			began := time.Now()
			m.Reboot()
			m.Equal(fmt.Sprint(m.Runs(), time.Since(began) > 5*time.Second), fmt.Sprint(c.runs, c.waits))
			m.AwaitWorkers()
			m.Equal(m.Runs(), c.runs)
			m.API.Unreachable = false
			m.Wait(60)
		})
	}
}

func TestOperatorsChoiceStands(t *testing.T) {
	guarded(t, "until the distribution catches up", func(m *machine) {
		m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
		use(m, "1.34.1", state.Switched)
		for _, step := range [][2]string{{"v1.33.5", "v1.34.1"}, {"v1.34.0", "v1.34.1"}, {"v1.34.1", "v1.34.1"}, {"v1.33.6", "v1.33.6"}} {
			brings(m, step[0])
			m.Equal(m.Runs(), step[1])
		}
	})
	guarded(t, "also one that release 0.1.0 has made", func(m *machine) {
		brings(m, "v1.34.0")
		use(m, "rollback", state.Switched)
		st := m.State()
		st.Distribution = ""
		testtree.Must(m.T, m.Engine().Store.Save(st))
		reboots(m)
		m.Equal(m.Runs(), "v1.33.0")
		brings(m, "v1.34.1")
		m.Equal(m.Runs(), "v1.34.1")
	})
}

func TestStartFollowsTheUnit(t *testing.T) {
	guarded(t, "new arguments", func(m *machine) {
		addsArgument(m, "--max-pods=50")
		startsUnit(m)
		m.Says(m.Read(ownDropIn)+m.History(), "--max-pods=50", "start 1.33 switched")
		isQuiet(m)
	})
	guarded(t, "with a new kubelet that needs them", func(m *machine) {
		m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--new"}
		addsArgument(m, "--new=1")
		brings(m, "v1.34.0")
		m.Says(m.Read(ownDropIn)+m.Runs(), "--new=1", "v1.34.0")
		use(m, "rollback", state.Switched)
		m.Says(m.Read(ownDropIn)+m.Runs(), "!--new=1", "v1.33.0")
	})
	guarded(t, "with a new kubelet that is held back", func(m *machine) {
		addsArgument(m, "--max-pods=50")
		brings(m, "v1.35.0")
		m.Says(m.Read(ownDropIn)+m.Runs(), "--max-pods=50", "v1.33.0")
		isLoud(m, "too new")
	})
	for argument, history := range map[string]string{"--bad=1": "start 1.33 refused", "--x=" + testnode.Fatal: "start 1.33 rolled-back"} {
		guarded(t, argument, func(m *machine) {
			m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--bad"}
			addsArgument(m, argument)
			startsUnit(m)
			m.Says(m.Read(ownDropIn)+m.Runs()+m.History(), "!"+argument, "v1.33.0"+history)
			isLoud(m, argument[:3])
		})
	}
	guarded(t, "the restart command", func(m *machine) {
		addsArgument(m, "--max-pods=50")
		m.Says(use(m, "restart", state.Switched).Diff, "--max-pods=50")
		m.Says(m.Read(ownDropIn), "--max-pods=50")
	})
}

func TestResetStartsAfresh(t *testing.T) {
	for name, noticed := range map[string]bool{"the path unit sees it": true, "only the next start sees it": false} {
		guarded(t, name, func(m *machine) {
			m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
			use(m, "1.34.1", state.Switched)
			brings(m, "v1.35.0")
			kubeconfig := m.Read(paths.Kubeconfig)
			testtree.Must(m.T, m.Stop())
			m.Remove(paths.KubeletDir)
			m.Remove(paths.Kubeconfig)
			m.Put(testtree.Loader, "v1.32.0")
			if noticed {
				m.Says(systemUpdate(m), "will start kubelet 1.32.0")
			}
			m.Write(paths.KubeletConfig, testnode.Config)
			m.RestartByHand()
			m.Write(paths.Kubeconfig, kubeconfig)
			m.AwaitWorkers()
			m.Says(m.Runs()+m.History(), "v1.32.0", "reset 1.32 selected")
			m.Says(testnode.JSON(m, m.State()), "!1.34", "!1.35")
			m.Equal(m.API.Annotations["kubelet-switch/selected"], "1.32")
			isQuiet(m)
		})
	}
	guarded(t, "a choice made after the reset stands", func(m *machine) {
		kubeconfig := m.Read(paths.Kubeconfig)
		testtree.Must(m.T, m.Stop())
		m.Remove(paths.KubeletDir)
		m.Remove(paths.Kubeconfig)
		systemUpdate(m)
		m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
		use(m, "1.34.1", state.Selected)
		m.Write(paths.KubeletConfig, testnode.Config)
		m.Write(paths.Kubeconfig, kubeconfig)
		startsUnit(m)
		m.Equal(m.Runs(), "v1.34.1")
	})
	guarded(t, "a boot that empties the kubelet's folder is no reset", func(m *machine) {
		m.Remove(paths.KubeletDir + "/pods")
		m.Put(testtree.Loader, "v1.35.0")
		reboots(m)
		m.AwaitWorkers()
		m.Equal(m.Runs(), "v1.33.0")
	})
}

func TestRestartOnTheLastGoodConfiguration(t *testing.T) {
	guarded(t, "after a restart by hand on a bad edit, under the policy off", func(m *machine) {
		m.Policy = policy.Off
		edit := testnode.Config + "x: " + testnode.Fatal + "\n"
		m.Write(paths.KubeletConfig, edit)
		startsUnit(m)
		m.Says(testnode.Findings(m.Report().Findings), "restart --last-good")
		o := engine.Options{LastGood: true}
		_, p, err := m.Engine().Plan(m.T.Context(), m.State(), testnode.Job("restart", o).Goal, engine.Rules(o))
		m.Says(fmt.Sprint(err, p.Diff, m.Read(paths.KubeletConfig) == edit), "<nil>", "-x: "+testnode.Fatal, "true")
		r := m.Use(m.T.Context(), "restart", o, state.Switched)
		m.Equal(m.Read(paths.KubeletConfig)+m.Read(r.Restored[0].Kept)+m.Runs(), testnode.Config+edit+"v1.33.0")
		isQuiet(m)
	})
	guarded(t, "with none", func(m *machine) {
		m.Remove(paths.State + "/last-good.json")
		m.Says(m.Use(m.T.Context(), "restart", engine.Options{LastGood: true}, state.Refused).Reason, "no last good configuration")
	})
}
