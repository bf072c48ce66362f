//go:build e2e

package e2e

import "testing"

func TestFullSnapshots(t *testing.T) {
	n := bootPackaged(t, true)
	n.zypper("in kubelet-switch")
	n.lab("put", "testdata/snapshots.sh", "/usr/local/bin/")
	n.ks(0, "use 1.32")
	n.policy("follow")
	n.sh("snapshots.sh setup")
	reboot := func(n node) {
		n.powerCycle()
		n.sh("/usr/libexec/health-checker/kubelet-switch check")
		n.idle()
	}
	reboot(n)
	n.settled("1.32")
	n.finds(n.ks(0, "install"), "warning", "config", "read-only")
	live := func() string {
		return n.pid() + n.sh("ls /usr/bin/kubelet*; cat "+sysconfig+"; stat -c %y "+sysconfig+" /var/lib/kubelet-switch/*")
	}
	update := func(n node, args, selects string) {
		n.Helper()
		before := live()
		n.sh(args)
		n.equal("the live system", live(), before)
		n.contains(n.sh("cat $(ls -d /.snapshots/* | tail -1)/snapshot"+sysconfig), "KUBELET_VER="+selects)
	}

	n.run("a broken kubelet", func(n node) {
		update(n, "snapshots.sh update in kubernetes1.33-kubelet=1.33.99", "1.33")
		reboot(n)
		n.lastIs("boot 1.33 rolled-back")
		n.awaitOn("1.32")
	})
	n.run("a good kubelet", func(n node) {
		update(n, "NO_PLUGIN=1 snapshots.sh update in --oldpackage kubernetes1.33-kubelet=1.33.4-1", "1.33")
		n.finds(n.ks(3, "use 1.32"), "error", "pending-snapshot", "selects 1.33")
		reboot(n)
		n.lastIs("boot 1.33 switched")
		n.awaitOn("1.33")
	})
	n.run("an overwritten selection, and a removed kubelet", func(n node) {
		n.policy("notify")
		update(n, "NO_PLUGIN=1 snapshots.sh update in kubernetes1.32-kubelet-common=1.32.3-2", "1.33")
		update(n, "snapshots.sh update rm kubernetes1.33-kubelet", "1.32")
		n.finds(n.ks(3, "use 1.33"), "error", "pending-snapshot", "has no /usr/bin/kubelet1.33")
		n.sh("snapshots.sh rollback")
	})
	n.run("the veto", func(n node) {
		const tooNew = "snapshots.sh update in -- kubernetes1.34-kubelet -kubernetes1.32-kubelet -kubernetes1.33-kubelet"
		n.sh(tooNew + "; snapshots.sh rollback")
		n.write(settings, "KUBELET_SWITCH_VETO=yes\n")
		out, code := n.try(tooNew)
		if n.contains(out, "no usable kubelet", "too new"); code == 0 {
			n.Fatal("the update went through")
		}
		n.ks(0, "use 1.33")
	})
	n.run("health-checker rolls back a snapshot that can run no kubelet", func(n node) {
		n.policy("notify")
		n.sh("snapshots.sh update in -- kubernetes1.33-kubelet=1.33.99 -kubernetes1.32-kubelet")
		n.powerCycle()
		out, code := n.try("/usr/libexec/health-checker/kubelet-switch check")
		if n.contains(out, "no kubelet runs", "the stand-in dies on start"); code == 0 {
			n.Fatal("the boot passed")
		}
		n.sh("sync")
		reboot(n) // no longer a first boot
	})
}
