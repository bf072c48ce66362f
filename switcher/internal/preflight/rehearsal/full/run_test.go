package full

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/criproxy"
)

// emptyCluster answers with what passes both for a Node and for a list of no pods.
type emptyCluster struct{}

func (emptyCluster) Fetch(context.Context, string) (json.RawMessage, error) {
	return json.RawMessage(`{"metadata": {}, "status": {}, "items": []}`), nil
}

func TestASlowKubeletGetsTheWholeTimeout(t *testing.T) {
	const limit = 5 * time.Minute
	for name, c := range map[string]struct {
		failsAfter, want time.Duration
	}{"it never gets to the new pod": {time.Hour, limit}, "it gets there late": {time.Minute, 2 * time.Minute}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			r := &rehearsal{output: &output{printed: func(string) {}}, runtime: criproxy.New(), cluster: apiproxy.New(ctx, emptyCluster{}, "node1")}
			_, _ = fmt.Fprintln(r.output, `I0101 00:00:00.000000 1 plugin_manager.go:118] "Starting Kubelet Plugin Manager"`)
			defer time.AfterFunc(c.failsAfter, func() {
				_, _ = fmt.Fprintf(r.output, "E0101 00:00:00.000000 1 pod_workers.go:1] \"Error syncing pod, skipping\" err=\"no space\" pod=%q\n", apiproxy.NewPod)
			}).Stop()
			began := time.Now()
			r.watch(ctx, nil)
			// The kubelet never reports its Node, and that is awaited for as long as the start took.
			if took := time.Since(began); (took - c.want).Abs() > time.Second {
				t.Errorf("%s: stopped after %v, want %v", name, took, c.want)
			}
		})
	}
}
