//go:build e2e

package e2e

import (
	"fmt"
	"testing"
)

// TestFullImage imitates bootc: the guest's own files are the image, and a chroot with no systemd is its build.
func TestFullImage(t *testing.T) {
	const programs = "/etc/kubelet-switch/kubelet " + stored + "/*/kubelet"
	n := bootEnforcing(t)
	n.sh("mv /usr/bin/kubelet1.34 /root/next")
	n.leaveOneKubelet()
	// As on Fedora CoreOS, /usr/local and /opt lead into /var.
	n.sh("mv /usr/local /var/usrlocal; mv /opt /var/opt; ln -s ../var/usrlocal /usr/local; ln -s var/opt /opt; mkdir /usr/lib/bootc")
	n.equal("what the build leaves in /var and /run", n.sh(`unshare -m sh -ec 'mount --bind / /mnt; cd /mnt
		mount -t proc proc proc; mount --bind /dev dev; mount -t tmpfs var var; mount -t tmpfs run run
		chroot . /root/kubelet-switch install >&2; find var run -mindepth 1'`), "")
	n.contains(n.sh("/etc/kubelet-switch/kubelet --version"), "v1.33.4")

	// A deployment labels the image's files by its policy, and gives them the time zero.
	deploy := func() {
		n.sh("restorecon -R /etc /usr/bin/kubelet*; touch -d @0 /usr/bin/kubelet*; touch /root/deployed; sync")
		n.powerCycle()
	}
	const changedInUsr = "find /usr/bin /usr/sbin /usr/lib/systemd -cnewer /root/deployed"
	deploy()
	n.runsStored("1.33.4")
	n.inDomain("kubelet_t", programs)
	n.idle()
	n.equal("the findings", fmt.Sprint(n.ks(0, "status").Findings), "[]")
	n.equal("what the boot has changed in the image", n.sh(changedInUsr), "")

	n.sh("cp --remove-destination /root/next /usr/bin/kubelet")
	deploy()
	n.runsStored("1.34.3")
	n.inDomain("kubelet_t", programs)
	n.idle()
	n.lastIs("start 1.34 switched")
	n.equal("what the boot has changed in the image", n.sh(changedInUsr), "")
	n.ks(0, "rollback"+quick)
	n.runsStored("1.33.4")
}
