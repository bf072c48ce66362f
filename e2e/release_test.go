//go:build e2e

package e2e

import (
	"os/exec"
	"testing"

	"kubelet-switch/internal/console"
)

// The commit and the package of the last release.
const released, releasedDeb = "41a26e2", "kubelet-switch_0.2.0_amd64.deb"

func (n node) buildReleasedDeb() string {
	return n.cloned("git checkout -q "+released+"; make deb ARCHES=amd64") + "/dist/" + releasedDeb
}

// cloned runs a script in a fresh clone, and returns the clone's path.
func (n node) cloned(script string) string {
	n.Helper()
	clone := n.TempDir()
	n.must(exec.Command("bash", "-ec", `git clone -q .. "$0"; cd "$0"; `+script, clone))
	return clone
}

func TestFullReproducible(t *testing.T) {
	n := node{t}
	const release = "make release ARCHES=amd64 >&2"
	sums := func(script string) string { return n.must(exec.Command("cat", n.cloned(script)+"/dist/SHA256SUMS")) }
	first := sums(release)
	n.contains(first, "x86_64.rpm", "amd64.deb", "linux-amd64.tar.gz", "windows-amd64.tar.gz", ".oci.tar", ".cdx.json", "kubelet-switch.yaml")
	n.equal("the checksums of a build in another folder, with another umask", sums("chmod -R go= .; umask 077; "+release), first)
}

// TestFullRelease installs the files of a release on a deb node. TestCIUpdates installs the RPM.
func TestFullRelease(t *testing.T) {
	host := node{t}
	old := host.buildReleasedDeb()
	clone := host.cloned(`git tag -f v` + console.Release + `; make dist ARCHES=amd64; GOBIN=$PWD/dist go install ./cmd/kubelet-switch`)
	n := bootDeb(t)
	n.lab("put", old, clone+"/dist/kubelet-switch-"+console.Release+"-linux-amd64.tar.gz", clone+"/dist/kubelet-switch", "/root/")
	n.run("the package replaces the last release's", func(n node) {
		n.apt("install /root/" + releasedDeb)
		n.ks(0, "use 1.34 --add"+mirror+quick)
		const kept = "cat /etc/kubelet-switch/selection /var/lib/kubelet-switch/history.jsonl; ls " + stored + "; systemctl show -P MainPID kubelet"
		before := n.sh(kept)
		n.apt("reinstall /media/ours.deb")
		n.equal("the units", n.sh("cd /etc/systemd/system; ls -d kubelet-switch-* | wc -l; systemctl list-units --plain --no-legend 'kubelet-switch*' | cut -d' ' -f1"),
			"6\nkubelet-switch-boot.path\nkubelet-switch-boot.timer")
		n.equal("the selection, the history, the store and the kubelet", n.sh(kept), before)
		n.restartUnit()
		n.runsStored("1.34.3")
		n.lastIs("use 1.34 switched")
		n.ks(0, "status")
		n.ks(0, "rollback")
		n.runsStored("1.33.4")
		n.apt("remove kubelet-switch")
	})
	n.run("the tarball", func(n node) {
		n.contains(n.sh("tar xf kubelet-switch-*.tar.gz; kubelet-switch-*/kubelet-switch install; kubelet-switch version"), "tag: v"+console.Release+"\ncommit: ")
		n.ks(0, "use 1.34"+quick)
		n.runsStored("1.34.3")
	})
	n.run("go install", func(n node) {
		n.sh("./kubelet-switch install; cmp kubelet-switch /usr/local/bin/kubelet-switch")
		n.contains(n.ks(0, "use 1.33").text, `"rehearsal": "full"`)
		n.runsStored("1.33.4")
	})
}
