//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// TestFullTrixie switches on the second guest, with its newer kernel, systemd and containerd, and compares each
// prediction with what then happens to the pods.
func TestFullTrixie(t *testing.T) {
	n := boot(t, "1.34.3", "1.30", "DISK=trixie")
	n.contains(n.sh("cat /etc/os-release"), "trixie")
	n.Log(n.sh("uname -r; systemctl --version | head -n 1; containerd --version"))
	n.copyProduct()
	n.settled("1.30")
	n.ks(0, "install")
	n.everyKindOfPod()
	switches := func(n node, args string, code int) document {
		n.Helper()
		predicted := n.ks(code, "check "+args+" --ignore skew"+patient)
		n.contains(predicted.text, `"rehearsal": "full"`)
		n.equal("the pods", fmt.Sprint(n.ks(0, "use "+args+" --ignore skew,pod-rejected"+patient).Pods), fmt.Sprint(predicted.Pods))
		n.on(args)
		return predicted
	}
	n.run("containers restart", func(n node) {
		if d := switches(n, "1.31", 0); len(d.Pods.Restarted) == 0 {
			n.Fatal("1.31 hashes containers differently, and no restart is predicted: ", d.text)
		}
	})
	n.run("a pod is rejected", func(n node) {
		n.kubectl("label node node1 fits=yes")
		n.pod("picky", strings.Replace(podSpec, "{", `{nodeSelector: {fits: "yes"}, `, 1))
		n.awaitRunning(10)
		n.kubectl("label node node1 fits-")
		n.finds(switches(n, "1.34", 3), "error", "pod-rejected", "default/picky")
	})
	n.run("rollback", func(n node) {
		n.ks(0, "rollback"+patient)
		n.on("1.31")
	})
}
