package engine_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// rehearsalFinding plans a switch to 1.34, and returns its one finding about the rehearsals. If configErr or configOutput
// is set, that is how each config rehearsal ends.
func rehearsalFinding(m *machine, unattended bool, run standIn, configOutput string, configErr error) (plan.Plan, finding.Finding) {
	e := fully(m, run)
	e.Observer.Limit = time.Minute
	if configOutput != "" || configErr != nil {
		e.Observer.Run = func(context.Context, sandbox.Spec, time.Duration) (string, error) { return configOutput, configErr }
	}
	_, p, err := e.Plan(m.T.Context(), m.State(), plan.Goal{Version: "1.34"}, engine.Rules(options{Unattended: unattended}))
	found := slices.DeleteFunc(slices.Clone(p.Findings), func(f finding.Finding) bool { return f.ID != finding.Rehearsal })
	if err != nil || len(found) != 1 {
		m.T.Fatal(configErr, err, testnode.JSON(m, p.Verdict))
	}
	return p, found[0]
}

func TestKubeletThatIsNotUnderstood(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		for _, configOutput := range []string{"", "[info] hello\n"} {
			for _, unattended := range []bool{false, true} {
				p, f := rehearsalFinding(m, unattended, always(judge.Outcome{NotUnderstood: true}), configOutput, nil)
				if p.OK == unattended || p.Pods != nil || p.Rehearsal == plan.FullRehearsal || !strings.Contains(f.Message, "kubelet 1.34 is not understood") {
					t.Errorf("unattended %t: %+v", unattended, p.Verdict)
				}
			}
		}
	})
}

func TestDeniedSandboxRefusesNothing(t *testing.T) {
	testnode.Run(t, func(m *machine) {
		denied := func(full.Spec) (judge.Outcome, error) {
			return judge.Outcome{}, fmt.Errorf("%w: %w", full.ErrUnavailable, fs.ErrPermission)
		}
		// Without a sandbox the kubelet is executed directly. Its file holds only a version, so that must be denied too.
		testtree.Must(m.T, os.Chmod(m.Roots.Data+"/usr/bin/kubelet1.34", 0o600))
		for _, configErr := range []error{nil, fmt.Errorf("%w: %w", sandbox.ErrUnavailable, fs.ErrPermission)} {
			if p, f := rehearsalFinding(m, true, denied, "", configErr); !p.OK || f.Severity != finding.Warning || p.Pods != nil {
				t.Errorf("%v: %+v", configErr, p.Verdict)
			}
		}
	})
}
