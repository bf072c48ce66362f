package hooks_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/ops/status"
	fullrehearsal "kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// onBothLayouts runs a test under the default policy, with a way to bring another build of the selected kubelet 1.33.
func onBothLayouts(t *testing.T, test func(m *machine, file string)) {
	guarded(t, "one kubelet", func(m *machine) { test(m, testtree.Loader) })
	verified(t, "openSUSE with only the RPM", func(m *machine) {
		m.Policy, m.Free.Disk = policy.Guard, testnode.Capacity/2
		reconciles(m)
		test(m, testtree.Loader+"1.33")
	})
}

func TestBrokenPatchIsUndoneAtItsFirstStart(t *testing.T) {
	onBothLayouts(t, func(m *machine, file string) {
		m.Kubelets["v1.33.1"] = dies
		m.Put(file, "v1.33.1")
		startsUnit(m)
		m.Equal(m.Runs()+" "+m.History(), "v1.33.0 start 1.33 rolled-back")
		isLoud(m, "died")
		m.Put(file, "v1.33.2")
		startsUnit(m)
		m.Equal(m.Runs(), "v1.33.2")
		isQuiet(m)
	})
	verified(t, "and a removed minor stays, beside the shell loader", func(m *machine) {
		m.Free.Disk = testnode.Capacity / 2
		use(m, "1.34", state.Switched)
		update(m, policy.Guard, changes{removes("1.34")})
		reboots(m)
		m.Equal(m.Runs()+m.Read(testtree.Loader), "v1.34.0"+testnode.ShellLoader)
	})
}

func TestStopEndsASwitch(t *testing.T) {
	for _, step := range []string{"restarting", "runs; waiting"} {
		verified(t, step, func(m *machine) {
			m.At(step, func() { testtree.Must(m.T, m.Stop()) })
			m.Says(use(m, "1.34", state.RolledBack).Reason, "the unit stays stopped")
			m.Equal(m.Runs()+m.Read(testtree.Sysconfig)+fmt.Sprint(m.State().Rejected), "KUBELET_VER=1.33\n[]")
		})
	}
	onBothLayouts(t, func(m *machine, file string) {
		m.Put(file, "v1.33.1")
		m.At("runs; waiting", func() { testtree.Must(m.T, m.Stop()) })
		startsUnit(m)
		m.Equal(m.Runs()+m.History(), "start 1.33 rolled-back")
		startsUnit(m)
		m.Equal(m.Runs(), "v1.33.1")
	})
}

func TestDeletedStoreLosesNoNode(t *testing.T) {
	for _, p := range []policy.Policy{policy.Off, policy.Guard} {
		guarded(t, string(p), func(m *machine) {
			m.Policy = p
			m.Remove(paths.Store)
			m.RestartByHand()
			m.Equal(m.Runs(), "v1.33.0")
			reboots(m)
			m.Equal(m.Stored(), "v1.33.0")
			isQuiet(m)
		})
	}
	guarded(t, "the running kubelet is copied again", func(m *machine) {
		m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
		use(m, "1.34.1", state.Switched)
		m.Remove(paths.Store)
		changes{reconciles, startsUnit}.make(m)
		m.Equal(m.Runs(), "v1.34.1")
	})
	guarded(t, "else the nearest one starts", func(m *machine) {
		m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
		use(m, "1.34.1", state.Switched)
		m.Remove(paths.Store)
		startsUnit(m)
		m.Equal(m.Runs(), "v1.33.0")
	})
}

func TestRebuiltPackageRuns(t *testing.T) {
	onBothLayouts(t, func(m *machine, file string) {
		for _, build := range []string{"v1.33.0\nbuild 2", "v1.33.0\nbuild 3"} {
			before, info := m.Runs(), m.Roots.Trail(file)
			m.Put(file, build)
			testtree.Must(m.T, vfs.SetModified(m.Roots.System+file, info[len(info)-1].ModTime())) // as in a reproducible build
			listing, err := status.List(m.T.Context(), m.Engine().Observer, nil)
			testtree.Must(m.T, err)
			if file == testtree.Loader && slices.ContainsFunc(listing.Kubelets, func(k status.Kubelet) bool { return k.Path == file && *k.Running }) {
				m.T.Error("list says that the new build runs")
			}
			startsUnit(m)
			m.Equal(m.Runs(), build)
			isQuiet(m)
			use(m, "rollback", state.Switched)
			startsUnit(m)
			m.Equal(m.Runs(), before)
			use(m, "1.33", state.Switched)
			m.Equal(m.Runs(), build)
		}
		history := m.History()
		m.Put(file, m.Runs())
		reconciles(m)
		isQuiet(m)
		startsUnit(m)
		m.Equal(m.History(), history)
	})
}

func TestRestartByHandTriesAgain(t *testing.T) {
	onBothLayouts(t, func(m *machine, file string) {
		m.Kubelets["v1.33.1"] = dies
		m.Put(file, "v1.33.1")
		startsUnit(m)
		heals(m)
		reboots(m)
		m.Wait(3600)
		reconciles(m)
		m.Equal(m.Runs(), "v1.33.0")
		startsUnit(m)
		m.Equal(m.Runs(), "v1.33.1")
	})
}

func TestPodThatStaysUnreadyIsNotTheTargetsFault(t *testing.T) {
	guarded(t, "by its own probe", func(m *machine) {
		m.AddPod(testnode.Pod{Name: "web"})
		m.Kubelets["1.34"] = testnode.Kubelet{LeavesUnready: "web"}
		m.At("undoing", func() { m.Kubelets["1.33"] = m.Kubelets["1.34"] })
		brings(m, "v1.34.0")
		isLoud(m, "the target was not to blame")
		m.Equal(fmt.Sprint(m.State().Rejected[0].Failed), "false")
		startsUnit(m)
		m.Equal(m.Runs(), "v1.34.0")
	})
}

func TestBadEditIsRepairedOnce(t *testing.T) {
	const edit = testnode.Config + "x: " + testnode.Fatal + "\n"
	onBothLayouts(t, func(m *machine, _ string) {
		m.Write(paths.KubeletConfig, edit)
		reconciles(m)
		m.Equal(m.History()+m.Read(paths.KubeletConfig), edit)
		startsUnit(m)
		m.Equal(m.Runs()+m.Read(paths.KubeletConfig)+m.Read(m.State().Last.Restored[0].Kept), "v1.33.0"+testnode.Config+edit)
		m.Write(paths.KubeletConfig, edit) // as a configuration manager does
		startsUnit(m)
		m.Equal(m.History()+m.Read(paths.KubeletConfig), "start 1.33 rolled-back"+edit)
		m.Says(testnode.Findings(m.Report().Findings), "crash-looping", "restart --last-good")
	})
}

func TestFollowTriesAgainOnceTheControlPlaneHasMoved(t *testing.T) {
	onBothLayouts(t, func(m *machine, file string) {
		m.Policy, m.API.Version = policy.Follow, "v1.33.0"
		m.Put(strings.Replace(file, "1.33", "1.34", 1), "v1.34.1")
		reconciles(m)
		rehearsals := m.Rehearsals
		reconciles(m)
		m.Equal(fmt.Sprint(m.Runs(), m.Rehearsals), fmt.Sprint("v1.33.0", rehearsals))
		m.API.Version = "v1.34.0"
		reconciles(m)
		m.Equal(m.Runs(), "v1.34.1")
		use(m, "rollback", state.Switched)
		reconciles(m)
		m.Equal(m.Runs(), "v1.33.0")
	})
}

func TestPowerCutAfterTheLoadersSwap(t *testing.T) {
	verified(t, "leaves the unit enabled", func(m *machine) {
		abandon(m)
		m.Remove(enabled)
		m.Put(testtree.Loader, testnode.ShellLoader+"# another package's\n")
		m.PowerOff()
		reconciles(m)
		m.Equal(fmt.Sprint(m.Runs(), m.Roots.Exists(enabled), m.Roots.Exists(paths.Transaction)), "v1.33.0true false")
	})
}

func TestStartRepeatsNoCheck(t *testing.T) {
	onBothLayouts(t, func(m *machine, file string) {
		var full int
		m.RunFully = func(_ context.Context, spec fullrehearsal.Spec) (judge.Outcome, error) {
			if !spec.Since.IsZero() { // the result of the check beforehand might be too old
				full++
			}
			return judge.Outcome{}, nil
		}
		start := func() string {
			full, m.Rehearsals = 0, 0
			began := time.Now()
			m.RestartByHand()
			defer m.AwaitWorkers()
			return fmt.Sprint(m.Runs(), " ", m.Rehearsals, full, time.Since(began) < time.Second)
		}
		m.Kubelets["v1.33.1"] = dies
		m.Put(file, "v1.33.1")
		startsUnit(m)
		m.API.Unreachable = true
		m.Equal(start(), "v1.33.0 0 0 true")
		m.API.Unreachable = false
		m.Put(file, "v1.33.2")
		reconciles(m)
		m.Equal(start(), "v1.33.2 0 0 true")
		m.Put(file, "v1.33.3")
		m.Equal(start(), "v1.33.3 2 1 true")
	})
}

func TestSlowChecksGoOnBesideTheVerifiedKubelet(t *testing.T) {
	onBothLayouts(t, func(m *machine, file string) {
		m.RunFully = func(ctx context.Context, _ fullrehearsal.Spec) (judge.Outcome, error) {
			m.Says(testnode.JSON(m, m.Report()), "!to move")
			select {
			case <-ctx.Done():
			case <-time.After(time.Minute):
			}
			return judge.Outcome{}, ctx.Err()
		}
		m.Put(file, "v1.33.1")
		m.Remove(testtree.Loader + "1.34")
		m.At("rehearsing", func() { m.Says(testnode.JSON(m, m.Report()), `"starting":true`) })
		began := time.Now()
		m.RestartByHand()
		m.Equal(fmt.Sprint(m.Runs(), time.Since(began).Round(time.Second)), "v1.33.030s")
		m.RunFully = nil
		m.AwaitWorkers()
		m.Equal(m.Runs()+" "+m.History(), "v1.33.1 start 1.33 switched")
	})
}

func TestSelectionByHandIsChecked(t *testing.T) {
	verified(t, "and stays wanted", func(m *machine) {
		changes{selects("1.35"), startsUnit}.make(m)
		m.Equal(m.Runs(), "v1.33.0")
		isLoud(m, "too new")
		m.API.Version = "v1.35.0"
		changes{reconciles, startsUnit}.make(m)
		m.On("1.35")
	})
	verified(t, "one that is not installed yet is left alone", func(m *machine) {
		changes{selects("1.36"), reconciles}.make(m)
		m.Equal(m.Read(testtree.Sysconfig), "KUBELET_VER=1.36\n")
	})
}

func hasStaticPods(m *machine) {
	m.Write(paths.KubeletConfig, testnode.Config+"staticPodPath: "+paths.Manifests+"\n")
}

func TestGateGoesByTheNodesOwnAPIServer(t *testing.T) {
	for server, runs := range map[string]string{"http://127.0.0.1:6443": "v1.34.0", "http://192.0.2.10:6443": "v1.34.0", "http://127.0.0.1:8443": "v1.33.0", "http://api.invalid:6443": "v1.33.0"} {
		guarded(t, server, func(m *machine) {
			m.Write(paths.Kubeconfig, strings.Replace(testnode.Kubeconfig, "http://api.invalid", server, 1))
			hasStaticPods(m)
			m.Write(paths.Manifests+"/kube-apiserver.yaml", "spec: {containers: [{name: kube-apiserver, command: [kube-apiserver, --advertise-address=192.0.2.10]}]}")
			m.API.Answers = map[string]string{"GET /readyz": "ok"}
			m.API.Others = map[string]string{"192.0.2.11": "v1.33.4"}
			brings(m, "v1.34.0")
			r := m.Report()
			m.Equal(fmt.Sprint(m.Runs(), r.OK), fmt.Sprint(runs, runs == "v1.34.0"))
			m.Says(testnode.Findings(r.Findings), "[skew]", "192.0.2.11")
		})
	}
}

func TestSharedFaultHidesNoOther(t *testing.T) {
	for own, runs := range map[string]string{"": "v1.34.0", "its own fault": "v1.33.0"} {
		guarded(t, own, func(m *machine) {
			m.RunFully = func(_ context.Context, spec fullrehearsal.Spec) (judge.Outcome, error) {
				if own != "" && !strings.Contains(spec.Program, "v1.33.0") {
					return judge.Outcome{StartupError: own}, nil
				}
				return judge.Outcome{StartupError: "a fault of the node"}, nil
			}
			brings(m, "v1.34.0")
			history, err := m.Engine().Store.History()
			m.Equal(fmt.Sprint(m.Runs(), err, history[0].Ignored), runs+"<nil> []")
		})
	}
}

func TestBootWaitsForItsOwnAPIServer(t *testing.T) {
	guarded(t, "and ignores nothing", func(m *machine) {
		hasStaticPods(m)
		m.Write(paths.Manifests+"/kube-apiserver.yaml", "spec: {containers: [{name: kube-apiserver, image: 'x/kube-apiserver:v1.34.3'}]}")
		m.Put(testtree.Loader, "v1.34.0")
		m.API.Unreachable = true
		m.After(time.Minute, func() { m.API.Unreachable = false })
		reboots(m)
		m.Equal(fmt.Sprint(m.History(), m.State().Last.Ignored), "start 1.34 switched[]")
		m.Equal(fmt.Sprint(m.API.Unreachable), "false")
	})
}

func TestStateOfTheReleaseIsKept(t *testing.T) {
	const released = `{"format":1,"proven":{"minor":"1.33","version":"v1.33.0"},"distribution":%q,` +
		`"heldBack":{"kubelet":"v1.35.0","time":"2000-01-01T00:00:00Z","cause":{"id":"skew","severity":"error","message":"it is too new","hint":""},"public":"too new"}}`
	upgrade := func(m *machine, kubelet, distribution string) {
		m.Remove(paths.Choice)
		m.Write(paths.State+"/state.json", fmt.Sprintf(released, distribution))
		m.Put(testtree.Loader, kubelet)
		for _, file := range units.Retired() {
			m.Write(file, "of the release")
		}
	}
	guarded(t, "a kubelet that is held back", func(m *machine) {
		upgrade(m, "v1.35.0", "v1.33.0")
		m.Says(testnode.Findings(m.Report().Findings), "error[skew]", "held back", "it is too new")
		startsUnit(m)
		m.Equal(fmt.Sprint(m.Runs(), slices.ContainsFunc(units.Retired(), m.Roots.Exists)), "v1.33.0false")
		isLoud(m, "too new")
	})
	guarded(t, "an operator's choice", func(m *machine) {
		upgrade(m, "v1.34.0", "v1.34.0")
		startsUnit(m)
		m.Equal(m.Runs(), "v1.33.0")
		brings(m, "v1.34.1")
		m.Equal(m.Runs(), "v1.34.1")
	})
	verified(t, "an open transaction", func(m *machine) {
		m.Write(paths.Transaction, `{"Policy":"guard","Before":{"kubelets":{},"selected":"1.33","loader":{},"enabled":true},"Active":true,"LastSwitch":"","Overwriters":{}}`)
		changes{overwrites("1.34"), reboots}.make(m)
		m.Equal(fmt.Sprint(ran(m), m.Roots.Exists(paths.Transaction)), "1.33false")
	})
}
