//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

const mebibyte = 1 << 20

func TestFullFootprint(t *testing.T) {
	n := bootReal(t, "1.33")
	n.run("little memory", littleMemory)
	n.run("memory for the short rehearsal only", memoryForShortRuns)
	n.run("some memory", someMemory)
	n.run("little disk", littleDisk)
	n.run("few inodes", fewInodes)
}

// signals are the eviction signals, as the live kubelet reports them.
type signals struct {
	Memory struct{ AvailableBytes int64 }
	Fs     struct{ AvailableBytes, InodesFree int64 }
}

// evictsAt restarts the kubelet with more settings, until the test ends.
func (n node) evictsAt(settings string) {
	minor := n.selected()
	n.Cleanup(func() { n.sh("systemctl restart kubelet"); n.settled(minor) })
	n.keep(config)
	n.write(config, n.sh("cat "+config)+"\nreadOnlyPort: 10255\n"+settings+"\n")
	n.sh("systemctl restart kubelet")
	n.settled(minor)
}

func (n node) signals() signals {
	n.Helper()
	time.Sleep(16 * time.Second) // the kubelet measures every 10 to 15 seconds
	var summary struct{ Node signals }
	if err := json.Unmarshal([]byte(n.sh("curl -sf 127.0.0.1:10255/stats/summary")), &summary); err != nil {
		n.Fatal(err)
	}
	return summary.Node
}

// leaveMemory sets a memory threshold, and runs a pod. The returned function fails if that pod was harmed.
func (n node) leaveMemory(headroom int64) (unharmed func()) {
	// The product is loaded again, as it is on a node that has just run it. No program can avoid the cost of its own pages.
	n.sh("sync; echo 3 >/proc/sys/vm/drop_caches; for read in 1 2 3; do cat $(command -v kubelet-switch) >/dev/null; done")
	var free int64
	_, _ = fmt.Sscan(n.sh("awk '/^MemFree/ {print $2}' /proc/meminfo"), &free)
	threshold := free<<10 - headroom - 300*mebibyte
	n.evictsAt(fmt.Sprintf("evictionHard: {memory.available: \"%d\"}", threshold))
	unharmed = n.bystander()
	n.Cleanup(func() { n.sh("rm -f /dev/shm/filler") })
	n.sh(fmt.Sprintf("fallocate -l %d /dev/shm/filler", n.signals().Memory.AvailableBytes-threshold-headroom))
	return unharmed
}

// bystander runs a pod. The returned function fails if the kubelet has seen any pressure since.
func (n node) bystander() (unharmed func()) {
	undisturbed := n.pod("bystander", podSpec)
	evictions := func() string {
		return n.get("events --field-selector reason=EvictionThresholdMet", "{.items[*].count}")
	}
	before := evictions()
	return func() {
		n.Helper()
		time.Sleep(20 * time.Second) // the kubelet checks every 10 seconds
		n.equal("the Node's true conditions", n.get("node node1", `{.status.conditions[?(@.status=="True")].type}`), "Ready")
		n.equal("the evictions", evictions(), before)
		undisturbed()
	}
}

func littleMemory(n node) { checkEvictsNothing(n, 25*mebibyte) }

func checkEvictsNothing(n node, headroom int64) {
	unharmed := n.leaveMemory(headroom)
	n.sh("rm -f /var/cache/kubelet-switch/inventory.json")
	checked, _ := n.ksAny("check 1.34" + patient)
	unattended, _ := n.ksAny("check 1.34 --unattended" + patient)
	n.ks(0, "list")
	unharmed()
	n.finds(checked, "warning", "rehearsal", "memory.available")
	n.finds(unattended, "error", "rehearsal", "memory.available")
}

func memoryForShortRuns(n node) {
	unharmed := n.leaveMemory(170 * mebibyte)
	n.sh("rm -f /var/cache/kubelet-switch/inventory.json")
	checked, _ := n.ksAny("check 1.34" + patient)
	unharmed()
	n.finds(checked, "warning", "rehearsal", "memory.available")
}

func someMemory(n node) {
	unharmed := n.leaveMemory(600 * mebibyte)
	limit := n.sh(`kubelet-switch check 1.34 -o json` + patient + ` >/tmp/checked 2>&1 &
		until cat /sys/fs/cgroup/*/kubelet-switch-rehearsal-*.scope/memory.max 2>/dev/null || ! kill -0 $!; do sleep 0.2; done; wait`)
	unharmed()
	n.contains(n.sh("cat /tmp/checked"), `"rehearsal": "full"`)
	var bytes int64
	if _, err := fmt.Sscan(limit, &bytes); err != nil || bytes > 600*mebibyte {
		n.Fatalf("the sandbox may take %q bytes", limit)
	}
}

// addIsRefused checks that add is refused, and that install does not use up the space either.
func addIsRefused(n node, signal string) {
	unharmed := n.bystander()
	added, code := n.ksAny("add /usr/bin/kubelet1.34")
	n.Cleanup(func() { n.try("kubelet-switch remove 1.34.3") })
	unharmed()
	n.equal("the exit code", fmt.Sprint(code), "1")
	n.contains(added.Error.Message, signal, "nothing was added")
	n.sh("rm -r " + stored + "/*")
	n.finds(n.ks(0, "install"), "warning", "rollback", signal)
	n.equal("the store", n.sh("ls -A "+stored), "")
}

func (n node) statfs(format string) (value int64) {
	_, _ = fmt.Sscan(n.sh("echo $(($(stat -fc '"+format+"' /var/lib/kubelet)))"), &value)
	return value
}

func littleDisk(n node) {
	// Hard links keep the stored kubelet's space in use after it is removed from the store.
	n.sh("mkdir -p " + stored + "/v1.0.0; cp -al " + stored + " /root/store; sync")
	threshold := n.statfs("%a*%S") - 40*mebibyte
	n.evictsAt(strings.Join([]string{
		fmt.Sprintf(`evictionSoft: {nodefs.available: "%d"}`, threshold), "evictionSoftGracePeriod: {nodefs.available: 1s}",
	}, "\n"))
	addIsRefused(n, "nodefs.available")
}

func fewInodes(n node) {
	n.sh("mkdir -p " + stored + "/v1.0.0")
	n.evictsAt(fmt.Sprintf(`evictionHard: {imagefs.inodesFree: "%d"}`, n.statfs("%d")-1000))
	n.Cleanup(func() { n.sh("rm -r /root/inodes") })
	n.pod("first", podSpec) // so that the next pod needs only its own inodes
	n.sh(fmt.Sprintf("mkdir /root/inodes; cd /root/inodes; seq $(($(stat -fc %%d .) - %s - 120)) | xargs touch", n.sh(`sed -n 's/.*inodesFree: "\(.*\)".*/\1/p' `+config)))
	addIsRefused(n, "imagefs.inodesFree")
}
