package binaries

import (
	"fmt"
	"testing"

	"kubelet-switch/switcher/internal/sys/paths"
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
	testtree.Must(t, s.Keep(k))
	testtree.Write(t, s.Roots, testtree.Files{testtree.Loader: "an update"})
	err := s.Keep(k)
	if listed, _ := s.List(); err == nil || len(listed) != 1 || !listed[0].Kept || !listed[0].Twin(k) {
		t.Fatal(err, listed)
	}
}
