package binaries

import (
	"cmp"
	"slices"
	"strings"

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

// Offered is false for a copy that is only kept for an undo.
func (k Kubelet) Offered() bool { return !k.Kept || !k.Aside }

// Twin reports whether two kubelets are the same file, or a file and its copy in the store.
func (k Kubelet) Twin(o Kubelet) bool {
	mine, other := cmp.Or(k.Version, k.Pin), cmp.Or(o.Version, o.Pin)
	sameVersion := mine == "" || other == "" || mine == other
	return k.ID.Size != 0 && k.ID.Size == o.ID.Size && k.Modified.Equal(o.Modified) && sameVersion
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

// Mark sets Aside, so that the selected minor refers only to the selected build, and no other minor refers to a kept
// copy. pins is false if the unit can't start a stored build.
func (ks Kubelets) Mark(selected version.Build, pins bool) {
	for i, k := range ks {
		ks[i].Aside = k.Kept
		if k.Minor == selected.Minor {
			ks[i].Aside = k.Build() != selected || k.Pin != "" && (k.Source == FromStore) != pins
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
		return []int{rank(k.Problem == "" || k.Silent), rank(k.Version == exact), rank(!packaged || k.Offered())}
	}
	best := slices.MaxFunc(fitting, func(a, b Kubelet) int {
		// A package whose version is unknown may be the newest.
		unknown := rank(a.Pin+a.Version == "") - rank(b.Pin+b.Version == "")
		return cmp.Or(slices.Compare(merits(a), merits(b)), unknown, version.Compare(cmp.Or(a.Pin, a.Version), cmp.Or(b.Pin, b.Version)), rank(a.Pin == "")-rank(b.Pin == ""))
	})
	return ks.Get(best.Build())
}
