//go:build e2e

package e2e

import (
	"testing"
)

// ensureSysext stands in for Flatcar's unit of that name: systemd knows an extension's units only after a reload.
const ensureSysext = `[Unit]
DefaultDependencies=no
After=systemd-sysext.service
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=systemctl daemon-reload
ExecStart=systemctl start --no-block multi-user.target
[Install]
WantedBy=sysinit.target
`

// bootFlatcar boots a node with kubelet 1.33.4 in a merged extension, which makes /usr read-only.
// /var/lib/kubelet-switch is mounted noexec.
func bootFlatcar(t *testing.T, api string) node {
	host, data := node{t}, t.TempDir()
	for version, kubelet := range map[string]string{"1.33.4": realKubelet("1.33.4"), "1.34.3": realKubelet("1.34.3"), "1.34.99": host.brokenAs("1.34.99")} {
		host.pack("squashfs", data+"/kubernetes-v"+version+".raw", kubelet, version)
	}
	n := bootBare(t, api, data)
	n.lab("put", product, "/root/")
	n.write("/etc/systemd/system/ensure-sysext.service", ensureSysext)
	n.sh(`rm /etc/os-release; printf 'ID=flatcar\nID_LIKE=coreos\nVERSION_ID=4000\n' >/etc/os-release
		ln -s /opt/bin/kubelet-switch /usr/local/sbin/
		mkdir -p /etc/extensions /var/lib/kubelet-switch; ln -s /media/kubernetes-v1.33.4.raw /etc/extensions/kubernetes.raw
		echo '/var/lib/kubelet-switch /var/lib/kubelet-switch none bind,noexec' >>/etc/fstab; mount /var/lib/kubelet-switch
		systemctl -q enable systemd-sysext ensure-sysext; systemctl restart systemd-sysext ensure-sysext
		if touch /usr/bin/written; then exit 1; fi`)
	n.runs("/usr/bin/kubelet", "1.33.4")
	return n
}

func TestFullFlatcar(t *testing.T) {
	n := bootFlatcar(t, "1.34.3")
	n.run("install", installsInOpt)
	n.run("a new image, and a reboot", imageIsUpdated)
	n.run("add an image, and a power cut in mid-switch", cutOnFlatcar)
	n.run("a broken target", brokenImage)
	n.run("Upholds", upholdsWaits)
	n.run("a broken image, and a reboot", imageIsBroken)
}

func installsInOpt(n node) {
	pid := n.mainPID()
	n.contains(n.sh("/root/kubelet-switch install"), "/opt/bin/kubelet-switch")
	n.equal("the kubelet, and the store", n.mainPID()+n.sh("readlink "+stored), pid+"/opt/kubelet-switch/kubelets")
	n.contains(n.sh("kubelet-switch list"), "system  selected, running")
}

func cutOnFlatcar(n node) {
	runtime := n.sh("systemctl show -P MainPID containerd")
	n.ks(0, "add /media/kubernetes-v1.34.3.raw")
	n.equal("the runtime, and the loop devices", n.sh("systemctl show -P MainPID containerd; losetup -l -n | wc -l"), runtime+"\n1")
	s := n.reach("use 1.34", "runs; waiting")
	n.powerCycle()
	s.kill()
	n.runsStored("1.34.3")
	n.idle()
	n.lastIs("use 1.34 switched")
}

// brokenImage corrupts the checkpoint during the switch, so that the undo must stop a unit that systemd upholds.
func brokenImage(n node) {
	const checkpoint = "/var/lib/kubelet/cpu_manager_state"
	before := n.sh("cat " + checkpoint)
	n.ks(0, "add /media/kubernetes-v1.34.99.raw")
	n.write("/run/systemd/system/kubelet.service.d/spoil.conf",
		"[Service]\nExecStartPre=-/bin/sh -c 'grep -q v1.34.99 /etc/kubelet-switch/selection && echo spoilt >"+checkpoint+"'\n")
	n.sh("systemctl daemon-reload")
	defer n.sh("rm -r /run/systemd/system/kubelet.service.d; systemctl daemon-reload")
	n.contains(n.ks(4, "use 1.34"+quick).Reason, "the stand-in dies on start")
	n.runsStored("1.34.3")
	n.equal("the checkpoint", n.sh("cat "+checkpoint), before)
	n.ks(0, "remove 1.34.99")
}

func upholdsWaits(n node) {
	const locked = `perl -e 'open F, ">/run/kubelet-switch/hold"; fcntl F, 6, $lock = pack "s x30", 1 or die $!; system @ARGV' ` // F_SETLK, F_WRLCK
	n.equal("what systemd starts again while a switch holds the kubelet down",
		n.sh(locked+`sh -c 'systemctl stop kubelet; sleep 8; readlink /proc/$(systemctl show -P MainPID kubelet)/exe' 2>/dev/null`), "/opt/bin/kubelet-switch")
	n.runsStored("1.34.3")
}

// rebootOnImage moves the link, as sysupdate does, and the reboot merges the image.
func (n node) rebootOnImage(version string) {
	n.sh("ln -sf /media/kubernetes-v" + version + ".raw /etc/extensions/kubernetes.raw; sync")
	n.powerCycle()
}

func imageIsUpdated(n node) {
	n.write(settings, slowNode)
	n.rebootOnImage("1.34.3")
	n.runsStored("1.34.3")
	n.idle()
	n.lastIs("start 1.34 switched")
	n.ks(0, "rollback"+quick)
	n.finds(n.ks(0, "status"), "info", "config", "runs from the store, and the distribution's /usr/bin/kubelet is 1.34.3")
}

func imageIsBroken(n node) {
	n.write(settings, slowNode+"KUBELET_SWITCH_REHEARSAL=config\n")
	n.rebootOnImage("1.34.99")
	n.runsStored("1.34.3")
	n.idle()
	n.lastIs("start 1.34 rolled-back")
	n.finds(n.ks(3, "status"), "error", "start", "1.34.99 was held back", "the stand-in dies on start")
	n.contains(n.sh(notice), "held back")
}
