package paths_test

import (
	"flag"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

var links = testtree.Files{
	"/etc/abs": "-> /var/f", "/etc/rel": "-> ../var/f", "/etc/up": "-> ../../../..", "/etc/root": "-> /", "/etc/deep": "-> /var/a/b",
	"/etc/loop": "-> loop", "/etc/masked": "-> /dev/null", "/var/f": "data", "/var/a/b/g": "",
}

func TestResolve(t *testing.T) {
	r := testtree.New(t, links)
	for path, want := range map[string]string{
		"/etc/abs": "/var/f", "/etc/rel": "/var/f", "/etc/up/etc/abs": "/var/f", "/../../etc/x": "/etc/x", "/etc/root/..": "",
		"/etc/deep/../new": "/var/a/new", "etc//./abs": "/var/f", "/none/../etc/abs": "/var/f",
	} {
		if got, err := r.Resolve(path); err != nil || got != r.Data+want {
			t.Errorf("%s: got %s, %v", path, got, err)
		}
	}
	if got, _ := r.Entry("/etc/root/etc/abs"); got != r.Data+"/etc/abs" {
		t.Errorf("the entry is %s", got)
	}
}

func TestNoPathLeavesTheRoot(t *testing.T) {
	testtree.Must(t, flag.Set("rapid.seed", "1"))
	r := testtree.New(t, links)
	root, err := filepath.EvalSymlinks(r.Data)
	testtree.Must(t, err)
	part := rapid.SampledFrom([]string{"etc", "etc/up", "etc/root", "etc/deep", "abs", "rel", "var", "..", "..", ".", ""})
	rapid.Check(t, func(t *rapid.T) {
		path := "/" + strings.Join(rapid.SliceOfN(part, 0, 6).Draw(t, "parts"), "/")
		got, err := paths.Under(root).Resolve(path)
		if followed, missing := filepath.EvalSymlinks(got); err != nil || !strings.HasPrefix(got+"/", root+"/") || missing == nil && followed != got {
			t.Fatalf("%s: got %s, %v", path, got, err)
		}
	})
}

func TestSnapshotSharesOnlyData(t *testing.T) {
	r := paths.Roots{System: testtree.New(t, links).Data, Data: testtree.New(t, testtree.Files{"/var/f": "live", "/etc/own": ""}).Data}
	if got := testtree.Read(t, r, "/etc/rel"); got != "live" || r.Exists("/etc/own") {
		t.Errorf("got %q; the live /etc shows: %t", got, r.Exists("/etc/own"))
	}
}

func TestRead(t *testing.T) {
	r := testtree.New(t, links)
	testtree.Write(t, r, testtree.Files{"/full": strings.Repeat("x", paths.MaxFile), "/big": strings.Repeat("x", paths.MaxFile+1)})
	testtree.Must(t, syscall.Mkfifo(r.Data+"/fifo", 0o600))
	for path, want := range map[string]string{
		"/full": "", "/etc/masked": "", "/big": "larger than", "/fifo": "not a regular file", "/etc": "not a regular file", "/etc/loop": "symbolic links",
	} {
		if data, err := r.Read(path); (err == nil) != (want == "") || (err == nil) != (data != nil) || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
