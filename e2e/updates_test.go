//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/internal/console"
)

const (
	settings = "/etc/sysconfig/kubelet-switch"
	notice   = "cat /run/motd.d/kubelet-switch 2>/dev/null || true"
)

// rpmMacros turn off the digest check. For a kubelet it takes about 5 s in the guest, and after so long without
// output the guest's libzypp stops reading what rpm and its scripts print.
const rpmMacros = `%_dbpath /var/lib/rpm
%_pkgverify_level none
%_pkgverify_flags 0xf0f00
%_vsflags_install 0xf0f00
`

// repository builds the RPMs of kubelet-switch and of the real kubelets, in releases 1 and 2 where the tests need them.
func repository(n node, full bool) string {
	dir := n.TempDir()
	path := func(name string) string { abs, _ := filepath.Abs(name); return abs }
	kubelet := func(minor, patch, build, program string) {
		args := []string{"--quiet", "-bb", "testdata/kubernetes.spec"}
		for name, value := range map[string]string{
			"_topdir": n.TempDir(), "_rpmdir": dir, "minor": minor, "patch": patch, "build_number": build, "program": program,
			"loader": path("lab/guest/usr/bin/kubelet"), "unit": path("testdata/kubelet.service"),
		} {
			args = append(args, "--define", name+" "+value)
		}
		n.must(exec.Command("rpmbuild", args...))
	}
	ours := func(build string) {
		n.must(exec.Command("make", "-C", "..", "rpm", "ARCHES=amd64", "RPMFLAGS=--define 'build_release "+build+"'"))
		n.must(exec.Command("cp", "-r", "../dist/rpm/RPMS/.", dir))
	}
	for _, build := range []string{"1", "2"} {
		for minor, patch := range map[string]string{"1.32": "3", "1.33": "4", "1.34": "3"} {
			kubelet(minor, patch, build, labDir("k8s", minor+"."+patch, "bin", "kubelet"))
		}
	}
	kubelet("1.33", "99", "1", n.build("broken"))
	if ours("1"); full {
		ours("2")
	}
	n.must(exec.Command("rpmbuild", "--quiet", "-bb", "--define", "_topdir "+n.TempDir(), "--define", "_rpmdir "+dir, "testdata/base-system.spec"))
	n.must(exec.Command("createrepo_c", "-q", dir))
	return dir
}

// bootPackaged boots a node whose kubelet 1.32 and loader are openSUSE's packages, with a 1.33 API server.
func bootPackaged(t *testing.T, full bool) node {
	n := boot(t, "1.33.4", "1.32", "DISK=btrfs", "DATA="+repository(node{t}, full))
	n.sh(`mkdir -p /media/repo /etc/rpm; echo '/dev/vdb /media/repo ext4 ro' >>/etc/fstab; mount /media/repo
		zypper -q addrepo --no-gpgcheck dir:/media/repo lab`)
	n.write("/etc/rpm/macros", rpmMacros)
	n.zypper("in base-system kubernetes1.32-kubelet=1.32.3-1 kubernetes1.32-kubelet-common=1.32.3-1")
	n.write("/etc/systemd/system/kubelet.service.d/tell.conf", "[Service]\nExecStartPre=/bin/echo starts kubelet v${KUBELET_VER}\n")
	// As on openSUSE, only the kubelet's unit starts the runtime.
	n.sh("systemctl -q disable containerd; systemctl restart kubelet")
	n.settled("1.32")
	return n
}

// zypper runs zypper, and waits for the work that its hook has handed to systemd.
func (n node) zypper(args string) string {
	n.Helper()
	out := n.sh("zypper -n " + args + " 2>&1")
	n.idle()
	return out
}

func (n node) policy(name string) { n.write(settings, "KUBELET_SWITCH_ON_UPDATE="+name+"\n") }

func (n node) lastIs(want string) {
	n.Helper()
	last := n.last()
	n.equal("the last switch", strings.Join([]string{last.Trigger, last.To, last.Outcome}, " "), want)
}

// journal returns a function that reads what is logged from now on, across boots.
func (n node) journal(filter string) func() string {
	cursor := n.sh("systemd-cat echo from here; journalctl --sync; journalctl -q -n 1 --show-cursor | sed -n 's/^-- cursor: //p'")
	// With a filter, --after-cursor would skip the first entry that matches.
	return func() string { return n.sh("journalctl -o cat --cursor '" + cursor + "' " + filter) }
}

var kubeletStart = regexp.MustCompile(`(?:starts kubelet |"Kubelet version" kubeletVersion=")v(1\.\d+)`)

// starts returns a function that fails unless, from now on, only the given minor was started. Both the unit and each
// kubelet log a start to the journal.
func (n node) starts(minor string) (only func()) {
	journal := n.journal("-u kubelet")
	return func() {
		n.Helper()
		n.settled(minor)
		var minors []string
		for _, match := range kubeletStart.FindAllStringSubmatch(journal(), -1) {
			minors = append(minors, match[1])
		}
		n.equal("the minors that were started", strings.Join(slices.Compact(minors), " "), minor)
	}
}

// hideFault adds a fault that only a full rehearsal finds, until the test ends.
func (n node) hideFault() {
	n.keep(config)
	n.sh("echo 'containerLogMaxSize: 10MB' >>" + config)
}

func TestCIUpdates(t *testing.T) {
	n := bootPackaged(t, false)
	n.zypper("in kubelet-switch")
	n.run("notify", notifies)
	n.run("a package overwrites the selection", func(n node) { holds(n, "zypper -n in kubernetes1.32-kubelet-common=1.32.3-2") })
	n.run("a broken patch release, beneath the shell loader", brokenPatch)
	n.run("the selected kubelet is removed", staysOnCopy)
}

func TestFullUpdates(t *testing.T) {
	n := bootPackaged(t, true)
	n.zypper("in kubelet-switch=" + console.Release + "-1")
	n.run("follow", follows)
	n.run("a patch update", patchUpdate)
	n.run("a rebuilt package, and a restart", rebuiltPackageRuns)
	n.run("a package overwrites the selection", restoresSelection)
	n.run("zypper is killed", outlivesZypper)
	n.run("the power is cut", outlivesPowerCut)
	n.run("nothing fails zypper", zypperGoesOn)
	n.run("our packages", swapsPackages)
	n.run("from the tarball, and from a clone", installsElsewhere)
}

func notifies(n node) {
	pid := n.pid()
	n.contains(n.zypper("in kubernetes1.33-kubelet=1.33.4-1"), "kubelet-switch: installed kubelets: 1.32, 1.33")
	n.equal("the kubelet", n.pid(), pid)
	n.on("1.32")
	for _, told := range []string{n.sh(notice), n.sh("journalctl -t kubelet-switch"), n.ks(0, "status").text} {
		n.contains(told, "1.33.4 is installed and allowed", "kubelet-switch use 1.33")
	}
	n.ks(0, "use 1.33")
	n.equal("the notice", n.sh(notice), "")
}

// brokenPatch has only the config rehearsal, which the stand-in passes, so that it really starts.
func brokenPatch(n node) {
	n.write(settings, "KUBELET_SWITCH_REHEARSAL=config\n")
	n.zypper("in -- kubernetes1.33-kubelet=1.33.99 kubernetes1.33-kubelet-common=1.33.99 -kubernetes1.32-kubelet-common")
	n.lastIs("start 1.33 rolled-back")
	n.runsStored("1.33.4")
	n.finds(n.ks(3, "status"), "error", "start", "1.33.99 was held back", "the stand-in dies on start")
	n.equal("the loader", n.sh("head -c 2 /usr/bin/kubelet"), "#!")
	n.zypper("in --oldpackage -- kubernetes1.33-kubelet=1.33.4-2 kubernetes1.32-kubelet-common=1.32.3-2 -kubernetes1.33-kubelet-common")
	n.lastIs("start 1.33 switched")
	n.on("1.33")
}

func staysOnCopy(n node) {
	pid := n.pid()
	n.zypper("rm kubernetes1.33-kubelet")
	n.equal("the kubelet", n.pid(), pid)
	n.lastIs("update 1.33 selected")
	n.contains(n.sh(notice), "stays on", "1.33.4")
	n.ks(0, "status")
	n.contains(n.sh("/etc/kubelet-switch/kubelet --version"), "v1.33.4")
}

func follows(n node) {
	n.policy("follow")
	n.run("is rehearsed fully", func(n node) {
		n.hideFault()
		n.zypper("in kubernetes1.33-kubelet=1.33.4-2")
		n.lastIs("update 1.33 refused")
		n.contains(n.last().Error, "fails at startup", "10MB")
	})
	n.idle()
	n.zypper("in --oldpackage kubernetes1.33-kubelet=1.33.4-1")
	n.on("1.33")
	n.lastIs("update 1.33 switched")
	pid := n.pid()
	n.zypper("in kubernetes1.34-kubelet=1.34.3-1")
	n.equal("the kubelet", n.pid(), pid)
	n.lastIs("update 1.34 refused")
	n.contains(n.sh(notice), "1.34 is installed, but too new")
}

func patchUpdate(n node) {
	n.policy("notify")
	pid := n.pid()
	n.zypper("in kubernetes1.33-kubelet=1.33.4-2")
	n.equal("the kubelet", n.pid(), pid)
	n.contains(n.sh(notice), "the old binary still runs")
	n.ks(3, "status")
	n.policy("follow")
	n.sh("systemctl start kubelet-switch-boot")
	n.idle()
	n.on("1.33")
	n.lastIs("update 1.33 switched")
	n.ks(0, "status")
}

func rebuiltPackageRuns(n node) {
	n.policy("guard")
	n.zypper("in --oldpackage kubernetes1.33-kubelet=1.33.4-1")
	n.restartUnit()
	n.lastIs("start 1.33 switched")
	n.on("1.33")
	n.ks(0, "status")
}

// holds runs a command that overwrites the selection and restarts the unit, on a node that is on 1.33.
func holds(n node, command string) {
	n.Helper()
	before, only := n.sh("cat "+sysconfig), n.starts("1.33")
	n.sh(command)
	n.transactionEnds()
	only()
	n.equal("the file and the unit", n.sh("cat "+sysconfig+"; systemctl is-enabled kubelet"), before+"\nenabled")
}

func (n node) transactionEnds() {
	n.Helper()
	n.await("the transaction to end", func() bool {
		_, code := n.try("test -e /var/lib/kubelet-switch/transaction.json")
		return code == 1
	})
	n.idle()
}

func restoresSelection(n node) {
	n.policy("notify")
	holds(n, "zypper -n in kubernetes1.32-kubelet-common=1.32.3-2")
	n.lastIs("update 1.33 selected")
	holds(n, "zypper -n in -- kubernetes1.34-kubelet-common=1.34.3-1 -kubernetes1.32-kubelet-common")
	holds(n, "rpm -U $(find /media/repo -name 'kubernetes1.34-kubelet-common-1.34.3-2*')")
	// This package overwrites kubelet-switch's loader with the shell loader.
	n.ks(0, "install")
	n.Cleanup(func() { n.sh("rm -r /usr/lib/kubelet-switch") }) // install's copy of the loader, which no package owns
	holds(n, "zypper -n in --oldpackage kubernetes1.34-kubelet-common=1.34.3-1")
}

// outlivesZypper kills zypper once the selection is overwritten. rpm continues, and restarts the unit.
func outlivesZypper(n node) {
	n.Cleanup(func() { n.sh("rm -f /run/mishap") })
	for i, victims := range []string{"$zypper", "$zypper $(pgrep -P $zypper -x kubelet-switch)"} {
		n.write("/run/mishap", "zypper=$(cat /run/zypp.pid); kill -9 "+victims+"; sleep 5; sed -i s/^KUBELET_VER=.*/KUBELET_VER=1.34/ "+sysconfig)
		holds(n, "! zypper -n in --oldpackage kubernetes1.34-kubelet-common=1.34.3-"+[]string{"2", "1"}[i])
	}
	// The transaction has ended, so an operator's own edit is no longer reverted.
	n.restartOn("1.32", "-v=2")
	n.restartOn("1.33", "-v=2")
}

func outlivesPowerCut(n node) {
	n.write("/run/mishap", "journalctl --sync; sync; touch /run/overwritten; sleep 600")
	only := n.starts("1.33")
	n.sh("zypper -n in kubernetes1.34-kubelet-common=1.34.3-2 >/dev/null 2>&1 & until test -e /run/overwritten; do sleep 1; done")
	n.equal("the selection", n.selected(), "1.34")
	n.powerCycle()
	n.transactionEnds()
	only()
	n.zypper("in --force kubernetes1.34-kubelet-common=1.34.3-2")
	n.settled("1.33")
}

func zypperGoesOn(n node) {
	n.write(settings, "KUBELET_SWITCH_ON_UPDATE=follow\n'not a setting\n")
	n.zypper("rm kubernetes1.34-kubelet")
	n.ks(2, "status")
	n.policy("notify")
	n.ks(0, "use 1.32")
	n.policy("follow")
	n.lab("stop", "api1")
	pid := n.pid()
	n.zypper("in kubernetes1.34-kubelet=1.34.3-1")
	n.equal("the kubelet, with the API server away", n.pid(), pid)
	n.policy("notify")
	n.zypper("rm kubernetes1.32-kubelet")
	n.lastIs("update 1.32 selected")
	n.lab("api", "1", "1.33.4")
	n.ks(0, "use 1.33")
	n.awaitOn("1.33")
}

func swapsPackages(n node) {
	before := n.sh("cat " + sysconfig)
	step := func(args, owner, enabled string) {
		n.Helper()
		n.zypper(args)
		n.settled("1.33")
		n.equal("the file, the loader's owner and the unit after "+args,
			n.sh("cat "+sysconfig+"; rpm -qf --qf '%{NAME} ' /usr/bin/kubelet; systemctl is-enabled kubelet || true"), before+"\n"+owner+" "+enabled)
	}
	const ours, theirs = "kubelet-switch-loader", "kubernetes1.34-kubelet-common"
	step("in -- "+ours+"="+console.Release+"-1 -"+theirs, ours, "enabled")
	n.equal("the unit's main process", n.sh("systemctl show -P MainPID kubelet"), n.pid())
	n.sh("sync")
	n.powerCycle() // kubelet-switch's unit must start the runtime
	n.idle()
	n.settled("1.33")
	pid := n.pid()
	step("up kubelet-switch "+ours, ours, "enabled")
	n.equal("the kubelet after our upgrade", n.pid()+n.sh("rpm -q --qf ' %{RELEASE}' kubelet-switch "+ours), pid+"2 2")
	n.contains(n.sh("kubelet-switch list"), "selected, running")
	n.sh("systemctl -q disable kubelet")
	step("in -- "+theirs+" -"+ours, theirs, "disabled")
	n.sh("systemctl -q enable kubelet")
	step("rm kubelet-switch", theirs, "enabled")
	step("in -- "+ours+" -"+theirs, ours, "enabled") // both at once, so with no hook
	step("in -- "+theirs+" -"+ours+" -kubelet-switch", theirs, "enabled")
	n.equal("what is left", n.sh("find /usr /etc/systemd -name '*kubelet-switch*'"), "")
}

func installsElsewhere(n node) {
	n.zypper("in kubernetes1.32-kubelet")
	n.must(exec.Command("make", "-C", "..", "dist", "ARCHES=amd64"))
	clone := n.TempDir()
	n.must(exec.Command("bash", "-ec", `(cd ../dist; sha256sum -c SHA256SUMS); git clone -q .. "$1/src"; make -C "$1/src" install DESTDIR="$1/root"; tar -C "$1/root" -cf "$1/made.tar" usr`, "-", clone))
	n.lab("put", "../dist/kubelet-switch-"+console.Release+"-linux-amd64.tar.gz", clone+"/made.tar", "/root/")
	n.contains(n.sh("tar xf kubelet-switch-*.tar.gz; cd kubelet-switch-*/; ./kubelet-switch install; kubelet-switch list; kubelet-switch use 1.32"), "selected, running", "Switched")
	n.on("1.32")
	n.contains(n.sh("kubelet-switch uninstall; rm /usr/bin/kubelet-switch; tar -C / --keep-directory-symlink -xf made.tar; kubelet-switch list; kubelet-switch use 1.33"), "selected, running", "Switched")
	n.on("1.33")
}
