//go:build e2e

// Package e2e tests bin/kubelet-switch on a real node: see lab/lab. The tests named TestCI run in `make e2e`.
// Subtests share a boot, and each begins by putting the node on the kubelet that it needs.
package e2e

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	product   = "../bin/kubelet-switch"
	sysconfig = "/etc/sysconfig/kubelet"
	config    = "/var/lib/kubelet/config.yaml"
	// breakKubelets replaces these two minors with stand-ins.
	diesOnStart, diesLater = "1.32", "1.31"
)

func labDir(parts ...string) string {
	return filepath.Join(append([]string{cmp.Or(os.Getenv("KUBELET_SWITCH_LAB"), "/var/tmp/kubelet-switch-lab")}, parts...)...)
}

// node is the guest, for one test.
type node struct{ *testing.T }

// boot starts a fresh cluster and node. With KEEP set they stay up after the test, and with REUSE the running ones are used.
func boot(t *testing.T, api, kubelet string, env ...string) node {
	n := node{t}
	if os.Getenv("REUSE") == "" {
		up := exec.Command("lab/lab", "up", api, kubelet)
		up.Env = append(os.Environ(), env...)
		n.must(up)
	}
	if os.Getenv("KEEP") == "" {
		t.Cleanup(func() { n.lab("down") })
	}
	return n
}

func (n node) run(name string, test func(node)) {
	n.Run(name, func(t *testing.T) {
		sub := node{t}
		defer func() {
			if t.Failed() {
				out, _ := sub.try("journalctl -n 25 --no-pager -t kubelet-switch; journalctl -n 8 --no-pager -u kubelet | cut -c-300; cat " + sysconfig)
				t.Log(out)
			}
		}()
		test(sub)
	})
}

func (n node) exit(cmd *exec.Cmd) (stdout, stderr string, code int) {
	n.Helper()
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		n.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (n node) must(cmd *exec.Cmd) string {
	n.Helper()
	stdout, stderr, code := n.exit(cmd)
	if code != 0 {
		n.Fatalf("%s: exit %d\n%s%s", cmd.Args, code, stdout, stderr)
	}
	return strings.TrimSpace(stdout)
}

func (n node) lab(args ...string) string { n.Helper(); return n.must(exec.Command("lab/lab", args...)) }

// sh runs a script in the guest, which must succeed.
func (n node) sh(script string) string { n.Helper(); return n.lab("ssh", "set -e; "+script) }

func (n node) try(script string) (output string, code int) {
	stdout, stderr, code := n.exit(exec.Command("lab/lab", "ssh", script))
	return stdout + stderr, code
}

func (n node) write(file, text string) {
	n.Helper()
	cmd := exec.Command("lab/lab", "ssh", "mkdir -p "+filepath.Dir(file)+" && cat >"+file)
	cmd.Stdin = strings.NewReader(text)
	n.must(cmd)
}

// keep restores files when the test ends.
func (n node) keep(files ...string) {
	for _, file := range files {
		text := n.sh("cat "+file) + "\n"
		n.Cleanup(func() { n.write(file, text) })
	}
}

func (n node) kubectl(args string) string {
	n.Helper()
	return n.lab(append([]string{"kubectl"}, strings.Fields(args)...)...)
}

// get returns a JSONPath of an object, or nothing if there is no such object.
func (n node) get(object, path string) string {
	out, _, _ := n.exit(exec.Command("lab/lab", slices.Concat([]string{"kubectl", "get"}, strings.Fields(object), []string{"-o", "jsonpath=" + path})...))
	return out
}

// apply creates objects, and deletes them when the test ends.
func (n node) apply(manifest string) {
	n.Helper()
	kubectl := func(args ...string) *exec.Cmd {
		cmd := exec.Command("lab/lab", append([]string{"kubectl", "-f", "-"}, args...)...)
		cmd.Stdin = strings.NewReader(manifest)
		return cmd
	}
	// A pod is refused until the controller has made its namespace's service account.
	var stderr string
	n.await("kubectl apply", func() bool {
		var code int
		if _, stderr, code = n.exit(kubectl("apply")); code != 0 && !strings.Contains(stderr, "serviceaccount") {
			n.Fatal(stderr)
		}
		return code == 0
	})
	n.Cleanup(func() { n.must(kubectl("delete", "--ignore-not-found", "--cascade=foreground", "--timeout=2m")) })
}

func (n node) await(what string, done func() bool) {
	n.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			n.Fatal("gave up waiting for " + what)
		}
	}
}

func (n node) equal(what, got, want string) {
	n.Helper()
	if got != want {
		n.Fatalf("%s is %q, want %q", what, got, want)
	}
}

func (n node) contains(text string, wants ...string) {
	n.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			n.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}

// selected reads the file as the shell loader does.
func (n node) selected() string { n.Helper(); return n.sh(". " + sysconfig + "; echo $KUBELET_VER") }

// other returns the working kubelet that is not selected.
func (n node) other() string {
	return map[bool]string{true: "1.34", false: "1.33"}[n.selected() == "1.33"]
}

// pid and exe identify the running kubelet, without using the product.
func (n node) pid() string { n.Helper(); return n.sh(`pgrep -o '^kubelet1\.'`) }

const exe = `readlink /proc/$(pgrep -o '^kubelet1\.')/exe`

const readyPath = `{.status.conditions[?(@.type=="Ready")].status}`

// isOn reports whether a kubelet is selected, running and healthy, and the Node reports it and is Ready in this boot.
func (n node) isOn(minor string) bool {
	guest, code := n.try(". " + sysconfig + `; echo $KUBELET_VER $(` + exe + `) $(cat /proc/sys/kernel/random/boot_id); exec 3<>/dev/tcp/127.0.0.1/10248`)
	seen := strings.Fields(guest)
	if code != 0 || len(seen) != 3 || seen[0] != minor || seen[1] != "/usr/bin/kubelet"+minor {
		return false
	}
	return strings.HasPrefix(n.get("node node1", readyPath+" {.status.nodeInfo.bootID} {.status.nodeInfo.kubeletVersion}"), "True "+seen[2]+" v"+minor+".")
}

// on fails unless isOn is true right now.
func (n node) on(minor string) {
	n.Helper()
	if !n.isOn(minor) {
		guest, _ := n.try(exe)
		n.Fatalf("the node is not Ready on %s: it runs %q, and shows %s", minor, guest, n.get("node node1", readyPath+" {.status.nodeInfo.kubeletVersion}"))
	}
}

func (n node) awaitOn(minor string) {
	n.Helper()
	n.await("the node to be Ready on "+minor, func() bool { return n.isOn(minor) })
}

// start switches the node to a kubelet, if an earlier test left it on another.
func (n node) start(minor string) {
	n.Helper()
	if !n.isOn(minor) {
		n.ks(0, "use --force --rehearsal config "+minor)
	}
}

// restartOn edits the selection and restarts the unit, as an operator would without kubelet-switch. No check holds it back.
func (n node) restartOn(minor, args string) {
	n.Helper()
	n.write(sysconfig, "KUBELET_VER="+minor+"\nKUBELET_EXTRA_ARGS=\""+args+"\"\n")
	const off = "KUBELET_SWITCH_ON_UPDATE=off"
	n.sh("echo " + off + " >>" + settings + "; systemctl restart kubelet")
	n.settled(minor)
	n.idle()
	n.sh("sed -i /" + off + "/d " + settings)
}

// settled is like awaitOn, but first waits past the NotReady period that follows a start.
func (n node) settled(minor string) {
	n.Helper()
	n.await("the kubelet to stay up", func() bool {
		_, code := n.try(`[ "$(ps -o etimes= -p $(pgrep -o '^kubelet1\.'))" -ge 12 ]`)
		return code == 0
	})
	n.awaitOn(minor)
}

const podSpec = `{terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, containers: [{name: c, image: "localhost/pause:1"}]}`

// pod runs a pod until the test ends, and returns a function that fails if it was restarted.
func (n node) pod(name, spec string) (undisturbed func()) {
	n.Helper()
	n.apply("{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: " + spec + "}")
	n.await("the pod to run", func() bool { return n.get("pod "+name, "{.status.phase}") == "Running" })
	state := func() string {
		return n.get("pod "+name, "{.status.phase} {.status.containerStatuses[*].containerID} {.status.containerStatuses[*].restartCount} ") + n.sh("pgrep -f '^/bin/busybox sleep'")
	}
	before := state()
	return func() { n.Helper(); n.equal("the pod", state(), before) }
}

// staticPod runs a static pod until the test ends.
func (n node) staticPod(name, spec string) {
	manifest := "/etc/kubernetes/manifests/" + name + ".yaml"
	n.write(manifest, "apiVersion: v1\nkind: Pod\nmetadata: {name: "+name+"}\nspec: "+spec)
	n.Cleanup(func() {
		n.sh("rm -f " + manifest)
		n.await("the static pod to go", func() bool { return n.get("pod "+name+"-node1", "{.metadata.name}") == "" })
	})
	n.await("the static pod", func() bool { return n.get("pod "+name+"-node1", "{.status.phase}") == "Running" })
	time.Sleep(10 * time.Second) // a switch verifies only static pods that have stayed up
}
