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
	// FromSystem is the distribution's only one. The loader runs a copy of it, so that an update moves nothing.
	FromSystem Source = "system"
	FromStore  Source = "store"
)

func (k Kubelet) Build() version.Build { return version.Build{Minor: k.Minor, Pin: k.Pin} }

// Offered is false for a copy that is only there for an undo.
func (k Kubelet) Offered() bool { return !k.Kept || !k.Aside }

// Twin reports whether two files are one, or a file and our copy of it.
func (k Kubelet) Twin(o Kubelet) bool {
	sameVersion := k.Version == "" || o.Version == "" || k.Version == o.Version
	return k.ID.Size != 0 && k.ID.Size == o.ID.Size && k.Modified.Equal(o.Modified) && sameVersion
}

// Sort orders by minor, and then by what is known of the patch. A stored build comes before its original.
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

// Get returns one build: the stored one, if the system has the same.
func (ks Kubelets) Get(b version.Build) (Kubelet, bool) {
	i := slices.IndexFunc(ks, func(k Kubelet) bool { return k.Build() == b })
	if i < 0 {
		return Kubelet{}, false
	}
	return ks[i], true
}

// Of returns those from one source.
func (ks Kubelets) Of(source Source) Kubelets {
	return slices.DeleteFunc(slices.Clone(ks), func(k Kubelet) bool { return k.Source != source })
}

// Has reports whether a build is installed, with no known problem.
func (ks Kubelets) Has(b version.Build) bool {
	k, ok := ks.Get(b)
	return ok && k.Problem == ""
}

// Mark has the selected minor stand for the selected build alone, and no minor for a kept copy.
// pins is false where the unit starts no stored build.
func (ks Kubelets) Mark(selected version.Build, pins bool) {
	for i, k := range ks {
		ks[i].Aside = k.Kept
		if k.Minor == selected.Minor {
			ks[i].Aside = k.Build() != selected || k.Pin != "" && (k.Source == FromStore) != pins
		}
	}
}

// Pick returns the kubelet that a version stands for: of those that fit it and work, the newest.
// A copy that was only kept for an undo gives way to the package.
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
		// A package that has not told its version may be the newest.
		unknown := rank(a.Pin+a.Version == "") - rank(b.Pin+b.Version == "")
		return cmp.Or(slices.Compare(merits(a), merits(b)), unknown, version.Compare(cmp.Or(a.Pin, a.Version), cmp.Or(b.Pin, b.Version)), rank(a.Pin == "")-rank(b.Pin == ""))
	})
	return ks.Get(best.Build())
}
