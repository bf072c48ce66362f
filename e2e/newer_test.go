//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// nextYear is a stand-in for a kubelet that keeps files and sockets under names that no kubelet has today. It replaces
// them, as a kubelet does at its start, and then runs the real 1.34.
const nextYear = `#!/bin/bash
case " $* " in *" --version "* | *" --healthz-port=70000 "*) exec /root/kubelet "$@" ;; esac
cd /var/lib/kubelet
[[ ! -e next.sock && ! -e next/year/api.sock && ! -e next/volume/data && $(cat next/year/state next.db) == oldold ]] &&
  touch next.sock next/year/api.sock && echo new >next/year/new && mv next/year/new next/year/state && rm next.db &&
  exec /root/kubelet "$@"
echo "Error: the folder is not as it should be: $(find next* | xargs)"
exit 1
`

// reworded is a stand-in for a kubelet that logs its plans in other words.
const reworded = `#!/bin/bash
/root/kubelet "$@" 2>&1 | sed -u 's/computePodActions got/Decided/'
`

func TestFullNewerKubelets(t *testing.T) {
	n := bootReal(t, "1.33")
	undisturbed := n.pod("bystander", podSpec)
	n.sh("cp /usr/bin/kubelet1.34 /root/kubelet")
	as134 := func(n node, script string) {
		n.Cleanup(func() { n.sh("install /root/kubelet /usr/bin/kubelet1.34") })
		n.write("/usr/bin/kubelet1.34", script)
	}
	once := func(n node, d document) {
		n.equal("the findings about rehearsals", fmt.Sprint(strings.Count(d.text, `"id": "rehearsal"`)), "1")
	}
	n.run("unknown files", func(n node) {
		n.Cleanup(func() { n.sh("systemctl stop next-year; cd /var/lib/kubelet; umount next/volume; rm -r next*") })
		n.sh(`cd /var/lib/kubelet; mkdir -p next/year next/volume /srv/next; printf old | tee next.db next/year/state /srv/next/data
			mount --bind /srv/next next/volume
			systemd-run -u next-year systemd-socket-activate -l $PWD/next.sock -l $PWD/next/year/api.sock true
			until [ -S next/year/api.sock ]; do sleep 0.1; done`)
		const state = "cd /var/lib/kubelet; find next* -printf '%p %y %i %s %T@\n'; systemctl is-active next-year"
		before := n.sh(state)
		as134(n, nextYear)
		d := n.ks(0, "check 1.34 --unattended"+patient)
		n.equal("the pods", fmt.Sprint(d.Pods), "&{1 [] [] []}")
		n.equal("the folder", n.sh(state), before)
	})
	n.run("a log in other words", func(n node) {
		as134(n, reworded)
		d := n.ks(3, "check 1.34 --unattended"+patient)
		n.finds(d, "error", "rehearsal", "kubelet 1.34 is not understood")
		once(n, d)
	})
	n.run("denied", func(n node) {
		n.Cleanup(func() { n.sh("chmod 755 /usr/bin/kubelet1.34") })
		// The sandbox's user may not execute the first. Nor may root without capabilities, as in the other sandbox, the second.
		for _, c := range []struct{ owner, want string }{{"root", "only the configuration was checked"}, {"nobody", "only the names and syntax"}} {
			n.sh("chown " + c.owner + " /usr/bin/kubelet1.34; chmod 744 /usr/bin/kubelet1.34")
			d := n.ks(0, "check 1.34 --unattended"+patient)
			n.finds(d, "warning", "rehearsal", "permission denied", c.want)
			once(n, d)
		}
		n.sh("chown root /usr/bin/kubelet1.34")
	})
	n.run("no right to read Endpoints", func(n node) {
		// The Node authorizer can't be told to refuse Endpoints, so this uses a service account with a node's other rights.
		role := func(name, group, resources string) string {
			return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [{apiGroups: [%[2]q], resources: [%[3]s], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: ServiceAccount, namespace: default, name: default}]}`, name, group, resources)
		}
		n.apply(role("as-a-node", "", "nodes, pods"))
		n.write("/root/limited.conf", `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: `+n.kubectl("create token default")+`}}],
  clusters: [{name: c, cluster: {server: "https://192.0.2.1:6443", certificate-authority: /etc/kubernetes/pki/ca.crt}}]}`)
		const limited = " --unattended --rehearsal config --kubeconfig /root/limited.conf" + patient
		n.finds(n.ks(0, "check 1.34"+limited), "warning", "api-unreachable", "only against what answered at 192.0.2.1:6443: v1.34.3")
		n.finds(n.ks(3, "check 1.30"+limited), "error", "skew", "too old")
		n.apply(role("slices", "discovery.k8s.io", "endpointslices"))
		if d := n.ks(0, "check 1.34"+limited); strings.Contains(d.text, "api-unreachable") {
			n.Error(d.text)
		}
	})
	undisturbed()
}
