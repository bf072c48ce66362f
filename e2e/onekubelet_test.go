//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	stored = "/var/lib/kubelet-switch/kubelets"
	mirror = " --mirror http://192.0.2.1:8080"
	// quick is for a stand-in kubelet, which passes only the config rehearsal.
	quick = " --rehearsal config"
)

func realKubelet(version string) string { return labDir("k8s", version, "bin/kubelet") }

// brokenAs builds a stand-in kubelet of a version, which exits at startup.
func (n node) brokenAs(version string) string {
	program := filepath.Join(n.TempDir(), "broken")
	build := exec.Command("go", "build", "-ldflags=-s -w -X main.version=v"+version, "-o", program, "./broken")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	n.must(build)
	return program
}

// pack makes a mirror, a deb, or a squashfs or erofs image of a kubelet.
func (n node) pack(kind, out, kubelet, version string) string {
	n.Helper()
	n.must(exec.Command("testdata/nodes.sh", kind, out, kubelet, version))
	return out
}

// bootBare boots a guest with the folder data mounted at /media, and without openSUSE's kubelet layout.
func bootBare(t *testing.T, api, data string) node {
	n := boot(t, api, "1.33", "DATA="+data)
	n.removeKubelets()
	return n
}

func (n node) removeKubelets() {
	n.sh(`echo '/dev/vdb /media ext4 ro' >>/etc/fstab; mount /media; systemctl -q disable --now kubelet
		rm -r /usr/bin/kubelet* /usr/bin/zypper /etc/sysconfig /usr/lib/systemd/system/kubelet.service*`)
}

// serve runs a real web server on the lab's network.
func (n node) serve(dir string) {
	server := exec.Command("ip", "netns", "exec", filepath.Base(labDir()), labDir("rootfs/bin/busybox"), "httpd", "-f", "-p", "192.0.2.1:8080", "-h", dir)
	if err := server.Start(); err != nil {
		n.Fatal(err)
	}
	n.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
}

// runs waits until a binary has stayed up as the unit's main process, and the Node is Ready on its version in this boot.
func (n node) runs(binary, version string) {
	n.Helper()
	n.await("the node to be Ready on "+binary, func() bool {
		out, code := n.try(`p=$(systemctl show -P MainPID kubelet); [ "$(ps -o etimes= -p $p)" -ge 12 ] &&
			[ /proc/$p/exe -ef ` + binary + ` ] && exec 3<>/dev/tcp/127.0.0.1/10248 && cat /proc/sys/kernel/random/boot_id`)
		return code == 0 && n.get("node node1", readyPath+" {.status.nodeInfo.kubeletVersion} {.status.nodeInfo.bootID}") == "True v"+version+" "+strings.TrimSpace(out)
	})
}

func (n node) runsStored(version string) { n.Helper(); n.runs(stored+"/v"+version+"/kubelet", version) }

func (n node) mainPID() string { return n.sh("systemctl show -P MainPID kubelet") }

func (n node) apt(args string) string {
	n.Helper()
	out := n.sh("DEBIAN_FRONTEND=noninteractive apt-get -y -q --allow-downgrades " + args + " 2>&1")
	n.idle()
	return out
}

func (n node) packOurDeb(dir string) {
	n.must(exec.Command("make", "-C", "..", "deb", "ARCHES=amd64"))
	n.must(exec.Command("sh", "-c", `cp ../dist/kubelet-switch_*_amd64.deb "$0/ours.deb"`, dir))
}

// bootDeb boots a node on the kubelet 1.33.4 package, with kubelet-switch's .deb in /media and 1.34.3 on the mirror.
func bootDeb(t *testing.T) node {
	host, data := node{t}, t.TempDir()
	host.packOurDeb(data)
	for version, kubelet := range map[string]string{"1.33.4": realKubelet("1.33.4"), "1.34.3": realKubelet("1.34.3"), "1.33.99": host.brokenAs("1.33.99")} {
		host.pack("deb", data+"/"+version+".deb", kubelet, version)
	}
	n := bootBare(t, "1.34.3", data)
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	n.apt("install /media/1.33.4.deb")
	n.sh("echo KUBELET_EXTRA_ARGS=-v=2 >/etc/default/kubelet; systemctl restart kubelet")
	n.runs("/usr/bin/kubelet", "1.33.4")
	return n
}

func TestCIDebNode(t *testing.T) {
	n := bootDeb(t)
	n.run("our package", installsDeb)
	n.run("use --add", usesAdded)
}

func TestFullDebNode(t *testing.T) {
	n := bootDeb(t)
	n.run("before install", tellsHowToBegin)
	n.run("our package", installsDeb)
	n.run("use --add", usesAdded)
	n.run("a reboot, and rollback", rebootsAndRollsBack)
	n.run("a patch update that fails", aptBringsABrokenPatch)
	n.run("apt brings one that is too new", aptBringsTooNew)
	n.run("uninstall", removesDeb)
}

func tellsHowToBegin(n node) {
	n.sh("dpkg -x /media/ours.deb /tmp/ours")
	n.contains(n.sh("cd /tmp/ours/usr/bin; ./kubelet-switch list; ./kubelet-switch status; setpriv --reuid=65534 ./kubelet-switch list"),
		"v1.33.4  system  selected, running  ok", "v1.33.4  system  selected, running  unknown", "kubelet-switch install", "Running:      1.33")
	n.contains(n.sh("/tmp/ours/usr/bin/kubelet-switch check"), "passes the checks, and is selected already", "kubelet-switch install")
}

func installsDeb(n node) {
	pid := n.mainPID()
	n.contains(n.apt("install /media/ours.deb"), "Installed, without a restart")
	n.equal("the kubelet, and what dpkg misses", n.mainPID()+n.sh("dpkg -V kubelet"), pid+"??5?????? c /etc/default/kubelet")
	n.equal("the findings", fmt.Sprint(n.ks(0, "status").Findings), "[]")
	n.runs("/usr/bin/kubelet", "1.33.4")
}

func usesAdded(n node) {
	n.contains(n.ks(0, "use 1.34 --add"+mirror).text, `"rehearsal": "full"`, "downloading kubelet")
	n.runsStored("1.34.3")
	n.contains(n.sh("ps -ww -o args= -p "+n.mainPID()), "--config=/var/lib/kubelet/config.yaml", "-v=2")
	n.finds(n.ks(3, "remove 1.34"), "error", "rollback", "it runs")
}

func rebootsAndRollsBack(n node) {
	n.sh("sync")
	n.powerCycle()
	n.runsStored("1.34.3")
	n.idle()
	out, code := n.try("apt-get -y -q remove kubelet-switch")
	if n.contains(out, "unchecked"); code == 0 {
		n.Fatal("the package went, and left the node to another kubelet")
	}
	n.ks(0, "rollback")
	n.runsStored("1.33.4")
}

func aptBringsABrokenPatch(n node) {
	n.write(settings, "KUBELET_SWITCH_ON_UPDATE=follow\nKUBELET_SWITCH_REHEARSAL=config\n")
	n.contains(n.apt("install /media/1.33.99.deb"), "/usr/bin/kubelet is now v1.33.99")
	n.lastIs("update 1.33 rolled-back")
	n.runsStored("1.33.4")
	n.contains(n.sh(notice), "exited at startup", "1.33.99 was held back")
	n.contains(n.last().Error, "the stand-in dies on start")
}

func aptBringsTooNew(n node) {
	n.policy("notify")
	n.lab("api", "2", "1.33.4")
	defer n.lab("stop", "api2")
	n.await("the older API server", func() bool { return strings.Contains(n.get("endpoints kubernetes", "{.subsets}"), "192.0.2.2") })
	n.contains(n.apt("install /media/1.34.3.deb"), "/usr/bin/kubelet is now v1.34.3. The node stays on kubelet 1.33.4")
	n.runsStored("1.33.4")
	for _, told := range []string{n.sh(notice), n.sh("journalctl -t kubelet-switch"), n.ks(0, "status").text} {
		n.contains(told, "1.34 is installed, but too new")
	}
	n.finds(n.ks(3, "uninstall"), "error", "binary", "v1.34.3, unchecked")
}

func removesDeb(n node) {
	n.apt("install /media/1.33.4.deb")
	n.runsStored("1.33.4")
	pid := n.mainPID()
	// A reconciler that starts during apt's run waits for its end.
	out := n.apt("-o 'DPkg::Pre-Invoke::=systemctl start kubelet-switch-boot.service || true' purge kubelet-switch")
	if n.contains(out, "Uninstalled, without a restart"); strings.Contains(out, "not found") {
		n.Error("apt's hook calls the program that is gone:\n", out)
	}
	n.equal("the kubelet, and what is left", n.mainPID()+n.sh("find /usr /etc /var/lib /var/cache -path '*kubelet-switch*' ! -type d; find /usr/local -name kubelet; systemctl list-units --plain --no-legend 'kubelet-switch*'"), pid)
	n.sh("systemctl restart kubelet")
	n.runs("/usr/bin/kubelet", "1.33.4")
}

// TestFullPatches runs on openSUSE's layout.
func TestFullPatches(t *testing.T) {
	n := bootInstalled(t)
	n.lab("put", n.brokenAs("1.33.99"), "/root/patch")
	n.sh("mv /usr/bin/kubelet1.33 /root/good; cp /root/good /root/again; rm /root/good; mv /root/patch /usr/bin/kubelet1.33")
	n.contains(n.ks(4, "use 1.33"+quick).text, "the stand-in dies on start")
	n.runsStored("1.33.4")
	n.finds(n.ks(0, "status"), "info", "binary", "kubelet 1.33.4 runs from the store", "/usr/bin/kubelet1.33 is 1.33.99")
	n.finds(n.ks(3, "uninstall"), "error", "binary", "v1.33.99, unchecked")

	// Repair the package's binary. After it is removed later, a rollback to it must still work.
	n.sh("mv /root/again /usr/bin/kubelet1.33")
	n.ks(0, "use 1.33"+quick)
	n.on("1.33")
	n.equal("the file", n.sh("cat "+sysconfig), "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"-v=2\"")
	n.ks(0, "use 1.34"+quick)
	n.sh("rm /usr/bin/kubelet1.33")
	n.ks(0, "rollback")
	n.runsStored("1.33.4")

	n.ks(0, "use 1.34"+quick)
	n.sh("cp --remove-destination /usr/lib/kubelet-switch/kubelet.orig /usr/bin/kubelet; systemctl restart kubelet")
	n.settled("1.34")
	n.ks(0, "status")
}
