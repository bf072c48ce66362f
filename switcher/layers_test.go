package switcher_test

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

// layers go from the bottom up. Every other package under internal is a leaf, below them all.
var layers = []string{"layout", "observe", "plan", "report", "engine", "guard", "setup", "supply", "testnode"}

func TestImportsRunDownwards(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.Name}} {{join .Imports " "}}`, "./internal/...").Output()
	if err != nil || !strings.Contains(string(out), "\nplan ") {
		t.Fatal(err, string(out))
	}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		for _, imported := range words[1:] {
			if strings.HasPrefix(imported, "kubelet-switch/") && slices.Index(layers, path.Base(imported)) > slices.Index(layers, words[0]) {
				t.Errorf("%s imports %s, which is above it", words[0], imported)
			}
			if words[0] == "plan" && slices.Contains([]string{"context", "io", "net", "os", "sync", "syscall"}, strings.Split(imported, "/")[0]) {
				t.Errorf("plan is pure, and imports %s", imported)
			}
		}
	}
}
