// Package testtree makes a node's tree in a test's temporary folder. Only tests import it.
package testtree

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// The paths of the loader and the selection file in the tests' trees.
const (
	Loader    = "/usr/bin/kubelet"
	Sysconfig = "/etc/sysconfig/kubelet"
)

// Files holds contents by their path on the node. "-> target" makes a symlink, and "#!…" a program.
type Files map[string]string

// New returns the roots of a new tree.
func New(t testing.TB, files Files) paths.Roots {
	t.Helper()
	roots := paths.Under(t.TempDir())
	Write(t, roots, files)
	return roots
}

// Write adds files to a tree, or writes over them in place.
func Write(t testing.TB, roots paths.Roots, files Files) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(roots.Data, name)
		makeDir(t, filepath.Dir(path))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			Must(t, vfs.Symlink(target, path))
		} else if strings.HasPrefix(content, "#!") {
			Must(t, vfs.WriteFile(path, []byte(content), 0o755))
		} else {
			Must(t, vfs.WriteFile(path, []byte(content), 0o644))
		}
	}
}

func makeDir(t testing.TB, dir string) {
	if !vfs.Exists(dir) {
		makeDir(t, filepath.Dir(dir))
		Must(t, vfs.Mkdir(dir, 0o755))
	}
}

// Absent is what Read returns for a file that does not exist.
const Absent = "(absent)"

// Read returns a file's content, or Absent.
func Read(t testing.TB, roots paths.Roots, name string) string {
	t.Helper()
	data, err := roots.Read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return Absent
	}
	Must(t, err)
	return string(data)
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Repeat formats each number below n, and joins the results.
func Repeat(format string, n int) string {
	var text []byte
	for i := range n {
		text = fmt.Appendf(text, format, i)
	}
	return string(text)
}
