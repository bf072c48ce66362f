//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

const mark = "S3CR3T"

func TestFullSecrets(t *testing.T) {
	n := boot(t, "1.34.3", "1.33")
	n.copyProduct()
	n.breakKubelets()
	n.plantSecrets()
	n.sh("touch /root/planted")

	// Commands are separated by semicolons and newlines. Each hook gets the input that its caller would give it.
	const commands = `list; status; status -o prometheus; history; check; check 1.34 --publish --rehearsal config; rollback --dry-run --rehearsal config
		add 1.35; add http://user:S3CR3T-url@127.0.0.1:1/kubelet?token=S3CR3T-query; remove 1.35; fleet --kubeconfig /root/workstation.conf
		hook boot; hook start; hook system; hook rpm; hook zypp; hook health-checker check; hook tukit finalize-pre / 1; hook metrics /tmp/metrics.prom`
	var output strings.Builder
	run := func(args string) int {
		out, code := n.try(`printf 'COMMITBEGIN\n\n\0COMMITEND\n\n\0' | kubelet-switch ` + args)
		fmt.Fprintf(&output, "$ %s\n%s", strings.ReplaceAll(args, mark, ""), out)
		return code
	}
	runAll := func() {
		for _, args := range strings.FieldsFunc(commands, func(r rune) bool { return r == ';' || r == '\n' }) {
			run(args)
		}
		run("status -o json")
		run("history -o json")
		output.WriteString(n.get("node node1", "{.metadata.annotations}") + n.sh(notice))
	}
	exits := func(want int, args string) {
		n.equal("the exit code of "+args, fmt.Sprint(run(args)), fmt.Sprint(want))
	}

	exits(0, "install")
	n.sh("sed -i 's/-v=2/& --container-runtime=remote/' " + sysconfig)
	exits(0, "check 1.34 --fix --rehearsal config -o json")
	exits(0, "use 1.34 --fix --verbose")
	n.contains(n.sh("journalctl -o cat -u 'kubelet-switch-worker-*'"), `msg="rehearsal output"`, "from=verifying to=switched")
	runAll()

	// The kubelet quotes a header that has no colon, and a token that has lost its quotes.
	n.write("/etc/systemd/system/kubelet.service.d/secret.conf", "[Service]\nEnvironment=KUBELET_CONFIG_ARGS=\"--config="+config+" --manifest-url-header=S3CR3T-bare\"\n")
	n.sh("systemctl daemon-reload")
	exits(3, "check 1.33 --publish")
	output.WriteString(n.get("node node1", "{.metadata.annotations}"))
	exits(3, "use 1.33 --verbose")
	n.sh("rm /etc/systemd/system/kubelet.service.d/secret.conf; systemctl daemon-reload; sed -i 's/-v=2/& --manifest-url-header=Authorization:Bearer S3CR3T-stray/' " + sysconfig)
	exits(4, "use 1.33 --force --rehearsal config -o json")
	runAll()
	exits(0, "uninstall")

	output.WriteString(n.sh("journalctl -a -o export -t kubelet-switch; journalctl -a -o cat -u 'kubelet-switch*'"))
	output.WriteString(n.get("events -A --field-selector source=kubelet-switch", "{.items}"))
	for line := range strings.Lines(output.String()) {
		if strings.Contains(line, mark) {
			t.Errorf("a secret shows in: %.400s", line)
		}
	}
	n.contains(output.String(), "(hidden)", "--container-runtime=remote", "KubeletSwitchUndone", "KubeletSwitchRefused", "takes only flags", "FLAG: --manifest-url-header")
	// The program is left out by its size, and the journal because the kubelet itself writes there.
	n.equal("the files that anyone can read", n.sh("find /etc /var /run /tmp /usr/local /usr/lib/kubelet-switch -path /var/log -prune -o -path /run/log -prune -o "+
		"-type f -perm -o=r -size -2M -newer /root/planted -exec grep -l "+mark+" {} + 2>/dev/null || true"), "")
}

// plantSecrets puts a secret in each place that the product reads, and restarts the kubelet with them.
func (n node) plantSecrets() {
	n.write(sysconfig, `VAULT_TOKEN=S3CR3T-variable
KUBELET_VER=1.33
HTTP_PROXY=http://user:S3CR3T-proxy@127.0.0.1:1
KUBELET_EXTRA_ARGS="-v=2 --manifest-url-header=X-Token:S3CR3T-flag"
INNOCENT=S3CR3T-unnamed
`)
	n.write("/etc/systemd/system/kubelet.service.d/env.conf", "[Service]\nEnvironment=API_KEY=S3CR3T-unit\n")
	n.write(settings, "KUBELET_SWITCH_MIRROR=http://user:S3CR3T-mirror@127.0.0.1:1/\nKUBELET_SWITCH_TIMEOUT=5m\n")
	n.write(config, n.sh("cat "+config)+"\nstaticPodURLHeader:\n  Authorization:\n  - Bearer S3CR3T-config\n")
	n.sh(`sed -i 's,^  user:,&\n    token: S3CR3T-kubeconfig,' /etc/kubernetes/kubelet.conf
		sed 's,server: .*,server: https://user:S3CR3T-server@127.0.0.1:1,' /etc/kubernetes/kubelet.conf >/root/workstation.conf
		chmod 600 ` + sysconfig + " " + settings + " " + config + `; systemctl daemon-reload; systemctl restart kubelet`)
	n.settled("1.33")
}
