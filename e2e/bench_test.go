//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// The benchmarks report each figure with its baseline and its aim. A missed aim is printed, and fails no test.

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func report(what string, ours, baseline []time.Duration, aim float64) {
	ratio := float64(median(ours)) / float64(median(baseline))
	fmt.Printf("BENCH %-28s %9s  baseline %9s  %5.2fx  aim %.2fx  %s\n", what, median(ours).Round(100*time.Microsecond),
		median(baseline).Round(100*time.Microsecond), ratio, aim, map[bool]string{true: "ok", false: "MISS"}[ratio <= aim])
}

// compare alternates the two commands, so that a machine that speeds up or slows down favours neither.
func compare(n node, what string, aim float64, rounds int, ours, baseline func() *exec.Cmd) {
	var times [2][]time.Duration
	for round := -2; round < rounds; round++ { // two to warm up
		for _, i := range [][]int{{0, 1}, {1, 0}}[round&1] {
			cmd := []func() *exec.Cmd{ours, baseline}[i]()
			start := time.Now()
			if n.must(cmd); round >= 0 {
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	report(what, times[0], times[1], aim)
}

// peakMB returns the peak memory of a command or one of its children. It uses time(1), since the peak of a process
// includes its parent's memory at the fork.
func peakMB(n node, cmd *exec.Cmd) float64 {
	timed := exec.Command("sh", append([]string{"-c", `/usr/bin/time -f %M "$@" 2>&1 >/dev/null`, "-"}, cmd.Args...)...)
	timed.Env = cmd.Env
	said := strings.Fields(n.must(timed))
	kilobytes, err := strconv.ParseFloat(said[len(said)-1], 64)
	if err != nil {
		n.Fatal(err)
	}
	return kilobytes * 1024 / 1e6
}

func TestBenchNative(t *testing.T) {
	n := node{t}
	root := realTree(n)
	program, _ := filepath.Abs(product)
	// The shell loader and kubelet-switch's loader, both on the same tree.
	n.must(exec.Command("bash", "-ec", `sed -i -E "s,/(etc|usr)/,$1&," "$1/usr/bin/kubelet"; cp "$2" "$1/kubelet"`, "-", root, program))
	command := func(args ...string) func() *exec.Cmd {
		return func() *exec.Cmd {
			cmd := exec.Command(args[0], args[1:]...)
			cmd.Env = append(os.Environ(), "KUBELET_SWITCH_ROOT="+root, "KUBELET_SWITCH_API_VERSION=1.34")
			return cmd
		}
	}
	uncached := func(next func() *exec.Cmd) func() *exec.Cmd {
		return func() *exec.Cmd {
			_ = os.RemoveAll(root + "/var/cache")
			return next()
		}
	}
	loop := command("sh", "-c", `for k in "$0"/usr/bin/kubelet1.*; do "$k" --version; done`, root)
	compare(n, "kubelet --version", 1.10, 300, command(root+"/kubelet", "--version"), command(root+"/usr/bin/kubelet", "--version"))
	compare(n, "check", 4, 30, uncached(command(program, "check", "1.34")), command(root+"/usr/bin/kubelet1.34", "--version"))
	compare(n, "list, first run", 0.75, 10, uncached(command(program, "list")), loop)
	compare(n, "list, second run", 0.1, 10, command(program, "list"), loop)

	info, err := os.Stat(program)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Printf("BENCH size %.1f MB, aim 22; peak memory of list %.1f MB, aim 30\n", float64(info.Size())/1e6, peakMB(n, command(program, "list")()))

	noKubelet := func() *exec.Cmd {
		cmd := exec.Command(program, "hook", "zypp")
		cmd.Stdin = strings.NewReader("PLUGINBEGIN\n\n\x00COMMITBEGIN\n\n{}\x00COMMITEND\n\n{}\x00PLUGINEND\n\n\x00_DISCONNECT\n\n\x00")
		return cmd
	}
	var times []time.Duration
	for range 50 {
		start := time.Now()
		n.must(noKubelet())
		times = append(times, time.Since(start))
	}
	fmt.Printf("BENCH hook zypp, no kubelet touched: %s, aim 50ms\n", median(times).Round(100*time.Microsecond))
}

func TestBenchNode(t *testing.T) {
	n := bootInstalled(t)
	n.run("use", benchUse)
	n.run("undo", benchUndo)
	n.run("requests", countRequests)
}

// benchUse has one pod without probes. The node is healthy once the Node is Ready on the target.
func benchUse(n node) {
	n.pod("bystander", podSpec)
	var afterHealthy, ours, checks, baseline []time.Duration
	// In pairs, so that both upgrade and downgrade.
	for i := range 8 {
		target := n.other()
		if i%4 == 1 || i%4 == 2 {
			baseline = append(baseline, plainRestart(n, target))
			continue
		}
		start, watch := time.Now(), n.watchNode()
		s := n.reach("use "+target, "restarting")
		restart := time.Now()
		watch.until("True v" + target)
		healthy := time.Now()
		n.end(s, 0)
		afterHealthy, ours, checks = append(afterHealthy, time.Since(healthy)), append(ours, time.Since(restart)), append(checks, restart.Sub(start))
		watch.kill()
	}
	round := func(times []time.Duration) time.Duration { return median(times).Round(100 * time.Millisecond) }
	fmt.Printf("BENCH use returns %s after the node is healthy, aim 15s\n", round(afterHealthy))
	fmt.Printf("BENCH use takes %s before its restart and %s after it; a plain restart takes %s\n", round(checks), round(ours), round(baseline))
	n.equal("the unit's processes", n.sh("cat /sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs"), n.pid())
}

// plainRestart is the baseline: an edit, a restart, and the wait for Ready.
func plainRestart(n node, target string) time.Duration {
	defer n.unguard()()
	watch := n.watchNode()
	n.stream("ssh", "echo go; sed -i 's/^KUBELET_VER=.*/KUBELET_VER="+target+"/' "+sysconfig+"; systemctl restart kubelet").until("go")
	start := time.Now()
	if !watch.until("True v" + target) {
		n.Fatal("the watch ended: ", &watch.text)
	}
	took := time.Since(start)
	watch.kill()
	n.settled(target)
	return took
}

// unguard keeps kubelet-switch from running at all, until the returned function lets it verify the kubelet that runs then.
func (n node) unguard() (guard func()) {
	n.idle()
	const dropIns = "/run/systemd/system/kubelet-switch-start.service.d" // a mask in /run would not hide a unit in /etc
	n.sh("systemctl stop kubelet-switch-boot.path kubelet-switch-boot.timer; mkdir " + dropIns +
		`; printf '[Unit]\nConditionPathExists=/none\n' >` + dropIns + "/off.conf; systemctl daemon-reload")
	return func() {
		n.sh("rm -r " + dropIns + "; systemctl daemon-reload; systemctl start kubelet-switch-boot.service kubelet-switch-boot.path")
		n.idle()
	}
}

// gap returns for how long a script leaves the node without a kubelet.
func (n node) gap(script string) time.Duration {
	ms, err := strconv.Atoi(n.sh("gap.sh '" + script + "'"))
	if err != nil {
		n.Fatal(err)
	}
	return time.Duration(ms) * time.Millisecond
}

// benchUndo forces switches to real kubelets that fail: one on its flags, as most do, and one only when
// it connects to its runtime.
func benchUndo(n node) {
	n.lab("put", "testdata/gap.sh", "/usr/local/bin/")
	n.keep(sysconfig)
	n.restartOn("1.33", "-v=2 --register-schedulable=true") // 1.34 has dropped that flag
	gap := func(script string) time.Duration {
		defer n.settled("1.33")
		return n.gap(script)
	}
	failed, baseline := map[string][]time.Duration{}, []time.Duration{}
	for range 3 {
		for _, target := range []string{"1.34", "1.23"} {
			failed[target] = append(failed[target], gap("kubelet-switch use --force "+target))
			n.lastIs("use " + target + " rolled-back")
			n.Log(failed[target][len(failed[target])-1], ": ", n.last().Error)
		}
		baseline = append(baseline, gap("systemctl restart kubelet")+gap("systemctl restart kubelet"))
	}
	report("no kubelet, dies on a flag", failed["1.34"], baseline, 1.5)
	report("no kubelet, dies late", failed["1.23"], baseline, 1.5)
}

// bounded matches the list requests whose size does not grow with the cluster.
var bounded = regexp.MustCompile("node1|/csidrivers|/runtimeclasses")

func countRequests(n node) {
	before := len(requests(n))
	n.ks(0, "use "+n.other())
	made := requests(n)[before:]
	fmt.Printf("BENCH API requests of one switch: %d\n", len(made))
	for _, r := range made {
		if fmt.Println("BENCH  ", r); (strings.HasPrefix(r, "list") || strings.HasPrefix(r, "watch")) && !bounded.MatchString(r) {
			n.Error("this is about more than the node: ", r)
		}
	}
}

// requests returns the product's API requests, from the API server's audit log.
func requests(n node) (made []string) {
	log, err := os.ReadFile(labDir("run", "audit1.log"))
	if err != nil {
		n.Fatal(err)
	}
	for line := range strings.Lines(string(log)) {
		var event struct{ Verb, RequestURI, UserAgent string }
		if json.Unmarshal([]byte(line), &event) == nil && event.UserAgent == "kubelet-switch" {
			made = append(made, event.Verb+" "+event.RequestURI)
		}
	}
	return made
}
