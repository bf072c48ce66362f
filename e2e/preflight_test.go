//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type preflightCase struct {
	Name, Kubelet, Args, Config, Finding string
	Names                                []string
	Live                                 bool
}

func preflightCases(n node) []preflightCase {
	var table struct{ Cases []preflightCase }
	if data, err := os.ReadFile("../testdata/cases/preflight.json"); err != nil || json.Unmarshal(data, &table) != nil || len(table.Cases) == 0 {
		n.Fatal("the table can't be read: ", err)
	}
	return table.Cases
}

func (c preflightCase) judge(n node, d document) {
	var errors string
	for _, f := range d.Findings {
		if f.ID == "rehearsal" || f.Severity == "error" && (f.ID != c.Finding || f.File == "" || f.Line == 0) {
			n.Fatalf("%+v is not wanted, or has no place", f)
		} else if f.Severity == "error" {
			errors += f.Message + "\n"
		}
	}
	if n.contains(errors, c.Names...); (errors == "") != (c.Finding == "") {
		n.Fatal("the verdict is wrong: ", d.text)
	}
}

// realTree copies the lab node's files to a tree on this machine, with all real kubelets.
func realTree(n node) string {
	root, err := os.MkdirTemp(labDir(), "tree") // beside the kubelets, for hard links
	if err != nil {
		n.Fatal(err)
	}
	n.Cleanup(func() { _ = os.RemoveAll(root) })
	n.must(exec.Command("bash", "-ec", `cp -r lab/guest/. "$1"; mkdir -p "$1"/usr/lib/systemd/system "$1"/etc/sysconfig
		cp -r ../systemd/kubelet.service* "$1"/usr/lib/systemd/system; echo KUBELET_VER=1.33 >"$1"/etc/sysconfig/kubelet
		for d in "$2"/1.*; do v=${d##*/}; ln "$d/bin/kubelet" "$1/usr/bin/kubelet${v%.*}"; done`, "-", root, labDir("k8s")))
	return root
}

// TestCIPreflight needs no guest: the real kubelets run only in the sandbox.
func TestCIPreflight(t *testing.T) {
	n := node{t}
	root := realTree(n)
	plain, _ := os.ReadFile("lab/guest" + config)
	for _, c := range slices.DeleteFunc(preflightCases(n), func(c preflightCase) bool { return c.Live }) {
		t.Run(c.Name, func(t *testing.T) {
			for file, text := range map[string]string{sysconfig: "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"" + c.Args + "\"\n", config: string(plain) + c.Config} {
				if err := os.WriteFile(filepath.Join(root, file), []byte(text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			stdout, stderr, code := node{t}.exit(exec.Command(product, "check", c.Kubelet, "--api-version", c.Kubelet, "--root", root, "-o", "json"))
			d := document{text: stdout + stderr}
			if err := json.Unmarshal([]byte(stdout), &d); err != nil || code != map[bool]int{true: 0, false: 3}[c.Finding == ""] {
				t.Fatalf("exit %d, %v\n%s", code, err, d.text)
			}
			c.judge(node{t}, d)
		})
	}
}

func fixesRemovedFlag(n node) {
	n.restartOn("1.24", "--container-runtime=remote -v=2")
	d := n.ks(3, "check 1.33")
	f := n.finds(d, "error", "flag", "--container-runtime")
	n.equal("its place", fmt.Sprint(f.File, ":", f.Line), sysconfig+":2")
	n.ks(0, "use 1.33 --fix")
	n.on("1.33")
	n.equal("the file", n.sh("cat "+sysconfig), "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\"-v=2\"")
	n.contains(n.sh("ps -o args= -p "+n.pid()), " --container-runtime-endpoint=unix:///run/containerd/containerd.sock ")
	n.contains(n.ks(0, "rollback --dry-run --ignore skew").text, `+KUBELET_EXTRA_ARGS=\"--container-runtime=remote -v=2\"`)
}

// dropIn makes the unit run a script before each start, until the test ends.
func (n node) dropIn(script string) {
	n.write("/root/before-start", script+"\n")
	n.write("/run/systemd/system/kubelet.service.d/test.conf", "[Service]\nExecStartPre=-/bin/bash /root/before-start\n")
	n.sh("systemctl daemon-reload")
	n.Cleanup(func() { n.sh("rm -r /run/systemd/system/kubelet.service.d; systemctl daemon-reload") })
}

// hostFault is a fault that only a host check finds. Most also stop the old kubelet, so the unit runs heal before it
// starts the old kubelet.
type hostFault struct {
	id, names, cause, heal string
	target                 string // empty for the other working kubelet
	says                   string // part of the kubelet's own error
}

func appendConfig(lines string) string { return "printf '" + lines + "' >>" + config }

var hostFaults = map[string]hostFault{
	"swap": {
		id: "swap", names: "/swap", says: "swap",
		cause: "fallocate -l 16M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap", heal: "swapoff /swap",
	},
	"a bad quantity":    {id: "reserved", names: "abc", says: "quantit", cause: appendConfig(`kubeReserved: {cpu: abc}\n`)},
	"a bad signal":      {id: "reserved", names: "memory.availble", says: "memory.availble", cause: appendConfig(`evictionHard: {memory.availble: 1Mi}\n`)},
	"too much reserved": {id: "reserved", names: "900Gi", says: "capacity", cause: appendConfig(`systemReserved: {memory: 900Gi}\n`)},
	"a missing cgroup": {
		id: "reserved", names: "/nosuch.slice", says: "nosuch",
		cause: appendConfig(`enforceNodeAllocatable: [pods, kube-reserved]\nkubeReservedCgroup: /nosuch.slice\nkubeReserved: {cpu: 100m}\n`),
	},
	"an in-tree cloud provider": {
		id: "flag", names: "aws", says: "aws",
		cause: "sed -i 's/=\"/&--cloud-provider=aws /' /var/lib/kubelet/kubeadm-flags.env", heal: "sed -i 's/--cloud-provider=aws //' /var/lib/kubelet/kubeadm-flags.env",
	},
	"the runtime is down": {id: "runtime", names: "does not answer", says: "containerd.sock", cause: "systemctl -q mask --runtime --now containerd", heal: "systemctl -q unmask --runtime containerd; systemctl start containerd"},
	"no Docker":           {id: "runtime", names: "Docker", says: "ocker", target: "1.23"},
	"cgroup v2": {
		id: "cgroup", names: "cgroup v2", says: "failed to get rootfs info", target: "1.18",
		cause: "sed -i 's/=\"/&--container-runtime=remote /' /var/lib/kubelet/kubeadm-flags.env", heal: "sed -i 's/--container-runtime=remote //' /var/lib/kubelet/kubeadm-flags.env",
	},
	"an expired certificate": {
		id: "certificate", names: "expired", says: "bootstrap",
		cause: "cp /etc/kubernetes/kubelet.conf /root/; cp /root/expired.conf /etc/kubernetes/kubelet.conf", heal: "cp /root/kubelet.conf /etc/kubernetes/",
	},
}

func (h hostFault) bothWays(n node) {
	from, target := n.selected(), h.target
	if target == "" {
		target = n.other()
	}
	n.sh("cp " + config + " /root/config.yaml")
	heal := "cp /root/config.yaml " + config + "\n" + h.heal
	n.dropIn("grep -q =" + from + " " + sysconfig + " || exit 0\n" + heal)
	n.Cleanup(func() { n.try(heal) })
	n.sh(h.cause)
	n.finds(n.ks(3, "check --ignore skew "+target), "error", h.id, h.names) // a refused target gets no full rehearsal
	d := n.ks(4, "use --force "+target)
	n.Log(d.Reason)
	n.contains(d.Reason, h.says)
	n.awaitOn(from)
}

func TestFullHostChecks(t *testing.T) {
	n := bootInstalled(t)
	n.write("/root/expired.conf", expiredKubeconfig(n))
	n.run("checks leave the node alone", checksAreHarmless)
	for _, c := range slices.DeleteFunc(preflightCases(n), func(c preflightCase) bool { return !c.Live }) {
		n.run(c.Name, func(n node) {
			n.keep(config)
			n.write(config, n.sh("cat "+config)+"\n"+c.Config)
			d := n.ks(3, "check "+c.Kubelet+" --api-version "+c.Kubelet)
			c.judge(n, d)
		})
	}
	for _, name := range slices.Sorted(maps.Keys(hostFaults)) {
		n.run(name, hostFaults[name].bothWays)
	}
	n.run("another cgroup driver", otherCgroupDriver)
	n.run("no rollback target", noRollbackTarget)
}

// expiredKubeconfig returns a kubeconfig for the node, with a certificate that expires a second after it is issued.
func expiredKubeconfig(n node) string {
	return n.must(exec.Command("bash", "-ec", `cd "$1"
		cat >expired.yaml <<<'{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3", "controlPlaneEndpoint": "192.0.2.1:6443", "certificatesDir": "'$1/pki'"}'
		ip netns exec "$3" "$2" kubeconfig user --config expired.yaml --org system:nodes --client-name system:node:node1 --validity-period 1s`,
		"-", labDir("run"), labDir("k8s", "1.34.3", "bin", "kubeadm"), filepath.Base(labDir())))
}

// otherCgroupDriver only runs check: with a cgroup driver that differs from the runtime's, no pod starts, but the
// kubelet stays up, so there is nothing to undo.
func otherCgroupDriver(n node) {
	n.keep(config)
	n.sh("sed -i 's/cgroupDriver: systemd/cgroupDriver: cgroupfs/' " + config)
	n.finds(n.ks(3, "check "+n.other()), "error", "cgroup", "cgroupfs", "containerd")
}

func noRollbackTarget(n node) {
	from, before := n.selected(), n.sh("cat "+sysconfig)
	n.sh(hostFaults["swap"].cause)
	d := n.ks(5, "use --force "+n.other())
	n.finds(d, "warning", "rollback", "could not start again", "swap")
	n.equal("the file", n.sh("cat "+sysconfig), before)
	n.sh(hostFaults["swap"].heal)
	n.awaitOn(from)
}

func checksAreHarmless(n node) {
	undisturbed := n.pod("bystander", podSpec)
	n.keep(sysconfig)
	state := func() string {
		return n.pid() + n.sh(`find /var/lib/kubelet -printf '%p %i %s %m %T@\n'; pgrep -a kubelet; pgrep -a exe || true; cat /proc/sys/vm/overcommit_memory; wc -l </proc/mounts`)
	}
	before := state()
	for i, last := range []string{"", "--max-pods", "--node-labels", "--healthz-port", "--config", "-v", "--root-dir", "--healthz-port=10248", "--version=false", "--"} {
		n.sh("sed -i '/^KUBELET_EXTRA_ARGS/c KUBELET_EXTRA_ARGS=\"-v=2 " + last + "\"' " + sysconfig)
		d, code := n.ksAny("check " + []string{"1.34", "1.33"}[i%2])
		if wantsValue := i >= 1 && i <= 6; wantsValue != (code == 3) || strings.Contains(d.text, `"id": "rehearsal"`) {
			n.Errorf("with %q last: exit %d\n%s", last, code, d.text)
		}
	}
	n.equal("the node", state(), before)
	undisturbed()
}
