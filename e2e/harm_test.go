//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

type harmed struct {
	Pod, Reason, Message string
	Recovered            *bool
}

// harmed returns "pod reason recovered" for each harmed pod.
func (n node) harmed(d document) string {
	var result struct{ Pods struct{ Harmed []harmed } }
	if err := json.NewDecoder(strings.NewReader(d.text)).Decode(&result); err != nil {
		n.Fatal(err)
	}
	var all []string
	for _, h := range result.Pods.Harmed {
		all = append(all, fmt.Sprint(h.Pod, " ", h.Reason, " ", h.Recovered != nil && *h.Recovered))
	}
	return strings.Join(all, ", ")
}

type harmCase struct {
	Name, Must, Finding, From, Kubelet, Args, Config, Setup string
	OldArgs                                                 string `json:"old_args"`
	Pods                                                    []json.RawMessage
	Watch                                                   int
}

func harmCases(n node) []harmCase {
	var table struct{ Cases []harmCase }
	if data, err := os.ReadFile("../testdata/cases/harm.json"); err != nil || json.Unmarshal(data, &table) != nil || len(table.Cases) == 0 {
		n.Fatal("the table can't be read: ", err)
	}
	return table.Cases
}

func TestFullHarm(t *testing.T) {
	n := bootReal(t, "1.33")
	for _, c := range harmCases(n) {
		n.run(c.Name, c.check)
	}
	n.run("pods that no longer fit, without a full rehearsal", overcommitIsReported)
}

const podStates = "{range .items[*]}{.metadata.name} {.status.phase} {.status.containerStatuses[*].ready} {.status.containerStatuses[*].containerID};{end}"

// arrange runs the case's pods on its first kubelet, and then makes its edits.
func (c harmCase) arrange(n node) {
	n.keep(sysconfig, config)
	n.write(sysconfig, "KUBELET_VER="+n.selected()+"\nKUBELET_EXTRA_ARGS=\""+c.OldArgs+"\"\n")
	if n.selected() != c.From {
		n.ks(0, "use --force --rehearsal config "+c.From)
	} else if n.sh("ps -o args= -p "+n.pid()+" | grep -c -e -v=2 -e --feature-gates || true") != "0" || c.OldArgs != "" {
		n.ks(0, "restart --rehearsal config")
	}
	n.apply(`{"apiVersion": "v1", "kind": "List", "items": ` + string(mustJSON(n, c.Pods)) + "}")
	n.await("the pods to be Ready or to finish", func() bool {
		states := n.get("pods", podStates)
		return strings.Count(states, " Running true ")+strings.Count(states, " Succeeded ")+strings.Count(states, " Failed ") == len(c.Pods)
	})
	if c.Finding == "eviction" {
		time.Sleep(10 * time.Second) // for a pod to fill its memory
	}
	n.write(sysconfig, "KUBELET_VER="+c.From+"\nKUBELET_EXTRA_ARGS=\""+c.Args+"\"\n")
	n.write(config, n.sh("cat "+config)+"\n"+c.Config)
	n.sh(c.Setup + "\n:")
}

func mustJSON(n node, pods []json.RawMessage) []byte {
	data, err := json.Marshal(pods)
	if err != nil {
		n.Fatal(err)
	}
	return data
}

func (c harmCase) check(n node) {
	c.arrange(n)
	args, before := c.Kubelet+" --api-version "+c.Kubelet, n.get("pods", podStates)
	switch c.Must {
	case "refuse":
		n.Log(n.finds(n.ks(3, "check "+args+patient), "error", c.Finding).Message)
	case "undo":
		d := n.ks(4, "use "+args)
		n.Log(d.Reason, "; ", n.harmed(d))
		n.on(c.From)
		n.sh("curl -sk https://127.0.0.1:10250/") // it fails without a handshake
		before = n.get("pods", podStates)
		n.equal("the Ready pods", fmt.Sprint(strings.Count(before, " Running true ")), fmt.Sprint(len(c.Pods)))
		time.Sleep(time.Duration(c.Watch) * time.Second)
	default:
		d := n.ks(0, "use "+args)
		n.equal("the pods", fmt.Sprint(d.Pods, n.harmed(d)), fmt.Sprint("&{", strings.Count(before, " Running "), " [] [] []}"))
		time.Sleep(time.Duration(c.Watch) * time.Second)
	}
	n.equal("the pods", n.get("pods", podStates), before)
}

// rejectionIsRefusedOrUndone removes a label that a pod selects. Only the full rehearsal predicts the rejection.
func rejectionIsRefusedOrUndone(n node) {
	n.start("1.33")
	n.kubectl("label node node1 fits=yes")
	n.pod("picky", strings.Replace(podSpec, "{", `{nodeSelector: {fits: "yes"}, `, 1))
	n.kubectl("label node node1 fits-")
	n.finds(n.ks(3, "use 1.34"), "error", "pod-rejected", "default/picky")
	d := n.ks(4, "use 1.34 --rehearsal config")
	n.equal("the harmed pods", n.harmed(d), "default/picky NodeAffinity false")
	n.equal("the pods", fmt.Sprint(d.Pods), "&{0 [] [default/picky] []}")
	n.on("1.33")
	n.contains(n.events("KubeletSwitchUndone"), "default/picky (NodeAffinity), which did not come back")
}

// overcommitIsReported reserves cpu that a pod has requested. Whether this very restart rejects the pod depends on
// whether the kubelet gets its pods before it has updated its Node.
func overcommitIsReported(n node) {
	n.pod("greedy", strings.Replace(podSpec, "name: c,", "name: c, resources: {requests: {cpu: 900m}},", 1))
	n.keep(config)
	n.sh(`echo "kubeReserved: {cpu: $(($(nproc)*1000-500))m}" >>` + config)
	d, code := n.ksAny("use --rehearsal config " + n.other())
	if code == 4 {
		// An undo that is quick enough ends the target before it has stopped the pod, or has marked it as Failed.
		runs := n.get("pod greedy", "{.status.phase} {.status.containerStatuses[*].ready}") == "Running true"
		n.equal("the harmed pods", n.harmed(d), fmt.Sprint("default/greedy OutOfcpu ", runs))
		n.equal("whether its container runs", fmt.Sprint(n.sh("pgrep -c busybox || true") == "2"), fmt.Sprint(runs))
		return
	}
	n.finds(d, "warning", "pod-rejected", "allocatable cpu (500m)", "next restart")
}

// TestFullBusyNode switches while Jobs finish, a Deployment scales up and down, and one pod crash-loops.
func TestFullBusyNode(t *testing.T) {
	n := bootReal(t, "1.33")
	running := func(script string) string {
		return strings.Replace(podSpec, "name: c,", `name: c, command: [/bin/busybox, sh, -c, "`+script+`"],`, 1)
	}
	n.workload("Deployment", "web")
	n.apply("{apiVersion: v1, kind: Pod, metadata: {name: crasher}, spec: " + running("/bin/busybox sleep 15; exit 1") + "}")
	n.apply("{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: {completions: 9999, template: {spec: " +
		strings.Replace(running("/bin/busybox sleep 20"), "{", "{restartPolicy: Never, ", 1) + "}}}")
	var excused string
	for round := range 20 {
		s := n.reach("use --rehearsal "+map[bool]string{true: "full", false: "config"}[round%5 == 0]+" "+n.other(), "restarting")
		n.kubectl(fmt.Sprint("scale deployment web --replicas ", 3-round%2*2))
		excused += n.end(s, 0)
	}
	n.contains(excused, "it was deleted", "default/work-", "default/crasher")
}

func TestFullPlugins(t *testing.T) {
	n := bootReal(t, "1.33")
	n.lab("put", n.build("plugins"), "/root/")
	n.sh("systemd-run -q --unit plugins /root/plugins")
	n.apply("{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: csi.example.com}, spec: {attachRequired: false, volumeLifecycleModes: [Ephemeral]}}")
	const device = `resources: {limits: {example.com/device: 1}},`
	withVolume := strings.Replace(podSpec, "containers: [{", "volumes: [{name: v, csi: {driver: csi.example.com}}], containers: [{volumeMounts: [{name: v, mountPath: /v}], ", 1)
	n.pod("volume", withVolume)
	undisturbed := n.pod("device", strings.Replace(podSpec, "name: c,", "name: c, "+device, 1))

	n.run("a volume and a device are kept", func(n node) {
		n.equal("the predicted pods", fmt.Sprint(n.ks(0, "check 1.34"+patient).Pods), "&{2 [] [] []}")
		d := n.ks(0, "use 1.34 --rehearsal config")
		n.equal("the pods", fmt.Sprint(d.Pods, strings.Contains(d.text, "mounted")), "&{2 [] [] []} false")
	})
	n.run("a volume that can't be mounted again", func(n node) {
		n.sh("touch /run/plugins-refuse-mounts")
		n.Cleanup(func() { n.sh("rm /run/plugins-refuse-mounts") })
		d := n.ks(0, "use --rehearsal config "+n.other())
		n.finds(d, "warning", "workload", "default/volume keeps running", "the storage is offline")
	})
	n.run("a finished init container had a device", func(n node) {
		n.pod("init", strings.Replace(podSpec, "containers:", `initContainers: [{name: i, image: "localhost/pause:1", `+device+` command: [/bin/busybox, "true"]}], containers:`, 1))
		n.sh("touch /run/plugins-register-late")
		predicted := n.ks(0, "check "+n.other()+patient)
		n.equal("the predicted pods", fmt.Sprint(predicted.Pods), "&{2 [] [] [default/init]}")
		n.finds(predicted, "warning", "workload", "default/init", "device plugin")
		n.equal("the harmed pods", n.harmed(n.ks(4, "use --rehearsal config "+n.other())), "default/init UnexpectedAdmissionError false")
	})
	n.run("a static pod whose manifest was just removed", func(n node) {
		n.staticPod("leaving", strings.Replace(slowPodSpec, "{", "{terminationGracePeriodSeconds: 40, ", 1))
		n.sh("rm /etc/kubernetes/manifests/leaving.yaml")
		n.finds(n.ks(0, "use --rehearsal config "+n.other()), "info", "workload", "default/leaving-node1", "its manifest was removed")
	})
	undisturbed()
}
