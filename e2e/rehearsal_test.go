//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	patient = " --timeout 5m"
	// rehearsalLeftovers prints the processes, units and cgroups of rehearsals.
	rehearsalLeftovers = `pgrep -a -x 'rehearsal|exe' || true; systemctl list-units --all --plain --no-legend 'kubelet-switch-rehearsal*'
		find /sys/fs/cgroup -maxdepth 2 -name 'kubelet-switch-rehearsal*'`
	hostPodSpec = `{hostNetwork: true, terminationGracePeriodSeconds: 1, containers: [{name: c, image: "localhost/pause:1"}]}`
)

// bootReal boots a node whose kubelets are all real, with no stand-in.
func bootReal(t *testing.T, kubelet string) node {
	n := boot(t, "1.34.3", kubelet)
	n.copyProduct()
	n.settled(n.selected())
	n.ks(0, "install")
	return n
}

// onlyReads fails if the product has sent anything but get and list after its first since requests.
func (n node) onlyReads(since int) {
	n.Helper()
	for _, r := range requests(n)[since:] {
		if !strings.HasPrefix(r, "get ") && !strings.HasPrefix(r, "list ") {
			n.Error("the API server got: ", r, "\n", n.sh("journalctl -n 20 -u 'kubelet-switch*'"))
		}
	}
}

func rehearsesFully(n node) {
	n.start("1.33")
	undisturbed := n.pod("bystander", podSpec)
	pid, asked := n.pid(), len(requests(n))
	d := n.ks(0, "check 1.34"+patient)
	n.contains(d.text, `"rehearsal": "full"`)
	n.equal("the pods", fmt.Sprint(d.Pods), "&{1 [] [] []}")
	n.onlyReads(asked)

	n.keep(config)
	n.sh(appendConfig(`containerLogMaxSize: 10MB\n`))
	f := n.finds(n.ks(3, "check"+patient), "error", "start", `"10MB"`, "would not survive a reboot")
	n.equal("its place", fmt.Sprint(f.File, ":", f.Line), config+":"+n.sh("wc -l <"+config))

	n.equal("what is left", n.sh(rehearsalLeftovers), "")
	n.equal("the kubelet", n.pid(), pid)
	undisturbed()
}

type startCase struct{ Name, From, Kubelet, Args, Config, Setup, Teardown, Expect, Finding string }

func (c startCase) check(n node) {
	args := "-v=2"
	if c.From < "1.24" {
		args += " --container-runtime=remote"
	}
	if !n.isOn(c.From) {
		n.sh("systemctl stop kubelet kubepods.slice") // 1.21 fails on the slices of a later kubelet
		n.restartOn(c.From, args)
	}
	n.Cleanup(func() { n.sh("systemctl start kubelet"); n.settled(c.From) })
	n.keep(sysconfig, config)
	n.Cleanup(func() { n.try(c.Teardown + "\ntrue") })
	n.write(sysconfig, "KUBELET_VER="+c.From+"\nKUBELET_EXTRA_ARGS=\""+c.Args+"\"\n")
	n.write(config, n.sh("cat "+config)+"\n"+c.Config)
	command := "check " + c.Kubelet + " --api-version " + c.Kubelet + patient
	if c.Setup != "" && c.Expect != "lives" { // the result of this check must not hide what the set-up breaks
		n.ksAny(command)
	}
	if out, code := n.try(c.Setup + "\n:"); code != 0 {
		n.Fatal("the set-up failed: ", out)
	}
	switch c.Expect {
	case "lives":
		n.contains(n.ks(0, command).text, `"rehearsal": "full"`)
	case "harms":
		n.finds(n.ks(3, command), "error", c.Finding)
	default:
		n.Log(n.ks(3, command).Findings[0].Message)
	}
}

func TestFullStartCases(t *testing.T) {
	n := bootReal(t, "1.33")
	var table struct{ Cases []startCase }
	if data, err := os.ReadFile("../testdata/cases/start.json"); err != nil || json.Unmarshal(data, &table) != nil || len(table.Cases) == 0 {
		n.Fatal("the table can't be read: ", err)
	}
	// The newest first, which saves restarts.
	slices.SortStableFunc(table.Cases, func(a, b startCase) int { return strings.Compare(b.From, a.From) })
	for _, c := range preflightCases(n) {
		n.run(c.Name, func(n node) {
			n.keep(sysconfig, config)
			n.write(sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=\""+c.Args+"\"\n")
			n.write(config, n.sh("cat "+config)+"\n"+c.Config)
			d, _ := n.ksAny("check " + c.Kubelet + " --api-version " + c.Kubelet + patient)
			if c.Kubelet < "1.24" && !strings.Contains(c.Args, "=remote") { // a second fault, which the table leaves out
				docker := n.finds(d, "error", "runtime", "Docker")
				d.Findings = slices.DeleteFunc(d.Findings, func(f finding) bool { return f == docker })
			}
			c.judge(n, d)
		})
	}
	for _, c := range table.Cases {
		n.run(c.Name, c.check)
	}
}

// everyKindOfPod runs 9 pods, one of them static, until the test ends.
func (n node) everyKindOfPod() {
	manifest, err := os.ReadFile("testdata/workload.yaml")
	if err != nil {
		n.Fatal(err)
	}
	n.apply(string(manifest))
	n.staticPod("static", hostPodSpec)
	n.pod("bystander", podSpec)
	n.awaitRunning(9)
}

func (n node) awaitRunning(pods int) {
	n.await(fmt.Sprint(pods, " pods to run"), func() bool {
		waiting := n.get("pods --field-selector status.phase=Running", "{.items[*].status.containerStatuses[*].state.waiting}")
		return waiting == "" && strings.Count(n.get("pods", "{.items[*].status.phase}"), "Running") == pods
	})
}

func TestFullPrediction(t *testing.T) {
	n := bootReal(t, "1.30")
	n.everyKindOfPod()
	for _, move := range [][2]string{{"1.30", "1.31"}, {"1.33", "1.34"}, {"1.34", "1.34"}} {
		from, to := move[0], move[1]
		n.run(from+" to "+to, func(n node) {
			n.start(from)
			n.kubectl("label node node1 fits=yes")
			n.pod("picky", strings.Replace(podSpec, "{", `{nodeSelector: {fits: "yes"}, `, 1))
			n.awaitRunning(10)
			n.kubectl("label node node1 fits-")
			if from == to { // a rebuilt package; the same bytes would need no restart
				n.sh("cp /usr/bin/kubelet" + to + " /usr/bin/new; echo >>/usr/bin/new; mv /usr/bin/new /usr/bin/kubelet" + to)
			}
			predicted := n.ks(3, "check "+to+" --ignore skew"+patient)
			n.finds(predicted, "error", "pod-rejected", "default/picky")
			n.Log(predicted.Pods)
			observed := n.ks(0, "use "+to+" --ignore skew,pod-rejected"+patient)
			n.equal("the pods", fmt.Sprint(observed.Pods), fmt.Sprint(predicted.Pods))
		})
	}
}

func TestFullRehearsalChangesNothing(t *testing.T) {
	n := bootReal(t, "1.33")
	n.everyKindOfPod()
	state := func() string {
		return n.pid() + n.sh(`ctr -n k8s.io tasks ls | sort; ctr -n k8s.io images ls -q; find /sys/fs/cgroup/kubepods.slice -type d | sort; cat /proc/mounts
			sysctl vm.overcommit_memory vm.swappiness kernel.panic; ls /etc /var/lib/kubelet /var/log/pods
			find /srv/volume /var/lib/kubelet/pods/*/volumes -name '*projected' -prune -o -type f -exec sha256sum {} + | sort
			journalctl -u containerd -o cat | grep -cE 'msg="(Run|Stop|Remove|Create|Start|Update|Pull|Reopen)' || true`)
	}
	// A real kubelet start would change this value.
	n.sh("sysctl -qw vm.overcommit_memory=0")
	// The reconciler annotates the Node, so it must not run meanwhile.
	n.sh("systemctl stop kubelet-switch-boot.timer")
	n.idle()
	before, asked := state(), len(requests(n))
	n.lab("put", "testdata/intruder.sh", "/usr/bin/kubelet1.99")
	n.finds(n.ks(3, "check 1.99 --api-version 1.99"+patient), "error", "start", "asked the runtime: yes; got through: nothing")
	victims := []string{"", "$command", "$(pgrep -x exe)", "$(pgrep -x rehearsal)"}
	random, killed := rand.New(rand.NewPCG(1, 1)), map[string]bool{}
	for round := range 20 {
		script := forget + "; kubelet-switch check 1.34" + patient + " >/dev/null 2>&1 & command=$!\n"
		victim := victims[round%len(victims)]
		if victim != "" {
			script += fmt.Sprintf("until pgrep -x exe >/dev/null || ! kill -0 $command; do sleep 0.1; done; sleep %.1f; kill -KILL %s && echo hit\n", 10*random.Float64(), victim)
		}
		if out, _ := n.try(script + "wait"); strings.Contains(out, "hit\n") {
			killed[victim] = true
		}
		n.await("the sandbox to be gone", func() bool { return n.sh(rehearsalLeftovers) == "" })
	}
	if len(killed) < 3 {
		n.Error("only these were killed while they ran: ", killed)
	}
	n.equal("the node", state(), before)
	n.equal("the label", n.get("node node1", "{.metadata.labels.intruded}"), "")
	n.onlyReads(asked)
}
