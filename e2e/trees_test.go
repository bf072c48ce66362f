//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type treeCase struct {
	Name, From, Kubelet, At, Says string
	Flags                         []string
	Files                         map[string]string
	OK                            bool
	Findings                      *int
}

// tree holds the shell loader, the case's two real kubelets, and its files.
func (c treeCase) tree(n node) string {
	root, err := os.MkdirTemp(labDir(), "tree") // beside the kubelets, for hard links
	if err != nil {
		n.Fatal(err)
	}
	n.Cleanup(func() { _ = os.RemoveAll(root) })
	n.must(exec.Command("bash", "-ec", `mkdir -p "$1"/usr/bin; cp lab/guest/usr/bin/kubelet "$1"/usr/bin
		for v in $3 $4; do ln "$2/$v".*/bin/kubelet "$1/usr/bin/kubelet$v"; done`, "-", root, labDir("k8s"), c.From, c.Kubelet))
	files := map[string]string{sysconfig[1:]: "KUBELET_VER=" + c.From + "\n"}
	maps.Copy(files, c.Files)
	for name, text := range files {
		if err := putFile(filepath.Join(root, name), text); err != nil {
			n.Fatal(err)
		}
	}
	return root
}

func putFile(file, text string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	if target, ok := strings.CutPrefix(text, "-> "); ok {
		return os.Symlink(target, file)
	}
	return os.WriteFile(file, []byte(text), 0o755)
}

func (c treeCase) check(n node) {
	args := append([]string{"check", c.Kubelet, "--api-version", c.Kubelet, "--root", c.tree(n), "-o", "json"}, c.Flags...)
	stdout, stderr, code := n.exit(exec.Command(product, args...))
	d := document{text: stdout + stderr}
	if err := json.Unmarshal([]byte(stdout), &d); err != nil || code != map[bool]int{true: 0, false: 3}[c.OK] {
		n.Fatalf("exit %d, %v\n%s", code, err, d.text)
	}
	n.contains(d.text, c.Says)
	if c.At != "" && !slices.ContainsFunc(d.Findings, func(f finding) bool { return fmt.Sprint(f.File, ":", f.Line) == c.At }) {
		n.Fatalf("no finding is at %s\n%s", c.At, d.text)
	}
	if c.Findings != nil && len(d.Findings) != *c.Findings {
		n.Fatalf("%d findings, want %d\n%s", len(d.Findings), *c.Findings, d.text)
	}
}

// TestCITrees needs no guest: the real kubelets run only in the sandbox.
func TestCITrees(t *testing.T) {
	for _, file := range []string{"trees.json", "reading.json"} {
		var table struct{ Cases []treeCase }
		data, err := os.ReadFile("../testdata/cases/" + file)
		if err != nil || json.Unmarshal(data, &table) != nil || len(table.Cases) == 0 {
			t.Fatal(file, " can't be read: ", err)
		}
		for _, c := range table.Cases {
			t.Run(c.Name, func(t *testing.T) { c.check(node{t}) })
		}
	}
}
