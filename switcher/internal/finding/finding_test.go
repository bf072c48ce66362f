package finding

import (
	"slices"
	"strings"
	"testing"
)

func TestWaive(t *testing.T) {
	found := []Finding{Workload.Info(""), Swap.Error(""), Swap.Warning(""), Skew.Error(""), Binary.Error("")}
	ignored := Finding{ID: Swap, Severity: Warning, Ignored: true}
	if got := Waive(found, []ID{Swap, Binary}); !slices.Equal(got, []Finding{found[3], found[4], ignored, found[2], found[0]}) {
		t.Errorf("got %+v", got)
	}
	for _, id := range IDs {
		if forced := OK(Waive([]Finding{id.Error("")}, IDs)); forced == slices.Contains([]ID{NotInstalled, Binary, Sysconfig, Unsupported, Signature}, id) {
			t.Errorf("%s can be forced: %t", id, forced)
		}
	}
}

func TestAHintNamesOnlyTheFlagsThatWereNotGiven(t *testing.T) {
	for given, want := range map[[2]bool]string{{}: "add --drain --fix,", {true, false}: "add --fix,", {false, true}: "add --drain,", {true, true}: "once no pod"} {
		if got := ToSetAside(given[0], given[1]); !strings.HasPrefix(got, want) {
			t.Errorf("with drain and fix %v: got %q", given, got)
		}
	}
}

func TestOnlyAMarkedMessageIsPublic(t *testing.T) {
	for _, id := range IDs {
		f := id.Error("it quotes hunter22")
		if f.Public() == "" || strings.Contains(f.Public(), "hunter22") || f.Plain().Public() != f.Message {
			t.Errorf("%s is %q in public", id, f.Public())
		}
	}
}
