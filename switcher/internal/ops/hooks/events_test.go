package hooks_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// TestNoOrderOfEventsLosesTheNode mixes edits, updates, switches and boots, on each layout.
func TestNoOrderOfEventsLosesTheNode(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			testnode.Run(t, func(m *machine) {
				t := m.T
				random, oneKubelet := rand.New(rand.NewPCG(seed, 0)), seed%2 == 1
				if oneKubelet {
					m.HaveOneKubelet()
				}
				runInstall(m)
				m.Put(binaries.StorePath("v1.34.1"), "v1.34.1")
				m.Put(binaries.StorePath("v1.34.9"), "v1.34.9")
				m.Kubelets["v1.34.9"], m.Kubelets["v1.33.9"] = dies, dies
				goal := func(version string) func() {
					return func() {
						result, err := m.Engine().Use(t.Context(), testnode.Job(version, engine.Options{}))
						if err != nil || result.Outcome == state.Failed {
							t.Fatalf("%v, %+v", err, result)
						}
					}
				}
				edit := func(maxPods string) func() {
					return func() { m.Write(paths.KubeletConfig, testnode.Config+"maxPods: "+maxPods+"\n") }
				}
				patch := func(number int) func() {
					return func() {
						if !oneKubelet {
							update(m, policy.Follow, changes{installs("1.33", number)})
							return
						}
						m.Put(testtree.Loader, fmt.Sprint("v1.33.", number))
						_, err := m.Guard(policy.Follow).SystemUpdate(t.Context())
						testtree.Must(t, err)
						m.AwaitWorkers()
					}
				}
				events := []struct {
					name string
					do   func()
				}{
					{"a good edit", edit("50")}, {"a bad edit", edit(testnode.Fatal)},
					{"a good patch", patch(1)}, {"a bad patch", patch(9)},
					{"use 1.33", goal("1.33")}, {"use a good 1.34", goal("1.34.1")}, {"use a bad 1.34", goal("1.34.9")},
					{"restart", goal("restart")}, {"rollback", goal("rollback")}, {"a boot", func() { reboots(m) }},
				}
				for range 8 {
					event := events[random.IntN(len(events))]
					t.Log(event.name)
					event.do()
					if m.Wait(60); m.Runs() == "" {
						t.Fatal("no kubelet runs after: ", m.History())
					}
				}
			})
		})
	}
}
