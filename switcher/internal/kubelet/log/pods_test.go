package log

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const errorHeader = "E1229 11:52:46.662000    2311 file.go:1] "

func TestRequestsToStopAContainer(t *testing.T) {
	id := strings.Repeat("0f", 32)
	for line, want := range map[string]bool{
		`time="x" level=info msg="StopContainer for \"` + id + `\" with timeout 30 (s)"`:                                    true,
		`time="x" level=info msg="Stopping container: ` + id + ` (timeout: 30s)"`:                                           true,
		`I1229 1 k.go:858] "Killing container with a grace period" pod="a/b" containerID="containerd://` + id + `"`:         true,
		`time="x" level=info msg="Container to stop \"` + id + `\" must be in running or unknown state, current state ..."`: false,
	} {
		var pods Pods
		if pods.Add(line); pods.Stopped(id) != want || pods.LogsStops() != strings.HasPrefix(line, "time=") {
			t.Error(line)
		}
	}
}

func TestDeferredResizeIsNoDenial(t *testing.T) {
	var pods Pods
	pods.Add(`"Pod admission denied" pod="a/resized" reason="OutOfcpu" message="no room" operation="resize"`)
	pods.Add(`"Pod admission denied" pod="a/rejected" reason="OutOfcpu" message="no room"`)
	if pods.Denial("a/resized") != (Denial{}) || pods.Denial("a/rejected") != (Denial{"OutOfcpu", "no room"}) {
		t.Error(pods.denied)
	}
}

func TestEventOfADeferredResizeIsNoDenial(t *testing.T) {
	const denied = `"Pod admission denied" pod="a/b" reason="OutOfcpu" message="no room"`
	for _, lines := range [][]string{{denied + ` operation="resize"`}, {denied, `"Resize cannot be accommodated" pod="a/b" reason="OutOfcpu" message="no room"`}} {
		var pods Pods
		pods.Add(`"Predicate failed on Pod" pod="a/b" err="no room"`)
		for _, line := range lines {
			pods.Add(line)
		}
		pods.Add(`"Event occurred" object="a/b" type="Warning" reason="ResizeDeferred" message="no room"`)
		if pods.Denial("a/b") != (Denial{}) {
			t.Error(lines, pods.denied)
		}
	}
}

func TestMountThatIsNotRetriedHasSucceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods Pods
		pods.Add(errorHeader + `No retries permitted until x (durationBeforeRetry 8s). Error: MountVolume.SetUp failed for volume "v" pod "p" (UID: "u-1") : no driver`)
		for _, want := range []bool{true, false} {
			time.Sleep(9 * time.Second)
			if pods.MountStillFails("u-1") != want || pods.MountError("u-1") != "no driver" {
				t.Error("want", want, pods.mountErrors)
			}
		}
	})
}

func TestLastErrorIsNoStatusPatch(t *testing.T) {
	const cause = errorHeader + `"Error updating node status, will retry" err="failed to patch status \"{\\\"status\\\":{}}\" for node \"node1\": forbidden"` + "\n"
	const noise = errorHeader + `"Failed to update status for pod" err="failed to patch status \"{}\" for pod: not found"` + "\n" +
		errorHeader + `"Error syncing pod, skipping" err="it crashes" pod="a/b"` + "\n"
	if got, want := LastError(cause+noise, ""), `Error updating node status, will retry: failed to patch status for node "node1": forbidden`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// testdata has lines from the journal of switches to these kubelets, on containerd 2.3. The static pod was recreated, and
// the resize of another pod was deferred, which 1.35 logs like a rejection.
func TestRecordedJournals(t *testing.T) {
	for release, want := range map[string]struct{ stopped, denial string }{
		"1.35.6": {"be22187cb8e5f34566d86e1aa24d337f3a2322e30afe0de09be2777e93ec0826", "OutOfcpu"},
		"1.36.3": {"edef1f94690837cce222354e11dc8c77150b240c7adcd47ffbc145a7f5942f34", ""},
	} {
		journal, err := os.ReadFile("testdata/" + release + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		var kubelet, runtime Pods
		for line := range strings.Lines(string(journal)) {
			map[bool]*Pods{true: &runtime, false: &kubelet}[strings.HasPrefix(line, "time=")].Add(line)
		}
		if !kubelet.Stopped(want.stopped) || !runtime.Stopped(want.stopped) || !runtime.LogsStops() || kubelet.Denial("default/resized").Reason != want.denial {
			t.Error(release, kubelet.stopped, runtime.stopped, kubelet.denied)
		}
	}
}
