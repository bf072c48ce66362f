package rollout

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestTheCauseLeadsAJobsOutput(t *testing.T) {
	const refusal = "error[flag]: no such flag\n  hint: remove it\nNothing was changed."
	filler := strings.Repeat("  kube-scheduler  image: old -> new\n", 100)
	for _, c := range []struct{ log, begins string }{
		{"[  0.1s] checking\n" + refusal, refusal},
		{filler + "warning[flag]: deprecated\n" + refusal, refusal},
		{filler + "The switch was undone.", "kube-scheduler  image"},
		{"The switch was undone.\nIt exits.", "The switch was undone."},
	} {
		var listed listedPod
		end := encode(c.log[max(0, len(c.log)-logTail):])
		if err := json.Unmarshal([]byte(`{"status": {"containerStatuses": [{"state": {"terminated": {"message": `+string(end)+`}}}]}}`), &listed); err != nil {
			t.Fatal(err)
		}
		if _, p := podOf(listed); !strings.HasPrefix(p.message, c.begins) {
			t.Errorf("want %q first, got %.100q", c.begins, p.message)
		}
	}
}
