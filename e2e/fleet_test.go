//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"kubelet-switch/internal/console"
)

func (n node) importImage() {
	archive := filepath.Join(n.TempDir(), "image.tar")
	build := exec.Command("go", "run", "./image", "-o", archive, "-name", "localhost/kubelet-switch:"+console.Release, "amd64=../"+product)
	build.Dir = "../packaging/fleet"
	n.must(build)
	n.lab("put", archive, "/root/")
	n.sh("ctr -n k8s.io images import /root/image.tar")
}

// job runs a Job of the shape that system-upgrade-controller makes, and returns its condition and its pods' logs.
func (n node) job(version string) (condition, logs string) {
	n.Helper()
	if n.get("namespace system-upgrade", "{.metadata.name}") == "" {
		n.importImage()
		n.kubectl("label node node1 --overwrite kubernetes.io/hostname=node1")
		n.kubectl("create namespace system-upgrade")
	}
	manifest, err := os.ReadFile("../packaging/fleet/testdata/job.yaml")
	if err != nil {
		n.Fatal(err)
	}
	n.apply(strings.NewReplacer("1.34", version, "backoffLimit: 2", "backoffLimit: 1").Replace(string(manifest)))
	n.await("the Job to end", func() bool {
		condition = n.get("-n system-upgrade job kubelet-switch", "{.status.conditions[*].type}")
		return strings.Contains(condition, "Complete") || strings.Contains(condition, "Failed")
	})
	return condition, n.sh("tail -n+1 /var/log/pods/system-upgrade_*/*/*.log")
}

func (n node) annotation(name string) string {
	return n.get("node node1", "{.metadata.annotations.kubelet-switch/"+name+"}")
}

func (n node) events(reason string) string {
	return n.get("events --field-selector reason="+reason, "{.items[*].message}")
}

func othersCanLook(n node) {
	const nobody, folder = "setpriv --reuid=65534 --regid=65534 --clear-groups kubelet-switch ", "/var/lib/node_exporter/textfile_collector"
	n.start("1.33")
	n.contains(strings.Join(strings.Fields(n.sh(nobody+"list")), " "), "v1.33.4 selected, running")
	out, code := n.try(nobody + "use 1.34 -o json")
	if n.contains(out, `"id": "permission"`); code != 1 {
		n.Fatal("exit ", code)
	}
	n.sh("systemctl start kubelet-switch-metrics.service")
	n.contains(n.sh("cat "+folder+"/*"), `running_info{minor="1.33"} 1`, "selected_running 1", "skew_headroom_minors 2", "last_switch_undone 0")
}

func jobSwitches(n node) {
	n.equal("what the host has of ours", n.sh("find /usr/bin /usr/local/bin -name 'kubelet-switch*'"), "")
	condition, logs := n.job("1.34")
	n.contains(condition+logs, "Complete", "Switched from 1.33 to 1.34")
	if strings.Contains(logs, "[rehearsal]") || strings.Contains(logs, "Only its configuration") {
		n.Fatal("there was no full rehearsal:\n", logs)
	}
	n.contains(n.annotation("verdict"), `"target":"1.34.3"`, `"ready":true`)
	n.equal("the pods, less the Job's own", n.sh("grep -o '\"kept\":[0-9]*' /var/lib/kubelet-switch/history.jsonl"), `"kept":0`)
	n.on("1.34")
	n.equal("the annotations", n.annotation("selected")+" "+n.annotation("last-outcome"), "1.34 switched")
	n.contains(n.annotation("installed"), "1.33,1.34")
	n.contains(n.events("KubeletSwitched"), "1.33 to 1.34")
}

func jobFails(n node) {
	was := n.selected()
	starts := "journalctl -q -o cat UNIT=kubelet.service JOB_RESULT=done | grep -c Started"
	n.sh("echo $(($(" + starts + ") + 2)) >/root/starts")
	condition, logs := n.job(diesOnStart)
	n.contains(condition+logs, "Failed", "It was undone", "error[failed-before]", "the stand-in dies on start")
	n.on(was)
	n.equal("the count of starts, after one for the target and one for the undo", n.sh(starts), n.sh("cat /root/starts"))
	n.equal("the annotations", n.annotation("selected")+" "+n.annotation("last-outcome"), was+" rolled-back")
	n.fleet(3, diesOnStart, "1 not ready", "[failed-before]")
	n.contains(n.events("KubeletSwitchUndone"), "kubelet "+diesOnStart+" exited at startup")
	n.contains(n.sh("journalctl -o cat -t kubelet-switch"), "the stand-in dies on start")
}
