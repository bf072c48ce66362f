//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func bootInstalled(t *testing.T) node {
	n := boot(t, "1.34.3", "1.33")
	n.copyProduct()
	n.breakKubelets()
	n.settled(n.selected())
	n.ks(0, "install")
	n.idle()
	return n
}

func (n node) copyProduct() { n.lab("put", product, "/usr/local/bin/") }

// build compiles one of the programs below this folder.
func (n node) build(name string) string {
	program := filepath.Join(n.TempDir(), name)
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./"+name)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	n.must(build)
	return program
}

func (n node) breakKubelets() {
	n.lab("put", n.build("broken"), "/root/broken")
	n.sh("for v in " + diesOnStart + " " + diesLater + "; do cp --remove-destination /root/broken /usr/bin/kubelet$v; done; sync")
}

type finding struct {
	ID, Severity, Message, Hint, File string
	Line                              int
}

type entry struct{ ID, User, Trigger, From, To, Outcome, Error string }

// document is any of the product's JSON documents.
type document struct {
	Outcome, Reason, Selected string
	Changed                   bool
	Findings                  []finding
	Running                   string
	Evicted                   []string
	Pods                      *struct {
		Kept                          int
		Restarted, Rejected, Unjudged []string
	}
	UnderWay *entry
	History  []entry
	Kubelets []struct {
		Minor            string
		Running, Allowed *bool
	}
	Error struct{ ID, Message string }
	text  string
}

// ks runs the product in the guest, which must exit with code.
func (n node) ks(code int, args string) document {
	n.Helper()
	d, got := n.ksAny(args)
	if got != code {
		n.Fatalf("kubelet-switch %s: exit %d, want %d\n%s", args, got, code, d.text)
	}
	return d
}

func (n node) ksAny(args string) (document, int) {
	n.Helper()
	stdout, stderr, code := n.exit(exec.Command("lab/lab", "ssh", "kubelet-switch -o json "+args))
	d := document{text: stdout + stderr}
	if err := json.Unmarshal([]byte(stdout), &d); err != nil {
		n.Fatalf("kubelet-switch %s: %v\n%s", args, err, d.text)
	}
	return d, code
}

// finds returns the finding of an id and severity whose message holds all of words.
func (n node) finds(d document, severity, id string, words ...string) finding {
	n.Helper()
	for _, f := range d.Findings {
		if f.Severity == severity && f.ID == id && !slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(f.Message, w) }) {
			return f
		}
	}
	n.Fatalf("no %s[%s] with %q in:\n%s", severity, id, words, d.text)
	return finding{}
}

func (n node) last() entry {
	n.Helper()
	history := append([]entry{{}}, n.ks(0, "history").History...)
	return history[len(history)-1]
}

// idle waits until no worker and no reconciler runs, or is about to. The queries are in the order in which one thing leads to
// the next.
func (n node) idle() {
	n.Helper()
	n.await("the switch to end", func() bool {
		out, code := n.try("systemctl -q is-active kubelet-switch-boot.path && ls /run/kubelet-switch/wake 2>/dev/null; systemctl list-jobs --no-legend 'kubelet*'; systemctl list-units --plain --no-legend --state=active,activating,deactivating 'kubelet-switch*.service'")
		return code == 0 && !strings.Contains(out, "kubelet")
	})
}
