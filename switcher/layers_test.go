package switcher_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const internal = "kubelet-switch/switcher/internal/"

// groups are the folders of internal. Each may import only itself and those after it.
var groups = []string{"testing", "ops", "change", "preflight", "distro", "record", "kubelet", "sys", "version", "finding"}

func TestImportsRunDownwards(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...").Output()
	if err != nil || !strings.Contains(string(out), internal+"preflight/plan ") {
		t.Fatal(err, string(out))
	}
	rank := func(pkg string) int {
		group, _, _ := strings.Cut(strings.TrimPrefix(pkg, internal), "/")
		return slices.Index(groups, group)
	}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		pkg := words[0]
		if rank(pkg) < 0 {
			t.Errorf("%s is in none of the groups %v", pkg, groups)
		}
		for _, imported := range words[1:] {
			if strings.HasPrefix(imported, internal) && rank(imported) < rank(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
			if pkg == internal+"preflight/plan" && slices.Contains([]string{"context", "io", "net", "os", "sync", "syscall"}, strings.Split(imported, "/")[0]) {
				t.Errorf("plan must do no I/O, and imports %s", imported)
			}
		}
	}
}
