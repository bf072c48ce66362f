//go:build e2e

package e2e

import "strings"

func (n node) cordon() string { return n.get("node node1", "{.spec.unschedulable}") }

// workload runs a controller's pod until the test ends, and returns the pod's name.
func (n node) workload(kind, name string) string {
	n.apply("{apiVersion: apps/v1, kind: " + kind + ", metadata: {name: " + name + "}, spec: {selector: {matchLabels: {app: " + name +
		"}}, template: {metadata: {labels: {app: " + name + "}}, spec: " + podSpec + "}}}")
	n.await("a pod of "+name, func() bool {
		return n.get("pods -l app="+name, "{.items[*].status.containerStatuses[*].ready}") == "true"
	})
	return n.get("pods -l app="+name, "{.items[*].metadata.name}")
}

func drains(n node) {
	evicted, daemon := n.workload("Deployment", "web"), n.workload("DaemonSet", "agent")
	target := n.other()
	s := n.reach("use --drain "+target, "restarting")
	n.equal("the cordon", n.cordon(), "true")
	n.equal("the pods on the node", n.get("pods --field-selector spec.nodeName=node1", "{.items[*].metadata.name}"), daemon)
	n.end(s, 0)
	n.on(target)
	n.equal("the cordon, and the evicted pod", n.cordon()+n.get("pod "+evicted, "{.metadata.name}"), "")
}

func drainIsBlocked(n node) {
	pod, pid := n.workload("Deployment", "guarded"), n.pid()
	n.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: budget}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}")
	n.finds(n.ks(0, "check --drain "+n.other()+quick), "warning", "disruption-budget", "default/budget", "default/"+pod)
	n.contains(n.ks(3, "use --drain --drain-timeout 15s "+n.other()).text, `"details": "default/`+pod+": the disruption budget budget needs 1", `"evicted": []`)
	n.equal("the cordon", n.cordon(), "")
	n.equal("the kubelet and the pod", n.pid()+n.get("pod "+pod, "{.status.phase}"), pid+"Running")
}

func cordonStays(n node) {
	n.pod("bare", strings.Replace(podSpec, "{", "{nodeSelector: {beta.kubernetes.io/os: linux}, volumes: [{name: v, emptyDir: {}}], ", 1))
	n.kubectl("cordon node1")
	n.Cleanup(func() { n.kubectl("uncordon node1") })
	d := n.ks(3, "use --drain "+n.other())
	n.finds(d, "error", "unmanaged-pod", "default/bare")
	n.finds(d, "error", "local-data", "default/bare")
	n.finds(d, "warning", "label", "beta.kubernetes.io/os", "default/bare")
	n.contains(n.events("KubeletSwitchRefused"), "unmanaged-pod")
	n.ks(0, "use --drain --ignore unmanaged-pod,local-data "+n.other())
	n.equal("the cordon, and the pod", n.cordon()+n.get("pod bare", "{.metadata.name}"), "true")
}
