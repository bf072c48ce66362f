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

func edges[S ~string](t Transitions[S]) (all []string) {
	id := func(s S) string { return t.Name + "_" + strings.ReplaceAll(string(s), "-", "_") }
	for from, next := range t.Next {
		for _, to := range next {
			all = append(all, id(from)+" --> "+id(to))
		}
	}
	return all
}

func TestTheManualDrawsExactlyTheseTransitions(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/states.md")
	if err != nil {
		t.Fatal(err)
	}
	var drawn []string
	for _, m := range regexp.MustCompile(`(?m)^ +((switch|boot|update)_\w+ --> (switch|boot|update)_\w+)`).FindAllStringSubmatch(string(manual), -1) {
		if m[2] == m[3] {
			drawn = append(drawn, m[1])
		}
	}
	want := slices.Concat(edges(Switches), edges(Boots), edges(Updates))
	slices.Sort(want)
	slices.Sort(drawn)
	if !slices.Equal(drawn, want) {
		t.Errorf("drawn:\n%s\nwant:\n%s", strings.Join(drawn, "\n"), strings.Join(want, "\n"))
	}
}

func TestATransitionThatIsNotListedIsLoggedAsAnError(t *testing.T) {
	var log strings.Builder
	boot := Boots.Track(slog.New(slog.NewTextHandler(&log, nil)), BootWaiting)
	boot.Enter(BootResuming)
	if strings.Contains(log.String(), "ERROR") {
		t.Error(log.String())
	}
	boot.Enter(BootVerified)
	if !strings.Contains(log.String(), "level=ERROR") || boot.Now != BootVerified {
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
