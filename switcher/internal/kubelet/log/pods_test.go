package log

import (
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
