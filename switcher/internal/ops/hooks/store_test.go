package hooks_test

import (
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

var layouts = map[string]func(*machine){"openSUSE": func(*machine) {}, "one kubelet": (*machine).HaveOneKubelet}

func runInstall(m *machine) {
	m.Free.Disk = testnode.Capacity / 2
	done, err := install.Install(m.T.Context(), m.Engine(), false)
	m.Equal(fmt.Sprint(err, done.OK, m.Started), "<nil> true []")
	m.AwaitWorkers()
}

// withLoader runs a test on an openSUSE node that has kubelet-switch's loader, and only 1.33.
func withLoader(t *testing.T, name string, test func(*machine)) {
	verified(t, name, func(m *machine) {
		removes("1.32", "1.34", "1.35")(m)
		runInstall(m)
		m.Equal(m.Stored(), "v1.33.0")
		test(m)
	})
}

func use(m *machine, version string, want state.Outcome) engine.Result {
	m.T.Helper()
	return m.Use(m.T.Context(), version, engine.Options{}, want)
}

func reboots(m *machine) {
	m.Reboot()
	testtree.Must(m.T, m.Reconcile())
}

func TestPatchUpdateCanBeRolledBack(t *testing.T) {
	withLoader(t, "it fails under follow", func(m *machine) {
		update(m, policy.Follow, changes{installs("1.33", 1), breaks("v1.33.1")})
		m.Equal(m.History()+" "+m.Runs(), "update 1.33 rolled-back v1.33.0")
		m.Says(m.Read(paths.Notice), "1.33.1 was held back", "the node stays on kubelet 1.33.0")
		reboots(m)
		m.Equal(m.Runs(), "v1.33.0")
		update(m, policy.Follow, changes{installs("1.33", 2)})
		m.Equal(m.Runs()+" "+m.Read(testtree.Sysconfig), "v1.33.2 KUBELET_VER=1.33\n")
	})
	withLoader(t, "it fails at boot", func(m *machine) {
		update(m, policy.Notify, changes{installs("1.33", 1), breaks("v1.33.1")})
		m.Says(m.Read(paths.Notice), "the old binary still runs")
		reboots(m)
		m.Equal(m.History()+" "+m.Runs(), "boot 1.33 rolled-back v1.33.0")
	})
	withLoader(t, "it can't even tell its version at boot", func(m *machine) {
		m.Install("1.34", 0)
		m.Put(testtree.Loader+"1.33", "garbage")
		reboots(m)
		m.Equal(m.Runs(), "v1.33.0")
	})
	withLoader(t, "it works, and is rolled back", func(m *machine) {
		m.Install("1.33", 1)
		m.Says(testnode.Findings(use(m, "1.33", state.Switched).Findings), "!can't be undone if")
		m.Equal(m.Stored(), "v1.33.0 v1.33.1")
		use(m, "rollback", state.Switched)
		m.Equal(m.Runs(), "v1.33.0")
		use(m, "1.33", state.Switched)
		m.Install("1.33", 2)
		use(m, "1.33", state.Switched)
		m.Equal(m.Stored(), "v1.33.1 v1.33.2")
	})
	withLoader(t, "a new build of the same version", func(m *machine) {
		m.Put(testtree.Loader+"1.33", "v1.33.0\nbuild 2")
		m.Equal(use(m, "1.33", state.Switched).FromPin, "v1.33.0")
		m.Equal(use(m, "rollback", state.Switched).Pin, "v1.33.0")
	})
	withLoader(t, "a downgrade of the package counts", func(m *machine) {
		m.Install("1.33", 5)
		use(m, "1.33", state.Switched)
		m.Install("1.33", 4)
		m.Equal(use(m, "1.33", state.Switched).Running, "v1.33.4")
	})
	withLoader(t, "with no copy so far, it is taken from the process", func(m *machine) {
		m.Remove(paths.Store)
		update(m, policy.Follow, changes{installs("1.33", 1), breaks("v1.33.1")})
		m.Equal(m.Runs(), "v1.33.0")
	})
	verified(t, "but not beneath the shell loader", func(m *machine) {
		m.Install("1.33", 1)
		m.Says(testnode.Findings(use(m, "1.33", state.Switched).Findings), "can't be undone if")
		m.Equal(m.Stored(), "")
	})
}

func TestRemovedKubeletCanBeRolledBackTo(t *testing.T) {
	withLoader(t, "follow moves on, and rollback takes the copy", func(m *machine) {
		update(m, policy.Follow, changes{removes("1.33"), installs("1.34", 0)})
		m.On("1.34")
		use(m, "rollback", state.Switched)
		m.Equal(m.Runs(), "v1.33.0")
	})
	withLoader(t, "the other fails", func(m *machine) {
		update(m, policy.Follow, changes{removes("1.33"), installs("1.34", 0), breaks("1.34")})
		m.On("1.33")
		m.Says(m.History(), "update 1.34 rolled-back")
	})
	withLoader(t, "there is no other", func(m *machine) {
		update(m, policy.Notify, changes{removes("1.33")})
		reboots(m)
		m.On("1.33")
	})
}

func TestStatusNamesThePackagedVersion(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*machine)
		want   string
	}{
		"another patch":    {installs("1.33", 5), "kubelet 1.33.2 runs from the store, and the distribution's /usr/bin/kubelet1.33 is 1.33.5"},
		"the same version": {installs("1.33", 2), "!runs from the store"},
		"no package":       {removes("1.33"), "kubelet 1.33.2 runs from the store, and no package has it"},
	} {
		withLoader(t, name, func(m *machine) {
			m.Put(binaries.StorePath("v1.33.2"), "v1.33.2")
			use(m, "1.33.2", state.Switched)
			c.change(m)
			m.Says(testnode.Findings(m.Report().Findings), c.want)
		})
	}
}

func TestPinOutlivesAPackageScript(t *testing.T) {
	withLoader(t, "that overwrites the minor", func(m *machine) {
		m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
		m.Put(binaries.StorePath("v1.34.2"), "v1.34.2")
		use(m, "1.34.1", state.Switched)
		pinned := m.Read(testtree.Sysconfig)
		update(m, policy.Notify, changes{func(m *machine) { m.Write(testtree.Sysconfig, strings.Replace(pinned, "=1.34", "=1.33", 1)) }})
		m.Equal(m.Read(testtree.Sysconfig)+m.Runs(), pinned+"v1.34.1")
	})
}

func TestSystemUpdate(t *testing.T) {
	type end struct{ runs, notice string }
	for version, c := range map[string]struct{ notify, follow end }{
		"v1.33.1": {end{"v1.33.0", "stays on its older kubelet"}, end{"v1.33.1", testtree.Absent}},
		"v1.33.9": {end{"v1.33.0", "stays on its older kubelet"}, end{"v1.33.0", "1.33.9 died 4"}},
		"v1.34.0": {end{"v1.33.0", "kubelet-switch use 1.34"}, end{"v1.34.0", testtree.Absent}},
		"v1.35.0": {end{"v1.33.0", "too new"}, end{"v1.33.0", "too new"}},
		"garbage": {end{"v1.33.0", "/usr/bin/kubelet can't be used"}, end{"v1.33.0", "/usr/bin/kubelet can't be run"}},
	} {
		for p, want := range map[policy.Policy]end{policy.Off: {"v1.33.0", testtree.Absent}, policy.Notify: c.notify, policy.Follow: c.follow} {
			t.Run(version+"/"+string(p), func(t *testing.T) {
				testnode.Run(t, func(m *machine) {
					look := func() string {
						said, err := m.Guard(p).SystemUpdate(m.T.Context())
						testtree.Must(m.T, err)
						m.AwaitWorkers()
						return said
					}
					m.HaveOneKubelet()
					m.Policy = p
					m.Kubelets["v1.33.9"] = dies
					runInstall(m)
					m.Equal(look(), "")
					m.Put(testtree.Loader, version)
					m.RestartByHand() // as the package's script does
					m.Wait(30)
					m.Equal(fmt.Sprint(look() == "", look() == ""), fmt.Sprint(p == policy.Off, true))
					m.Says(m.Read(paths.Notice), want.notice)
					reboots(m)
					m.Equal(m.Runs(), want.runs)
				})
			})
		}
	}
}

func TestInstallKeepsTheKubeletThatRuns(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.HaveOneKubelet()
		m.Put(testtree.Loader, "v1.35.0")
		m.Says(testnode.Findings(m.Report().Findings), "kubelet 1.33.0 runs, but 1.35.0 is selected", "to keep the running one")
		runInstall(m)
		m.Says(fmt.Sprint(m.Report().OK, m.Report().SelectedRuns()), "true true")
		use(m, "1.33", state.Unchanged)
		reboots(m)
		m.Equal(m.Runs()+m.History(), "v1.33.0")
	})
}

func TestOurOwnCopiesLeaveAVerdictCurrent(t *testing.T) {
	for name, prepare := range layouts {
		t.Run(name, func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				prepare(m)
				g := m.Guard(policy.Notify)
				publish := func() string {
					m.Remove("/var/cache") // a check stores no versions
					n, p, err := g.Plan(m.T.Context(), m.State(), plan.Goal{}, engine.Rules(engine.Options{}))
					testtree.Must(m.T, err)
					testtree.Must(m.T, g.Reporter.PublishVerdict(m.T.Context(), n, p.Verdict, "1.33"))
					setup := m.API.Annotations["kubelet-switch/setup"]
					m.Says(m.API.Annotations["kubelet-switch/verdict"], `"setup":"`+setup+`"`)
					return setup
				}
				before := publish()
				runInstall(m)
				m.Equal(m.Stored()+publish(), "v1.33.0"+before)
			})
		})
	}
}
