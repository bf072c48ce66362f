//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

type mishap string

const (
	killCommand mishap = "kill the command"
	killWorker  mishap = "kill the worker"
	killBoth    mishap = "kill the command and the worker"
	cutPower    mishap = "cut the power"
)

const (
	pkillCommand = "pkill -KILL -f '^kubelet-switch use'"
	pkillWorker  = "pkill -KILL -f '^/var/lib/kubelet-switch/worker hook'"
)

func (n node) powerCycle() {
	n.lab("powercut")
	n.lab("boot")
}

// round injects a mishap into a switch, a delay after its progress shows step. The node must recover by itself, and
// the history must record the outcome.
func (n node) round(m mishap, target, step string, delay time.Duration) {
	from, earlier := n.selected(), n.last()
	file := n.sh("sync; cat " + sysconfig)
	s := n.reach("use "+target, step)
	time.Sleep(delay)
	good := target != diesOnStart && target != diesLater
	switch m {
	case killCommand:
		n.try(pkillCommand)
		if step == "restarting" && delay == 0 {
			if d, _ := n.ksAny("status"); d.UnderWay == nil || d.UnderWay.To != target {
				n.Fatal("status does not show the switch: ", d.text)
			}
		}
	case killWorker:
		if _, missed := n.try(pkillWorker); missed != 0 && delay == 0 {
			n.Fatal("there was no worker to kill")
		}
		n.end(s, map[bool]int{true: 0, false: 4}[good])
		if delay == 0 { // systemd, not the command, must have resumed the switch
			n.contains(n.sh("journalctl -u kubelet-switch-worker-"+n.last().ID+".service"), "Scheduled restart job")
		}
	case killBoth:
		n.sh(pkillCommand + "; " + pkillWorker)
	case cutPower:
		n.powerCycle()
	}
	n.idle()
	last, want := n.last(), from
	switch {
	case last == earlier && m == cutPower && step == "checking": // the power was cut before the switch was recorded
	case last == earlier || last.From != from || last.To != target:
		n.Fatalf("the history lacks the switch from %s to %s, and ends with %+v", from, target, last)
	case good && last.Outcome == "switched":
		want = target
	case good || last.Outcome != "rolled-back":
		n.Fatalf("the switch ended as %+v", last)
	}
	n.Logf("%s to %s: the history has %+v", from, target, last)
	n.awaitOn(want)
	n.equal("the file", n.sh("cat "+sysconfig), strings.Replace(file, from, want, 1))
	n.equal("what is left over", n.sh("find /etc /var/lib/kubelet -xdev -name '*.kubelet-switch-*' -o -name 'kubelet-switch-resume*'"), "")
	if d := n.ks(0, "status"); d.UnderWay != nil {
		n.Fatal("a switch is still under way: ", d.text)
	}
}

func TestFullMishaps(t *testing.T) {
	n := bootInstalled(t)
	for _, m := range []mishap{killCommand, killWorker, cutPower} {
		for _, delay := range []time.Duration{0, 7 * time.Second} {
			n.run(fmt.Sprintf("%s %s after the restart, good target", m, delay), func(n node) { n.round(m, n.other(), "restarting", delay) })
		}
		for _, step := range []string{"kubelet 1.31 runs", "undoing"} {
			n.run(fmt.Sprintf("%s at %s, broken target", m, step), func(n node) { n.round(m, diesLater, step, 0) })
		}
	}
	// With no command left to take over, systemd alone must finish the switch.
	n.run(string(killBoth)+", good target", func(n node) { n.round(killBoth, n.other(), "restarting", 0) })
	n.run(string(killBoth)+", broken target", func(n node) { n.round(killBoth, diesLater, "kubelet 1.31 runs", 0) })
}

// TestSoak reads its random seed from SEED.
func TestSoak(t *testing.T) {
	seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	random, n := rand.New(rand.NewPCG(seed, 1)), bootInstalled(t)
	n.workload("Deployment", "web")
	n.staticPod("static", podSpec)
	for i := range 30 {
		m, target := []mishap{killCommand, killWorker, cutPower}[i%3], []string{"", "", diesOnStart, diesLater}[random.IntN(4)]
		delay := time.Duration(1+random.IntN(18000)) * time.Millisecond
		n.run(fmt.Sprintf("%d %s after %s", i+1, m, delay), func(n node) {
			if target == "" {
				target = n.other()
			}
			n.round(m, target, "checking", delay)
			n.await("both pods to run", func() bool { return n.sh("pgrep -cf '^/bin/busybox sleep' || true") == "4" }) // each has a sandbox
		})
	}
}
