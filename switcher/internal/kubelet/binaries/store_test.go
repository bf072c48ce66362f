package binaries

import (
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

func TestSweepTakesOnlyWhatTheDeadLeft(t *testing.T) {
	s := Store{Roots: testtree.New(t, testtree.Files{StorePath(scratch + "dead"): "half"})}
	in, err := s.Begin()
	testtree.Must(t, err)
	defer in.Discard()
	s.Sweep()
	if listed, _ := s.List(); len(listed) != 0 {
		t.Fatal(listed)
	}
	testtree.Must(t, in.Seal())
	testtree.Must(t, in.Commit("v1.34.3"))
	if names, _ := s.Roots.List(paths.Store); fmt.Sprint(names) != "[v1.34.3]" {
		t.Fatal(names)
	}
}

func TestKeepTakesOnlyTheFileThatWasChecked(t *testing.T) {
	s := Store{Roots: testtree.New(t, testtree.Files{testtree.Loader: "checked"})}
	k := Stat(s.Roots, version.V1(33), testtree.Loader)
	k.Version = "v1.33.4"
	testtree.Must(t, s.Keep(k, k.Version))
	testtree.Write(t, s.Roots, testtree.Files{testtree.Loader: "an update"})
	err := s.Keep(k, k.Version)
	if listed, _ := s.List(); err == nil || len(listed) != 1 || !listed[0].Automatic || !listed[0].Twin(k) {
		t.Fatal(err, listed)
	}
}

func TestThePolicyKnowsEachStoredKubelet(t *testing.T) {
	s := Store{Roots: testtree.New(t, testtree.Files{testtree.Loader: "kubelet", "/etc/selinux/targeted/contexts/files/file_contexts": ""})}
	s.Model = func() selinux.Model { return selinux.ModelOf(s.Roots, testtree.Loader) }
	k := Stat(s.Roots, version.V1(33), testtree.Loader)
	for _, k.Version = range []string{"v1.33.4", "v1.33.5"} {
		testtree.Must(t, s.Keep(k, k.Version))
	}
	testtree.Must(t, s.Remove("v1.33.4"))
	if rules, _ := s.Roots.Read(selinux.RulesFile(s.Roots)); string(rules) != StorePath("v1.33.5")+" /usr/bin/kubelet\n" {
		t.Fatal(string(rules))
	}
}

// ostree gives each file the time zero, and two patch releases can have the same size.
func TestAnImageWithoutTimes(t *testing.T) {
	roots := testtree.New(t, nil)
	system := Kubelet{Path: "/usr/bin/kubelet", Source: FromSystem, ID: FileID{Device: 1, Inode: 2, Size: 4096}}
	before := system
	before.Version = "v1.33.4"
	Kubelets{before}.Remember(roots)
	next := Kubelets{system}
	if next.Recall(roots); next[0].Version != "" {
		t.Error("the next image's kubelet is taken for", next[0].Version)
	}
	system.Version = "v1.33.5"
	if system.Twin(Kubelet{Pin: "v1.33.4", Source: FromStore, ID: FileID{Size: 4096}}) {
		t.Error("it is taken for the original of another version's copy")
	}
}
