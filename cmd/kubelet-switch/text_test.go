package main

import (
	"strings"
	"testing"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher"
)

func TestLastLineClaimsOnlyWhatIsTrue(t *testing.T) {
	unverified := switcher.Verdict{Findings: []switcher.Finding{{ID: "unverified"}}}
	for want, r := range map[string]switcher.Result{
		"is healthy.":                       {Outcome: switcher.Switched},
		"runs, but is not fully verified":   {Outcome: switcher.Switched, Verdict: unverified},
		"runs, but not every pod does":      {Outcome: switcher.Switched, Verdict: switcher.Verdict{Pods: &switcher.Pods{Rejected: []string{"ns/a"}}}},
		"evicted: ns/a\nThe kubelet was":    {Outcome: switcher.Refused, Verdict: switcher.Verdict{Changed: true}, Evicted: []string{"ns/a"}},
		"v1.33.4 runs, but this node":       {Outcome: switcher.Failed, Running: "v1.33.4"},
		"No kubelet is known to be healthy": {Outcome: switcher.Failed},
	} {
		var text strings.Builder
		(&output{Output: &console.Output{Stdout: &text}}).result(r)
		if !strings.Contains(text.String(), want) || strings.Contains(text.String(), "Nothing was changed") {
			t.Errorf("want %q, got %q", want, &text)
		}
	}
}

func TestAJobEndsWithItsErrors(t *testing.T) {
	var text strings.Builder
	found := []switcher.Finding{{ID: "flag", Severity: "error", Message: "a"}, {ID: "swap", Severity: "warning", Message: "b"}, {ID: "skew", Severity: "error", Message: "c"}}
	(&output{Output: &console.Output{Stdout: &text}, errorsLast: true}).result(switcher.Result{Outcome: switcher.Refused, Verdict: switcher.Verdict{Findings: found}})
	if want := "warning[swap]: b\nerror[flag]: a\nerror[skew]: c\nNothing was changed.\n"; text.String() != want {
		t.Errorf("want %q, got %q", want, &text)
	}
}
