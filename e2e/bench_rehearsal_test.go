//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"
)

// forget makes the next check start the kubelet, even if it has rehearsed the same one on the same inputs.
const forget = "rm -f /run/kubelet-switch/rehearsed.json"

// unhurried is a time limit that is enough for a guest whose one CPU is kept busy by 110 pods.
const unhurried = " --timeout 20m"

// peaks runs a check, and prints the peak resident memory in kB of the sandbox's processes and of the live kubelet.
const peaks = forget + `; kubelet-switch check` + unhurried + ` >/dev/null & command=$!
	peak() { for p in "$@"; do cat /proc/$p/status; done 2>/dev/null | awk '/^VmHWM/ { sum += $2 } END { print sum + 0 }'; }
	most=0
	while kill -0 $command 2>/dev/null; do
	  now=$(peak $(pgrep -x 'rehearsal|exe')); if [ $now -gt $most ]; then most=$now; fi; sleep 0.5
	done
	echo $most $(peak $(pgrep -o '^kubelet1\.'))`

// workerPeak waits for the worker to end, and prints the peak resident memory in MB of the worker and its journalctl.
const workerPeak = `worker=$(pgrep -of '[h]ook worker'); most=0
	while [ -e /proc/$worker ]; do
	  now=$(cat /proc/$worker/status /proc/$(pgrep -nx journalctl)/status 2>/dev/null | awk '/^VmHWM/ { sum += $2 } END { print int(sum / 1000) }')
	  if [ $now -gt $most ]; then most=$now; fi; sleep 1
	done; echo $most`

// TestBenchRehearsal runs 10 pods, and then 110 or as many as PODS says.
func TestBenchRehearsal(t *testing.T) {
	many, err := strconv.Atoi(cmp.Or(os.Getenv("PODS"), "110"))
	if err != nil {
		t.Fatal("PODS: ", err)
	}
	n := bootReal(t, "1.33")
	n.kubectl("create deployment load --image localhost/pause:1 --replicas 0")
	pods := 0
	for _, wanted := range []int{10, many} {
		for pods < wanted { // a few at a time, or the runtime's calls time out
			pods = min(pods+5, wanted)
			n.kubectl(fmt.Sprint("scale deployment load --replicas ", pods))
			n.awaitRunning(pods)
		}
		benchUseWithPods(n, pods)
		benchCheck(n, pods)
		benchCheckCosts(n)
	}
}

func benchCheck(n node, pods int) {
	var ours, again, baseline []time.Duration
	for range 5 {
		target := n.other()
		n.sh(forget)
		for _, times := range []*[]time.Duration{&ours, &again} {
			start := time.Now()
			d := n.ks(0, "check "+target+unhurried)
			*times = append(*times, time.Since(start))
			n.equal("the pods", fmt.Sprint(d.Pods), fmt.Sprint("&{", pods, " [] [] []}"))
		}
		baseline = append(baseline, plainRestart(n, target))
		fmt.Println("BENCH times so far:", ours, again, baseline)
		time.Sleep(20 * time.Second) // the verification has seen each pod synced, and the kubelet's other first tasks end
	}
	report(fmt.Sprint("full check, ", pods, " pods"), ours, baseline, map[bool]float64{true: 1.5, false: 1}[pods == 10])
	report(fmt.Sprint("second check, ", pods, " pods"), again, baseline, 0.5)
}

func benchCheckCosts(n node) {
	before := len(requests(n))
	var sandbox, live float64
	if _, err := fmt.Sscan(n.sh(peaks), &sandbox, &live); err != nil || sandbox == 0 {
		n.Fatal("no figures of memory: ", err)
	}
	fmt.Printf("BENCH memory of the sandbox %.0f MB, of the live kubelet %.0f MB: %.2fx, aim 2\n", sandbox/1e3, live/1e3, sandbox/live)
	made := requests(n)[before:]
	fmt.Printf("BENCH API requests of one full check: %d\n", len(made))
	for _, r := range made {
		fmt.Println("BENCH  ", r)
	}
}

func benchUseWithPods(n node, pods int) {
	before, target, watch := len(requests(n)), n.other(), n.watchNode()
	s := n.reach("use --rehearsal config "+target+unhurried, "restarting")
	watch.until("True v" + target)
	healthy := time.Now()
	worker := n.sh(workerPeak)
	n.contains(n.end(s, 0), fmt.Sprint(pods, " kept"))
	fmt.Printf("BENCH use without a full rehearsal, %d pods: returns %s after the Node is Ready, %d API requests, worker %s MB\n",
		pods, time.Since(healthy).Round(100*time.Millisecond), len(requests(n))-before, worker)
	watch.kill()
}
