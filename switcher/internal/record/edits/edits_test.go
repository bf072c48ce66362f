package edits

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const absent = testtree.Absent

func content(s string) []byte {
	if s == absent {
		return nil
	}
	return []byte(s)
}

// revertAll is Revert, but fails if any part of the change is not reverted.
func (d Disk) revertAll(c state.Change) error {
	left, err := d.Revert(c)
	if left != nil {
		return errors.New(strings.Join(left, "; "))
	}
	return err
}

func TestEachStepCanBeDoneTwice(t *testing.T) {
	for _, c := range [][3]string{{"KUBELET_VER=1.1\n", "KUBELET_VER=1.2\n", "KUBELET_VER=1.1\n"}, {"KUBELET_VER=1.9\n", "KUBELET_VER=1.2\n", "KUBELET_VER=1.1\n"}, {absent, "KUBELET_VER=1.2\n", absent}, {"", "KUBELET_VER=1.2\n", ""}} {
		d := Disk{testtree.New(t, nil)}
		if c[0] != absent {
			testtree.Write(t, d.Roots, testtree.Files{"/etc/f": c[0]})
		}
		change := state.Change{Path: "/etc/f", Before: content(c[0]), After: content(c[1]), Undo: content(c[2])}
		for i, step := range []func(state.Change) error{d.Stage, d.Apply, d.revertAll} {
			for range 2 {
				if err := step(change); err != nil || testtree.Read(t, d.Roots, "/etc/f") != c[i] {
					t.Errorf("%q, step %d: %v, %q", c, i, err, testtree.Read(t, d.Roots, "/etc/f"))
				}
			}
		}
		d.Discard("/etc/f")
		if names, _ := d.Roots.List("/etc"); slices.ContainsFunc(names, func(n string) bool { return n != "f" }) {
			t.Errorf("%q left %s", c, names)
		}
	}
}

func staged(t *testing.T, files testtree.Files) (Disk, state.Change) {
	d, c := Disk{testtree.New(t, files)}, state.Change{Path: "/f", Before: []byte("KUBELET_VER=1.1\n"), After: []byte("KUBELET_VER=1.2\n"), Undo: []byte("KUBELET_VER=1.1\n")}
	testtree.Must(t, d.Stage(c))
	return d, c
}

func TestUndoRenamesTheStagedCopyBehindASymlink(t *testing.T) {
	d, c := staged(t, testtree.Files{"/f": "-> /real", "/real": "KUBELET_VER=1.1\n"})
	saved, err := d.Roots.Stat("/.real" + undoSuffix)
	testtree.Must(t, err)
	testtree.Must(t, d.Apply(c))
	testtree.Must(t, d.revertAll(c))
	now, _ := d.Roots.Stat("/f")
	if link, _ := os.Readlink(d.Roots.Data + "/f"); !os.SameFile(saved, now) || link != "/real" {
		t.Errorf("renamed: %t, link: %q", os.SameFile(saved, now), link)
	}
}

func TestTornStagedCopyIsNotUsed(t *testing.T) {
	d, c := staged(t, testtree.Files{"/f": "KUBELET_VER=1.1\n"})
	testtree.Write(t, d.Roots, testtree.Files{"/.f" + newSuffix: "KUBELET_VER=1."})
	if err := d.Apply(c); err != nil || testtree.Read(t, d.Roots, "/f") != "KUBELET_VER=1.2\n" {
		t.Error(err, testtree.Read(t, d.Roots, "/f"))
	}
}

func TestAnotherEditIsNeverOverwritten(t *testing.T) {
	d, c := staged(t, testtree.Files{"/f": "KUBELET_VER=1.1\nA=1\n"})
	if err := d.Apply(c); err == nil || !strings.Contains(err.Error(), "/f was edited") {
		t.Error(err)
	}
	for edit, want := range map[string]string{"KUBELET_VER=1.1\nA=1\n": "KUBELET_VER=1.1\nA=1\n", "KUBELET_VER=1.2\nA=1\n": "KUBELET_VER=1.1\nA=1\n"} {
		testtree.Write(t, d.Roots, testtree.Files{"/f": edit})
		if err := d.revertAll(c); err != nil || testtree.Read(t, d.Roots, "/f") != want {
			t.Errorf("%q: %v, %q", edit, err, testtree.Read(t, d.Roots, "/f"))
		}
	}
}

func TestWhatIsLeftIsNamed(t *testing.T) {
	for _, edit := range []string{"KUBELET_VER=1.3\n", "", absent} {
		d, c := staged(t, testtree.Files{"/f": edit})
		left, err := d.Revert(c)
		if err != nil || len(left) != 1 || !strings.Contains(left[0], "/f was not reverted") || testtree.Read(t, d.Roots, "/f") != edit {
			t.Errorf("%q: %q, %v, %q", edit, left, err, testtree.Read(t, d.Roots, "/f"))
		}
	}
}

func TestCheckpointsAreFoundByTheirForm(t *testing.T) {
	d := Disk{testtree.New(t, testtree.Files{
		"/k/future_state": "1", "/k/device-plugins/kubelet_internal_checkpoint": "2", "/k/config.yaml": "", "/k/folder_state/x": "", "/k/old_state" + AsideSuffix: "",
	})}
	found, err := d.Checkpoints("/k")
	if got := slices.Sorted(maps.Keys(found)); !errors.Is(err, ErrLeftOut) || !slices.Equal(got, []string{"/k/device-plugins/kubelet_internal_checkpoint", "/k/future_state"}) {
		t.Error(got, err)
	}
}
