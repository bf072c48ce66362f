package binaries

import (
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// standIn returns a script that answers --version, and counts its runs in a file beside it.
func standIn(version string) string {
	return "#!/bin/sh\nprintf x >>\"$0.asked\"\necho a warning >&2\necho Kubernetes " + version
}

func pathOf(m version.Minor) string { return testtree.Loader + m.String() }

func list(t *testing.T, roots paths.Roots) Kubelets { return listWithin(t, roots, time.Minute) }

func listWithin(t *testing.T, roots paths.Roots, limit time.Duration) Kubelets {
	names, err := roots.List("/usr/bin")
	testtree.Must(t, err)
	var ks Kubelets
	for minor := range 40 {
		if m := version.V1(minor); slices.Contains(names, "kubelet"+m.String()) {
			ks = append(ks, Stat(roots, m, pathOf(m)))
		}
	}
	ks.Recall(roots)
	ks.Probe(t.Context(), Direct(limit), ks.Minors()...)
	ks.Remember(roots)
	return ks
}

func TestEachKubeletIsListedWithItsProblem(t *testing.T) {
	bin := testtree.Loader
	ks := list(t, testtree.New(t, testtree.Files{
		"/opt/k":    standIn("v1.10.1"),
		bin + "1.9": standIn("v1.9.2"), bin + "1.10": "-> /opt/k", bin + "1.20": standIn("v1.2.0"), bin + "1.21": "not executable",
		bin + "1.22": "#!/bin/sh\necho no libc; exit 3", bin + "1.23": "#!/bin/sh\necho hello", bin + "1.24": "-> /none", bin + "1.25/x": "",
	}))
	if got := version.Join(ks.Minors()); got != "1.9, 1.10, 1.20, 1.21, 1.22, 1.23, 1.24, 1.25" {
		t.Fatal(got)
	}
	for i, want := range []string{"v1.9.2", "v1.10.1", "v1.2.0, which is not 1.20", "permission denied", "exit status 3: no libc", "is not a kubelet", "no such file", "not a regular file"} {
		if k := ks[i]; !strings.Contains(k.Version+k.Problem, want) || ks.Usable(k.Minor) != (i < 2) {
			t.Errorf("%+v, want %s", k, want)
		}
	}
}

func TestHangIsAProblem(t *testing.T) {
	if k := listWithin(t, testtree.New(t, testtree.Files{pathOf(version.V1(33)): "#!/bin/sh\nsleep 600"}), 50*time.Millisecond)[0]; !k.NoAnswer || k.Problem != "gave no answer to --version in 50ms" {
		t.Errorf("%+v", k)
	}
}

func TestCacheCostsOnlyTime(t *testing.T) {
	path := pathOf(version.V1(33))
	for name, c := range map[string]struct {
		first, then    testtree.Files
		version, asked string
	}{
		"unchanged":   {nil, nil, "v1.33.4", "x"},
		"updated":     {nil, testtree.Files{path: standIn("v1.33.10")}, "v1.33.10", "xx"},
		"corrupt":     {nil, testtree.Files{paths.Cache: `{"format":1,"kub`}, "v1.33.4", "xx"},
		"unwritable":  {testtree.Files{"/var/cache": "a file, which stops root too"}, nil, "v1.33.4", "xxx"},
		"in a folder": {testtree.Files{paths.Cache + "/x": ""}, nil, "v1.33.4", "xxx"},
	} {
		roots := testtree.New(t, c.first)
		testtree.Write(t, roots, testtree.Files{path: standIn("v1.33.4")})
		list(t, roots)
		testtree.Write(t, roots, c.then)
		list(t, roots)
		if k, asked := list(t, roots)[0], testtree.Read(t, roots, path+".asked"); k.Version != c.version || asked != c.asked {
			t.Errorf("%s: %+v, asked %s", name, k, asked)
		}
	}
}
