package state

import (
	"encoding/json"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheManualDrawsExactlyTheseTransitions(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/internals/states.md")
	if err != nil {
		t.Fatal(err)
	}
	var drawn, want []string
	for _, m := range regexp.MustCompile(`(?m)^ +(\w+ --> \w+)`).FindAllStringSubmatch(string(manual), -1) {
		drawn = append(drawn, m[1])
	}
	for from, next := range Transitions {
		for _, to := range next {
			want = append(want, strings.ReplaceAll(string(from), "-", "_")+" --> "+strings.ReplaceAll(string(to), "-", "_"))
		}
	}
	slices.Sort(want)
	slices.Sort(drawn)
	if !slices.Equal(drawn, want) {
		t.Errorf("drawn:\n%s\nwant:\n%s", strings.Join(drawn, "\n"), strings.Join(want, "\n"))
	}
}

func TestATransitionThatIsNotListedIsLoggedAsAnError(t *testing.T) {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))
	if LogTransition(logger, Checking, Prepared); strings.Contains(log.String(), "ERROR") {
		t.Error(log.String())
	}
	if LogTransition(logger, Prepared, Verifying); !strings.Contains(log.String(), "level=ERROR") {
		t.Error(log.String())
	}
}

func TestNamedStatesAreStoredInFormat1(t *testing.T) {
	for want, r := range map[string]Record{
		`"blameless":true}`:             {Phase: Undoing, Fault: OutsideFault},
		`"aborted":true}`:               {Phase: Ended, Fault: DiskFault},
		`"aborted":true,"denied":true}`: {Phase: Ended, Fault: PermissionFault},
		`"phase":"undoing"`:             {Phase: Restoring, LastGoodChanges: []Change{{Path: "/f"}}},
	} {
		data, err := json.Marshal(r)
		var back Record
		if err != nil || json.Unmarshal(data, &back) != nil || !strings.Contains(string(data), want) || back.Phase != r.Phase || back.Fault != r.Fault {
			t.Errorf("want %s in %s, which reads as %s, %d: %v", want, data, back.Phase, back.Fault, err)
		}
	}
}
