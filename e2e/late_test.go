//go:build e2e

package e2e

import (
	"strings"
	"testing"
)

func TestFullLateRuntime(t *testing.T) {
	n := bootReal(t, "1.33")
	n.run("a boot on a new selection and a good edit", lateAtBoot)
	n.run("the network is late", lateNetwork)
	n.run("the runtime restarts during a switch", lateInSwitch)
	n.run("the clock is set forward", clockSteps("+10 minutes", "-10 minutes"))
	n.run("a restart during the soak", restartInSoak)
	n.run("the package of the selected kubelet is gone at boot", bootsOnCopy)
}

// lateBy makes the next boots run a command in the background, after a delay in seconds.
func (n node) lateBy(seconds, command string) {
	const unit = "/etc/systemd/system/late.service"
	n.write(unit, "[Service]\nExecStart=/bin/sh -c 'sleep "+seconds+"; "+command+"'\n[Install]\nWantedBy=multi-user.target\n")
	n.sh("systemctl -q enable late; sync")
	n.Cleanup(func() { n.sh("systemctl -q disable late; rm " + unit + "; sync") })
}

func (n node) awaitRuntime() {
	n.await("the runtime", func() bool { _, code := n.try("systemctl -q is-active containerd"); return code == 0 })
	n.settled(n.selected())
}

func (n node) nothingUndone(since entry) {
	n.Helper()
	history := n.ks(0, "history").History
	for i := len(history) - 1; i >= 0 && history[i] != since; i-- {
		n.equal("the outcome of "+history[i].Trigger+" "+history[i].To+" "+history[i].Error, history[i].Outcome, "switched")
	}
}

func lateAtBoot(n node) {
	n.ks(0, "use --no-restart --rehearsal config 1.34")
	n.sh(appendConfig(`maxPods: 50\n`))
	since := n.last()
	// Longer than --timeout, which the settings shorten.
	n.write(settings, "KUBELET_SWITCH_TIMEOUT=60s\n")
	n.Cleanup(func() { n.sh("rm " + settings) })
	n.lateBy("80", "systemctl unmask containerd; systemctl start containerd")
	n.sh("systemctl -q mask containerd; sync")
	n.powerCycle()
	n.awaitRuntime()
	n.idle()
	n.nothingUndone(since)
	n.awaitOn("1.34")
	n.equal("the Node's pods", n.maxPods(), "50")
}

func lateNetwork(n node) {
	minor, since := n.selected(), n.last()
	n.Cleanup(func() { n.ks(0, "restart --rehearsal config") })
	n.keep(config)
	n.sh(appendConfig(`address: 192.0.2.77\n`))
	n.lateBy("100", "ip address add 192.0.2.77/32 dev lo")
	n.powerCycle()
	n.await("the address", func() bool { return strings.Contains(n.sh("ip address"), "192.0.2.77") })
	n.idle()
	n.nothingUndone(since)
	n.awaitOn(minor)
	n.contains(n.sh("cat "+config), "192.0.2.77")
}

func lateInSwitch(n node) {
	target := n.other()
	n.dropIn("if rm /run/once; then systemctl mask --runtime containerd; systemctl kill containerd; " +
		"systemd-run --on-active=30 --timer-property=AccuracySec=1 sh -c \"systemctl unmask --runtime containerd; systemctl restart containerd\"; fi")
	n.sh("touch /run/once")
	n.Cleanup(n.awaitRuntime)
	n.contains(n.ks(0, "use --rehearsal config "+target).text, "container runtime")
	n.on(target)
}

func clockSteps(step, back string) func(node) {
	return func(n node) {
		target := n.other()
		// Step the clock just after the kubelet starts, so that its start seems later than everything that it posts.
		s := n.reach("use --rehearsal config --timeout 60s "+target, "restarting")
		n.sh("until curl -so /dev/null 127.0.0.1:10248; do sleep 0.1; done; date -s '" + step + "' >/dev/null")
		n.end(s, 0)
		target = n.other()
		s = n.reach("use --rehearsal config --timeout 60s "+target, "runs; waiting")
		n.sh("date -s '" + back + "' >/dev/null")
		n.end(s, 0)
		n.awaitOn(target)
	}
}

func restartInSoak(n node) {
	target := n.other()
	s := n.reach("use --rehearsal config --soak 50s "+target, "watching it for")
	n.sh("sleep 35; systemctl restart kubelet")
	n.end(s, 0)
	n.on(target)
	// The soak continued instead of starting over, so the new process is younger than the whole soak.
	n.sh(`[ "$(ps -o etimes= -p ` + n.pid() + `)" -lt 50 ]`)
}

func bootsOnCopy(n node) {
	n.start("1.34")
	n.sh("mv /usr/bin/kubelet1.34 /root/; sync")
	n.powerCycle()
	n.idle()
	n.equal("the kubelet", n.sh("readlink /proc/$(systemctl show -P MainPID kubelet)/exe"), stored+"/v1.34.3/kubelet")
	n.contains(n.sh(notice), "stays on")
}
