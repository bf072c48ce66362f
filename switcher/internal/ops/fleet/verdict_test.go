package fleet

import (
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/finding"
)

func TestVerdictIsBounded(t *testing.T) {
	for _, message := range []string{"short\nand a second line", strings.Repeat("ü", 5000), strings.Repeat("\x01<", 5000)} {
		found := append(slices.Repeat([]finding.Finding{finding.Flag.Error(message)}, 100), finding.Skew.Info("not worth the room"))
		text, err := Verdict{Target: "1.35", Time: time.Now(), Kubelet: "v1.34.3"}.Encode(found)
		v, parseErr := ParseVerdict(text)
		if err != nil || parseErr != nil || len(v.Findings) == 0 || len(v.Findings)+v.More != 100 || strings.Contains(text, "second line") {
			t.Errorf("%v, %v: %s", err, parseErr, text)
		}
	}
}

// Later releases must still read this format.
func TestFormat1(t *testing.T) {
	v, err := ParseVerdict(`{"format":1,"target":"1.35","time":"2026-12-01T10:00:00Z","ready":true,"findings":[{"id":"pod-restart","severity":"warning","message":"m"}],
		"pods":{"restarted":2,"rejected":0},"kubelet":"v1.34.3","setup":"0123","apiVersion":"1.35","unknown":1}`)
	if err != nil || !v.Ready || v.Pods.Restarted != 2 || v.APIVersion.String() != "1.35" || v.Findings[0].ID != finding.PodRestart || v.Setup != "0123" {
		t.Errorf("%v, %+v", err, v)
	}
}

func TestDamagedVerdicts(t *testing.T) {
	const head = `{"format":1,"target":"1.35","time":"2026-12-01T10:00:00Z"`
	for _, text := range []string{
		"yes", "null", "[]", head, head + `,"ready":"yes"}`, head + `,"format":2}`, head + `,"target":"latest"}`,
		head + `,"ready":true,"findings":[{"severity":"error"}]}`, head + `,"kubelet":"` + strings.Repeat("a", MaxVerdictSize) + `"}`,
	} {
		if v, err := ParseVerdict(text); err == nil || v.Ready {
			t.Errorf("%.80s is taken", text)
		}
	}
}
