package status_test

import (
	"fmt"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

type machine = testnode.Machine

func said(r status.Report) string {
	return fmt.Sprint("ok ", r.OK, "\n", testnode.Findings(r.Findings))
}

func TestKubeletThatKeepsDyingIsSeenAtEveryLook(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Kubelets["1.33"] = testnode.Kubelet{Life: 45 * time.Second}
		m.RestartByHand()
		m.Wait(2 * 55)
		var all string
		for range 16 {
			m.Wait(7)
			r := m.Report()
			m.Says(said(r)+status.Metrics(r), "ok false", "its last error: the stand-in 1.33 gives up", "selected_running 0")
			all += said(r)
		}
		m.Says(all, "error[unstable]")
		m.After(0, func() { delete(m.Kubelets, "1.33") })
		m.Wait(5 * 60)
		m.Says(said(m.Report()), "ok true")
	})
}

func TestFilesThatTheKubeletCannotStartOnAgain(t *testing.T) {
	for want, edit := range map[string]func(*machine){
		"no flag --gone": func(m *machine) { m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=--gone=1\n") },
		"abc":            func(m *machine) { m.Write(paths.KubeletConfig, testnode.Config+"kubeReserved: {cpu: abc}\n") },
		"can't be read":  func(m *machine) { m.Remove(paths.KubeletConfig) },
	} {
		testnode.Run(t, func(m *machine) {
			m.Kubelets["1.33"] = testnode.Kubelet{Lacks: "--gone"}
			m.Says(said(m.Report()), "ok true")
			edit(m)
			m.Says(said(m.Report()), "ok false", "could not start again", want)
		})
	}
}

func TestUnchangedFilesAreNotRehearsed(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Report()
		m.Equal(fmt.Sprint(m.Rehearsals), "0")
		m.Write(paths.KubeletConfig, testnode.Config+"maxPods: 50\n")
		m.Says(said(m.Report()), "ok true")
		m.Equal(fmt.Sprint(m.Rehearsals), "1")
	})
}

func TestNoHintAtASwitchThatTheClusterForbids(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		for _, minor := range []int{35, 37} {
			r, err := status.Read(m.T.Context(), m.Engine().Observer, []version.Server{{Version: fmt.Sprint("v1.", minor), Minor: version.V1(minor)}})
			testtree.Must(t, err)
			m.Says(said(r), "[skew]", "!use 1.35")
		}
	})
}

func TestRemovedKubeletIsOneFinding(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Remove(testtree.Loader + "1.33")
		m.RestartByHand()
		m.Says(said(m.Report()), "error[not-installed]", "![binary]")
	})
}
