package binaries

import (
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// Source is where a kubelet comes from.
type Source string

const (
	// FromPackage is one of several that the distribution installs side by side.
	FromPackage Source = "package"
	// FromSystem is the distribution's only kubelet. The loader runs a copy, so an update doesn't change the version.
	FromSystem Source = "system"
	FromStore  Source = "store"
)

func (k Kubelet) Build() version.Build { return version.Build{Minor: k.Minor, Pin: k.Pin} }

// IsListed is false for a copy that is only kept for an undo.
func (k Kubelet) IsListed() bool { return !k.Automatic || !k.Shadowed }

// Twin reports whether two kubelets have the same content, as a file and its copy in the store do. A running binary that an
// update has replaced usually has no checksum, and then its time decides.
func (k Kubelet) Twin(o Kubelet) bool {
	mine, other := cmp.Or(k.Version, version.Reported(k.Pin)), cmp.Or(o.Version, version.Reported(o.Pin))
	if k.ID.Size == 0 || k.ID.Size != o.ID.Size || mine != "" && other != "" && mine != other {
		return false
	}
	if k.Sum != 0 && o.Sum != 0 {
		return k.Sum == o.Sum
	}
	return k.Modified.Equal(o.Modified)
}

// Compare sets Sum where a distribution's kubelet and a stored one have the same size. Neither the version nor the time tells a
// rebuilt package from its copy: a reproducible build keeps both. known has the sums from earlier calls, and gets the new ones.
func (ks Kubelets) Compare(known map[FileID]uint32) {
	for i, k := range ks {
		rival := func(o Kubelet) bool {
			return o.ID.Size == k.ID.Size && (o.Source == FromStore) != (k.Source == FromStore)
		}
		if k.Sum == 0 && k.Problem == "" && slices.ContainsFunc(ks, rival) {
			if known[k.ID] == 0 {
				known[k.ID] = checksum(k.Resolved)
			}
			ks[i].Sum = known[k.ID]
		}
	}
}

// Unlinked describes a running binary that an update has replaced. It is read only if its time does not tell the stored builds apart.
func (ks Kubelets) Unlinked(exe string, info fs.FileInfo) Kubelet {
	k := Kubelet{ID: IDOf(info), Modified: info.ModTime()}
	if len(slices.DeleteFunc(ks.Of(FromStore), func(stored Kubelet) bool { return !stored.Twin(k) })) > 1 {
		k.Sum = checksum(exe)
	}
	return k
}

// checksum returns 0 for a file that can't be read. It guards against accidents, not attacks, and must be quick.
func checksum(file string) (sum uint32) {
	f, err := vfs.Open(file)
	if err != nil {
		return 0
	}
	defer f.Close()
	// A kubelet counts pages that were read twice as used memory, so reading through the page cache could make it evict pods.
	if native := vfs.Native(f); native != nil {
		_, _ = unix.FcntlInt(native.Fd(), unix.F_SETFL, unix.O_DIRECT) // squashfs has no direct reads
	}
	buffer := make([]byte, 256<<10) // Go aligns a buffer of this size to a page, as direct reads need
	for n := len(buffer); n == len(buffer); sum = crc32.Update(sum, crc32.IEEETable, buffer[:n]) {
		if n, err = f.Read(buffer); err != nil && !errors.Is(err, io.EOF) {
			return 0
		}
	}
	return sum
}

// PinOf returns the name that a kubelet has in the store, or would get there. That is its version, unless another build has
// taken that name. It is empty if the version is not known.
func (ks Kubelets) PinOf(k Kubelet) string {
	if k.Source == FromStore {
		return k.Pin
	}
	stored := ks.Of(FromStore)
	if i := slices.IndexFunc(stored, func(o Kubelet) bool { return o.Minor == k.Minor && o.Twin(k) }); i >= 0 {
		return stored[i].Pin
	}
	pin := version.Pinned(k.Version).Pin
	for n := 2; slices.ContainsFunc(stored, func(o Kubelet) bool { return o.Pin == pin }); n++ {
		pin = version.NthBuild(k.Version, n)
	}
	return pin
}

// Sort orders by minor, and then by patch version where it is known. A stored build comes before its original.
func (ks Kubelets) Sort() {
	slices.SortStableFunc(ks, func(a, b Kubelet) int {
		return cmp.Or(a.Minor.Compare(b.Minor), version.Compare(cmp.Or(a.Pin, a.Version), cmp.Or(b.Pin, b.Version)), rank(b.Source == FromStore)-rank(a.Source == FromStore))
	})
}

func rank(first bool) int {
	if first {
		return 1
	}
	return 0
}

// Get returns the kubelet of a build. If both the store and the system have it, Get returns the stored one.
func (ks Kubelets) Get(b version.Build) (Kubelet, bool) {
	i := slices.IndexFunc(ks, func(k Kubelet) bool { return k.Build() == b })
	if i < 0 {
		return Kubelet{}, false
	}
	return ks[i], true
}

// Of returns the kubelets from one source.
func (ks Kubelets) Of(source Source) Kubelets {
	return slices.DeleteFunc(slices.Clone(ks), func(k Kubelet) bool { return k.Source != source })
}

// Has reports whether a build is installed, with no known problem.
func (ks Kubelets) Has(b version.Build) bool {
	k, ok := ks.Get(b)
	return ok && k.Problem == ""
}

// Mark sets Shadowed, so that the selected minor refers only to the selected build, and no other minor refers to a kept
// copy. pins is false if the unit can't start a stored build.
func (ks Kubelets) Mark(selected version.Build, pins bool) {
	for i, k := range ks {
		ks[i].Shadowed = k.Automatic
		if k.Minor == selected.Minor {
			ks[i].Shadowed = k.Build() != selected || k.Pin != "" && (k.Source == FromStore) != pins
		}
	}
}

// Pick returns the newest working kubelet that matches a requested version. A package is preferred to a copy that was
// only kept for an undo.
func (ks Kubelets) Pick(asked string) (Kubelet, bool) {
	want, _ := version.Parse(asked)
	exact := "v" + strings.TrimPrefix(asked, "v")
	fitting := slices.DeleteFunc(slices.Clone(ks), func(k Kubelet) bool {
		have, err := version.Parse(cmp.Or(k.Pin, k.Version))
		return k.Minor != want.Minor || want.HasPatch && err == nil && have.Patch != want.Patch
	})
	if len(fitting) == 0 {
		return Kubelet{}, false
	}
	_, packaged := fitting.Get(version.Build{Minor: want.Minor})
	merits := func(k Kubelet) []int {
		return []int{rank(k.Problem == "" || k.NoAnswer), rank(k.Version == version.Reported(exact)), rank(!packaged || k.IsListed()), rank(ks.PinOf(k) == exact)}
	}
	best := slices.MaxFunc(fitting, func(a, b Kubelet) int {
		// A package whose version is unknown may be the newest.
		unknown := rank(a.Pin+a.Version == "") - rank(b.Pin+b.Version == "")
		return cmp.Or(slices.Compare(merits(a), merits(b)), unknown, version.Compare(cmp.Or(a.Pin, a.Version), cmp.Or(b.Pin, b.Version)), rank(a.Source != FromStore)-rank(b.Source != FromStore))
	})
	return ks.Get(best.Build())
}
