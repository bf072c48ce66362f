//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const (
	// selinuxRules is where kubelet-switch tells Debian's policy about its programs.
	selinuxRules = "/etc/selinux/default/contexts/files/file_contexts.subs"
)

// bootEnforcing boots the second guest with SELinux enforcing, and with kubelet-switch in /root.
func bootEnforcing(t *testing.T) node {
	n := boot(t, "1.34.3", "1.33", "DISK=trixie", "CMDLINE="+os.Getenv("CMDLINE")+" security=selinux enforcing=1")
	n.lab("put", product, "/root/")
	return n
}

func (n node) labelOf(file string) string {
	n.Helper()
	return n.sh("stat -L -c %C " + file + " | cut -d: -f3")
}

// inDomain fails unless SELinux is enforcing, the kubelet runs in a domain, and no relabelling would change a program.
func (n node) inDomain(domain string, programs string) {
	n.Helper()
	n.equal("SELinux and the kubelet's domain", n.sh(`getenforce; cut -d: -f3 /proc/$(pgrep -o '^kubelet(1\...)?$')/attr/current`), "Enforcing\n"+domain)
	n.equal("what a relabelling would change", n.sh("restorecon -n -v $(realpath "+programs+")"), "")
}

func TestFullSELinux(t *testing.T) {
	n := bootEnforcing(t)
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	n.run("side by side", sideBySideUnderSELinux)
	n.run("only one kubelet is left", func(n node) { n.leaveOneKubelet() })
	n.run("one kubelet", oneKubeletUnderSELinux)
	n.run("labels that are lost", lostLabelsAreFound)
	n.run("a domain that the loader can't work in", installIsReverted)
	n.run("the sandboxes are denied", deniedSandboxIsSaidOnce)
}

// leaveOneKubelet turns openSUSE's layout into that of a node with one kubelet, which has never had kubelet-switch.
func (n node) leaveOneKubelet() {
	n.sh(`mv /usr/bin/kubelet1.33 /usr/bin/kubelet; sed -i /KUBELET_VER/d ` + sysconfig + `
		rm -rf /usr/bin/kubelet?* /usr/bin/zypper /var/lib/kubelet-switch ` + selinuxRules + `; systemctl restart kubelet`)
	n.runs("/usr/bin/kubelet", "1.33.4")
}

func sideBySideUnderSELinux(n node) {
	n.settled("1.33")
	n.inDomain("kubelet_t", "/usr/bin/kubelet")
	n.sh("/root/kubelet-switch install; rm /usr/bin/kubelet1.34")
	n.contains(n.ks(0, "use 1.34 --add"+mirror+patient).text, `"rehearsal": "full"`)
	n.runsStored("1.34.3")
	n.inDomain("kubelet_t", "/usr/bin/kubelet "+stored+"/*/kubelet /var/lib/kubelet-switch/worker")
	n.ks(0, "rollback"+quick)
	n.ks(0, "uninstall")
	n.sh("systemctl restart kubelet")
	n.settled("1.33")
	n.inDomain("kubelet_t", "/usr/bin/kubelet")
}

// oneKubeletUnderSELinux has /usr/local and /opt read-only, so the loader goes to a path that the policy doesn't know.
func oneKubeletUnderSELinux(n node) {
	const programs = "/etc/kubelet-switch/kubelet " + stored + "/*/kubelet"
	undisturbed := n.pod("bystander", podSpec)
	n.inDomain("kubelet_t", "/usr/bin/kubelet")
	n.sh(`restorecon -R /opt; ln -s /var/lib/kubelet-switch/bin/kubelet-switch /usr/sbin/
		for d in /usr/local /opt; do echo "$d $d none bind,ro" >>/etc/fstab; mount $d; ! touch $d/file 2>/dev/null; done
		/root/kubelet-switch install; systemctl restart kubelet`)
	n.runsStored("1.33.4")
	n.inDomain("kubelet_t", programs)
	n.equal("a second install changes something", fmt.Sprint(n.ks(0, "install").Changed), "false")

	d := n.ks(0, "use 1.34 --add"+mirror+patient)
	n.contains(d.text, `"rehearsal": "full"`)
	n.equal("the pods", fmt.Sprint(d.Pods), "&{1 [] [] []}")
	n.runsStored("1.34.3")
	n.inDomain("kubelet_t", programs)
	undisturbed()

	n.sh("restorecon -R /var /etc /opt; systemctl restart kubelet")
	n.runsStored("1.34.3")
	n.inDomain("kubelet_t", programs)
	n.equal("a stored kubelet's label", n.labelOf(stored+"/v1.34.3/kubelet"), n.labelOf("/usr/bin/kubelet"))

	n.sh("sync")
	n.powerCycle()
	n.runsStored("1.34.3")
	n.inDomain("kubelet_t", programs)
	n.idle()
	n.ks(0, "status")

	n.ks(0, "rollback"+patient)
	n.runsStored("1.33.4")
	n.inDomain("kubelet_t", programs)
}

// lostLabelsAreFound leaves the node as a relabelling did under release 0.1.0, and compares check with systemd.
func lostLabelsAreFound(n node) {
	n.ks(0, "use 1.33"+quick)
	n.sh("rm " + selinuxRules + "; restorecon -R /var/lib/kubelet-switch")
	n.finds(n.ks(3, "check 1.34"+quick), "error", "binary", "does not let systemd", "var_lib_t")
	n.sh("systemctl restart kubelet || true")
	n.await("systemd to fail as predicted", func() bool { return n.sh("systemctl show -P ExecMainStatus kubelet") == "203" })
	n.sh("/root/kubelet-switch install; systemctl restart kubelet")
	n.runsStored("1.33.4")
	n.inDomain("kubelet_t", "/etc/kubelet-switch/kubelet "+stored+"/*/kubelet")
}

// installIsReverted gives the distribution's kubelet the label of a confined service, which may not execute its own program.
func installIsReverted(n node) {
	n.sh("chcon -t getty_exec_t /usr/bin/kubelet")
	n.Cleanup(func() { n.sh("restorecon /usr/bin/kubelet") })
	n.contains(n.ks(1, "install").Error.Message, "SELinux does not let", "getty_t", "nothing was changed")
	n.equal("the loader's label", n.labelOf("/etc/kubelet-switch/kubelet"), "kubelet_exec_t")
}

// deniedSandboxIsSaidOnce leaves another policy loaded.
func deniedSandboxIsSaidOnce(n node) {
	n.ks(0, "use 1.33"+quick)
	n.sh("rm -r " + stored + "/v1.34.3; cp /root/selinux/nomount.policy /etc/selinux/default/policy/policy.*; load_policy")
	d := n.ks(0, "use 1.34 --add --unattended"+mirror+patient)
	n.Log(n.finds(d, "warning", "rehearsal").Message)
	n.equal("the findings of the rehearsals", fmt.Sprint(strings.Count(d.text, `"id": "rehearsal"`)), "1")
	n.runsStored("1.34.3")
}
