package engine_test

import (
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestCallerGetsWarningsBeforeTheRestartAndTheWorkersLog(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		m.Pods = []*testnode.Pod{{Name: "web"}}
		var heard strings.Builder
		o := options{Log: &heard, Progress: func(step string) { heard.WriteString(step + "\n") }}
		o.BeforeSwitch = func(v plan.Verdict) { heard.WriteString("early: " + testnode.Findings(v.Findings) + "\n") }
		_, err := m.Engine().Delegate(m.T.Context(), testnode.Job("1.34", o))
		testtree.Must(t, err)
		m.AwaitWorkers()
		_, afterWarnings, _ := strings.Cut(heard.String(), "early: ")
		before, after, _ := strings.Cut(afterWarnings, "restarting with kubelet 1.34")
		m.Says(before, "asks for a drain", "from=checking to=prepared")
		m.Says(after, "from=verifying to=switched")
		m.Says(heard.String(), "msg=verdict target=1.34 passes=true", "msg=finding severity=warning id=workload")
	})
}
