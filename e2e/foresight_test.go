//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const applyNew = "upgrade 1.34.3 --add --apply" + mirror + withConfig + quick

// operate runs the script of a case as root on the control-plane node.
func (n node) operate(script string) string {
	n.Helper()
	n.write("/root/operate.sh", script)
	return n.sh("export KUBECONFIG=/etc/kubernetes/admin.conf PATH=$PATH:/media B=/root/case; mkdir -p $B; bash -ec '. /media/control-plane.sh; . /root/operate.sh' 2>&1")
}

type upgradeCase struct{ Name, Setup, Teardown, Expect, Mentions string }

func upgradeCases(n node) []upgradeCase {
	var file struct{ Cases []upgradeCase }
	data, err := os.ReadFile("../testdata/cases/upgrade.json")
	if err = errors.Join(err, json.Unmarshal(data, &file)); err != nil {
		n.Fatal(err)
	}
	return file.Cases
}

func (n node) leavesNothing() {
	n.Helper()
	n.equal("what the checks left", n.sh("ls -d "+stored+"/.scratch* /etc/kubernetes/tmp/*dryrun* /run/kubelet-switch/kubeadm-* 2>/dev/null || true"), "")
}

func (n node) passesUpgrade() {
	n.Helper()
	d := n.ks(0, applyNew+" --dry-run")
	for _, f := range d.Findings {
		if slices.Contains([]string{"manifest", "component", "addon", "etcd", "rehearsal", "unverified"}, f.ID) {
			n.Errorf("%+v", f)
		}
	}
	n.contains(d.text, `"to": "localhost/kube-apiserver:v1.34.3"`)
	n.leavesNothing()
}

func TestFullUpgradeCases(t *testing.T) {
	n := bootControlPlane(t, "1.33.4")
	n.serve(n.pack("mirror", t.TempDir(), realKubelet("1.34.3"), "1.34.3"))
	n.run("untouched", node.passesUpgrade)
	cases := upgradeCases(n)
	for _, c := range cases {
		n.run(c.Name, func(n node) {
			defer n.operate(c.Teardown)
			n.operate(c.Setup)
			if c.Expect == "pass" {
				n.passesUpgrade()
				return
			}
			d := n.ks(map[string]int{"refuse": 3}[c.Expect], applyNew+" --dry-run")
			n.Log(n.finds(d, map[string]string{"refuse": "error", "warn": "warning"}[c.Expect], idOf(d, c.Mentions), c.Mentions))
		})
	}
	n.run("an image that is missing", func(n node) {
		n.sh("ctr -n k8s.io images rm localhost/kube-scheduler:v1.34.3; systemctl restart containerd; cp /root/upgrade.yaml /root/never.yaml; sed -i s/Never/IfNotPresent/ /root/upgrade.yaml")
		defer n.sh("ctr -n k8s.io images tag localhost/kube-apiserver:v1.34.3 localhost/kube-scheduler:v1.34.3; mv /root/never.yaml /root/upgrade.yaml")
		n.finds(n.ks(3, applyNew+" --dry-run"), "error", "component", "localhost/kube-scheduler:v1.34.3", "can't pull it")
	})
	n.run("the hint for encryption is followed", func(n node) {
		n.operate(cases[0].Setup)
		hint := n.finds(n.ks(3, applyNew+" --force"), "error", "manifest", "encryption-provider-config").Hint
		n.contains(hint, "edit configmap kubeadm-config, and replace this section of its ClusterConfiguration with these lines:\n  apiServer:\n")
		var section string
		for _, line := range regexp.MustCompile(`(?m)^  (.*\n)`).FindAllStringSubmatch(hint, -1) {
			section += line[1]
		}
		n.write("/root/followed.yaml", regexp.MustCompile(`(?m)^apiServer:\n( .*\n)*`).ReplaceAllLiteralString(n.get("-n kube-system configmap kubeadm-config", "{.data.ClusterConfiguration}"), section))
		n.operate("putcc /root/followed.yaml")
		n.contains(n.sh("kubelet-switch "+applyNew), "A snapshot of etcd is saved as /var/lib/kubelet-switch/etcd/snapshot-", "Switched from 1.33.4 to 1.34.3")
		n.contains(n.kubectl("get --raw /version")+n.get("secret sealed", "{.data.a}"), "v1.34.3", "Yg==")
		n.leavesNothing()
		n.ks(0, "status")
	})
}

// idOf returns the id of the first finding that mentions a text.
func idOf(d document, text string) string {
	if i := slices.IndexFunc(d.Findings, func(f finding) bool { return strings.Contains(f.Message, text) }); i >= 0 {
		return d.Findings[i].ID
	}
	return ""
}

func TestFullTwoUpgrades(t *testing.T) {
	n := bootControlPlane(t, "1.32.3", "controlPlaneEndpoint: 192.0.2.1:6443")
	dir := t.TempDir()
	n.pack("mirror", dir, realKubelet("1.33.4"), "1.33.4")
	n.serve(n.pack("mirror", dir, realKubelet("1.34.3"), "1.34.3"))
	n.run("kubeadm changes kubelet.conf, and does not restart the kubelet", func(n node) {
		const command = "upgrade 1.33.4 --add --apply" + mirror + withConfig + quick
		before := n.mainPID()
		n.contains(n.ks(0, command+" --kubeadm-only").text, `"to": "https://192.0.2.10:6443"`)
		n.contains(n.sh("grep server: /etc/kubernetes/kubelet.conf"), "192.0.2.10")
		n.equal("the kubelet", n.mainPID(), before)
		n.ks(0, command)
		n.runsStored("1.33.4")
	})
	n.run("a node that kubeadm has upgraded before", node.passesUpgrade)
	n.run("an API server that is not ready after the step", func(n node) {
		n.operate(upgradeCases(n)[0].Setup)
		const command = applyNew + " --ignore manifest --timeout 2m"
		n.Log(n.finds(n.ks(5, command), "error", "component", "informer-sync", "its last error", "kubeadm-backup-manifests", "/var/lib/kubelet-switch/etcd/snapshot-"))
		n.finds(n.ks(3, "status"), "error", "component", "the API server on this node is not ready")
		n.finds(n.ks(3, command+" --unattended"), "error", "failed-before", "this same step of kubeadm")
	})
}
