//go:build e2e

package e2e

import "testing"

const (
	healthCheck = "/usr/libexec/health-checker/kubelet-switch check"
	nextBoot    = "btrfs subvolume get-default / | cut -d' ' -f2"
	// newest is the folder of the last snapshot that was made.
	newest = "$(ls -vd /.snapshots/* | tail -1)/snapshot"
)

func TestFullSnapshots(t *testing.T) {
	n := bootPackaged(t, true)
	n.zypper("in kubelet-switch")
	n.lab("put", "testdata/snapshots.sh", "/usr/local/bin/")
	n.ks(0, "use --rehearsal config 1.32")
	n.sh("snapshots.sh setup")
	n.reboot()
	n.settled("1.32")
	n.finds(n.ks(0, "install"), "warning", "config", "read-only")

	n.run("a broken kubelet", brokenInSnapshot)
	n.run("a snapshot's kubelet is rehearsed fully", rehearsedInSnapshot)
	n.run("the plugin runs out of time", pluginIsLate)
	n.run("a good kubelet", goodInSnapshot)
	n.run("an overwritten selection, and a removed kubelet", repairsInSnapshot)
	n.run("an overlay on /etc", overlaidSnapshot)
	n.run("the veto", vetoes)
	n.run("an operator's choice, and apply", choosesAndApplies)
	n.run("health-checker rolls back a snapshot that can run no kubelet", failsEachBoot)
}

func (n node) reboot() {
	n.Helper()
	n.sh("sync")
	n.powerCycle()
	n.sh(healthCheck)
	n.idle()
}

// inSnapshot runs a transaction, which must leave the running system alone.
func (n node) inSnapshot(script, selects string) string {
	n.Helper()
	live := func() string {
		return n.pid() + n.sh("ls /usr/bin/kubelet*; cat "+sysconfig+"; stat -c %y "+sysconfig+" /var/lib/kubelet-switch/*")
	}
	n.idle()
	before := live()
	out := n.sh(script + " 2>&1")
	n.equal("the live system", live(), before)
	n.contains(n.sh("cat "+newest+sysconfig), "KUBELET_VER="+selects)
	return out
}

func brokenInSnapshot(n node) {
	// The stand-in would not pass the full rehearsal.
	n.write(settings, "KUBELET_SWITCH_ON_UPDATE=follow\nKUBELET_SWITCH_REHEARSAL=config\n")
	n.inSnapshot("snapshots.sh update in kubernetes1.33-kubelet=1.33.99", "1.33")
	n.reboot()
	n.lastIs("boot 1.33 rolled-back")
	n.awaitOn("1.32")
}

const goodKubelet = "snapshots.sh update in --oldpackage kubernetes1.33-kubelet=1.33.4-1"

func rehearsedInSnapshot(n node) {
	n.policy("follow")
	n.hideFault()
	journal := n.journal("-t kubelet-switch")
	n.inSnapshot(goodKubelet, "1.32")
	n.contains(journal(), "does not select kubelet 1.33", "fails at startup", "10MB")
	n.sh("snapshots.sh rollback")
}

// pluginIsLate freezes the kubelet of the full rehearsal.
func pluginIsLate(n node) {
	n.policy("follow")
	n.sh("systemd-run -q --unit freezer sh -c 'until pkill -STOP -x rehearsal; do sleep 0.5; done'")
	n.Cleanup(func() { n.try("systemctl stop freezer") })
	n.contains(n.inSnapshot("NO_TUKIT=1 "+goodKubelet, "1.32"), "was not checked")
	n.equal("what is left of the rehearsal", n.sh("systemctl list-units --no-legend 'kubelet-switch*.scope'; find "+newest+"/etc/sysconfig -name '.kubelet*'"), "")
	n.sh("snapshots.sh rollback")
}

func goodInSnapshot(n node) {
	n.policy("follow")
	n.inSnapshot("NO_PLUGIN=1 "+goodKubelet, "1.33")
	n.finds(n.ks(3, "use 1.32"), "error", "pending-snapshot", "selects 1.33")
	n.reboot()
	n.awaitOn("1.33")
	n.idle()
	n.equal("the last switch", n.last().To+" "+n.last().Outcome, "1.33 switched") // in a slow guest, the gate leaves it to the reconciler
}

const otherCommon = "snapshots.sh update in kubernetes1.32-kubelet-common=1.32.3-2"

func repairsInSnapshot(n node) {
	n.policy("notify")
	n.inSnapshot("NO_PLUGIN=1 "+otherCommon, "1.33")
	n.inSnapshot("snapshots.sh update rm kubernetes1.33-kubelet", "1.33\nKUBELET_EXTRA_ARGS=\"-v=2\"\nKUBELET_PIN=v1.33.4")
	n.finds(n.ks(3, "use 1.33"), "error", "pending-snapshot", "has no /usr/bin/kubelet1.33")
	n.sh("snapshots.sh rollback")
}

// overlaidSnapshot uses only zypper's plugin, as before transactional-update 4.7.
func overlaidSnapshot(n node) {
	n.sh("OVERLAY=1 NO_TUKIT=1 " + otherCommon + "; snapshots.sh rollback")
	n.contains(n.sh("cat /var/lib/overlay/*/etc/sysconfig/kubelet"), "KUBELET_VER=1.33")
	n.sh("test ! -e " + newest + sysconfig)
}

// keepNoCopies makes it impossible to store a kubelet, until the test ends.
func (n node) keepNoCopies() {
	n.sh("systemctl stop kubelet-switch-boot.path; rm -r " + stored + "; touch " + stored + "; systemctl start kubelet-switch-boot.path")
	n.Cleanup(func() { n.sh("rm " + stored) })
}

func vetoes(n node) {
	n.keepNoCopies()
	const tooNew = "snapshots.sh update in -- kubernetes1.34-kubelet -kubernetes1.32-kubelet -kubernetes1.33-kubelet"
	n.inSnapshot(tooNew, "1.33")
	n.sh("snapshots.sh rollback")
	n.write(settings, "KUBELET_SWITCH_VETO=yes\n")
	next := n.sh(nextBoot)
	n.sh(tooNew)
	n.equal("the next boot's snapshot", n.sh(nextBoot), next)
	n.finds(n.ks(0, "status"), "warning", "veto", "too new")
	n.contains(n.sh(notice), "vetoed", "too new")
	n.contains(n.sh("kubelet-switch status -o prometheus"), "kubelet_switch_update_vetoed 1")
	n.contains(n.get("events -A --field-selector reason=KubeletUpdateVetoed", "{.items[*].type} {.items[*].message}"), "Warning", "too new")
	n.sh(otherCommon + "; snapshots.sh rollback")
	n.equal("the notice", n.sh(notice), "")
	n.contains(n.sh("kubelet-switch status -o prometheus"), "kubelet_switch_update_vetoed 0")
}

func choosesAndApplies(n node) {
	n.policy("notify")
	apply := func(n node) {
		n.sh("snapshots.sh apply")
		n.idle()
	}
	pid := n.pid()
	n.sh("snapshots.sh run true")
	apply(n)
	n.equal("the kubelet", n.pid(), pid)
	n.ks(0, "status")

	n.policy("follow")
	out := n.inSnapshot(`snapshots.sh run '
		rpm -U $(find /media/repo -name "kubernetes1.32-kubelet-common-1.32.3-2*")
		! kubelet-switch use 1.34
		kubelet-switch use 1.33 --rehearsal config
		kubelet-switch use 1.32'`, "1.32")
	n.contains(out, "1.34 is not installed", "rehearsing kubelet 1.32", "Selected kubelet 1.32", "not booted yet")
	apply(n)
	n.lastIs("apply 1.32 switched")
	n.on("1.32")
}

func failsEachBoot(n node) {
	n.policy("notify")
	n.keepNoCopies()
	good := n.sh(nextBoot)
	n.sh(healthCheck)
	n.sh("snapshots.sh update in -- kubernetes1.33-kubelet=1.33.99 -kubernetes1.32-kubelet")
	fails := func(which string) {
		n.Helper()
		out, code := n.try(healthCheck)
		if n.contains(out, "no kubelet runs"); code == 0 {
			n.Fatal(which, " passed")
		}
		n.sh("sync")
	}
	n.sh("snapshots.sh soft-reboot")
	fails("the soft reboot")
	for _, which := range []string{"the second try", "the third try"} {
		n.powerCycle()
		fails(which)
	}
	n.sh("btrfs subvolume set-default " + good + " /.snapshots")
	n.reboot()
	n.awaitOn("1.32")
}
