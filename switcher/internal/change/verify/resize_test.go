package verify

import (
	"testing"
	"time"

	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

func TestPodThatRestartsWithADeferredResizeIsNotRejected(t *testing.T) {
	logged := &log.Pods{}
	logged.Add(`"Pod admission denied" pod="a/b" reason="OutOfcpu" message="no room"`)
	for _, pending := range []bool{false, true} {
		seen := observation{log: logged, pods: map[string]apiserver.Pod{"a/b": {UID: "u", Phase: "Running", ResizePending: pending}}}
		down := &pod{name: "a/b", containers: []*container{{name: "a/b/c", ids: []string{"old"}}}}
		if f := (&workload{}).fateOf(time.Now(), seen, down); (f.kind == rejected) == pending {
			t.Errorf("pending %t: %+v", pending, f)
		}
	}
}
