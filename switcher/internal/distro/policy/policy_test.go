package policy

import (
	"reflect"
	"testing"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/version"
)

func minors(numbers ...int) (out []version.Minor) {
	for _, n := range numbers {
		out = append(out, version.V1(n))
	}
	return out
}

func disk(selected int, installed ...int) Disk {
	d := Disk{Kubelets: map[version.Minor]binaries.FileID{}, Loader: binaries.FileID{Inode: 1}, Enabled: true}
	if selected != 0 {
		d.Selected = version.V1(selected)
	}
	for _, m := range minors(installed...) {
		d.Kubelets[m] = binaries.FileID{Inode: 2}
	}
	return d
}

func TestReact(t *testing.T) {
	disabled := func(loader uint64) Disk {
		d := disk(33, 33)
		d.Enabled, d.Loader.Inode = false, loader
		return d
	}
	patched := disk(33, 33)
	patched.Kubelets[version.V1(33)] = binaries.FileID{Inode: 3}
	for _, c := range []struct {
		name          string
		before, after Disk
		want          Reaction
	}{
		{"a newer one", disk(33, 33), disk(33, 33, 34), Reaction{}},
		{"a patch update", disk(33, 33), patched, Reaction{}},
		{"overwritten", disk(33, 33), disk(34, 33, 34), Reaction{}},
		{"emptied", disk(33, 33), disk(0, 33), Reaction{}},
		{"first install", disk(0), disk(34, 34), Reaction{}},
		{"removed", disk(32, 32), disk(32, 29, 31, 33, 34), Reaction{Gone: true, Replacements: minors(33, 31, 34, 29)}},
		{"removed and overwritten", disk(32, 32), disk(34, 33, 34), Reaction{Gone: true, Replacements: minors(33, 34)}},
		{"gone before, and fixed by the package", disk(32), disk(34, 33, 34), Reaction{}},
		{"disabled by the package that left", disk(33, 33), disabled(5), Reaction{Enable: true}},
		{"disabled by a person", disk(33, 33), disabled(1), Reaction{}},
		{"the loader is gone", disk(33, 33), disabled(0), Reaction{}},
	} {
		follow := c.want
		follow.Follow = true
		for p, want := range map[Policy]Reaction{Off: {}, Notify: c.want, Follow: follow} {
			if got := React(p, c.before, c.after); !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %s: got %+v, want %+v", c.name, p, got, want)
			}
		}
		if got := React(Follow, c.after, c.after); !reflect.DeepEqual(got, Reaction{}) {
			t.Errorf("%s, then an unrelated update: got %+v", c.name, got)
		}
	}
}
