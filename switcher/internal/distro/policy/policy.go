// Package policy decides how to react to a package transaction, by comparing the disk before and after it. A
// transaction never changes the minor, unless the operator chose the follow policy or the selected kubelet was removed.
package policy

import (
	"cmp"
	"maps"
	"slices"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/version"
)

// Policy is the value of KUBELET_SWITCH_ON_UPDATE.
type Policy string

const (
	Off    Policy = "off"
	Notify Policy = "notify"
	// Guard is Notify where kubelets are installed side by side. On a node with one kubelet, it also makes the unit's next
	// start run the distribution's new kubelet, if that passes the checks.
	Guard  Policy = "guard"
	Follow Policy = "follow"
)

// Disk is everything that a package can change about the kubelet. It is read from disk, because a package manager's own
// list omits implicit removals.
type Disk struct {
	Kubelets map[version.Minor]binaries.FileID `json:"kubelets"`
	Selected version.Minor                     `json:"selected"`
	Loader   binaries.FileID                   `json:"loader"`
	// Enabled means that the unit starts at boot.
	Enabled bool `json:"enabled"`
}

func (d Disk) Equal(o Disk) bool {
	return maps.Equal(d.Kubelets, o.Kubelets) && d.Selected == o.Selected && d.Loader == o.Loader && d.Enabled == o.Enabled
}

// Minors lists the kubelets in version order.
func (d Disk) Minors() []version.Minor {
	return slices.SortedFunc(maps.Keys(d.Kubelets), version.Minor.Compare)
}

// Has reports whether a kubelet is installed.
func (d Disk) Has(m version.Minor) bool {
	_, ok := d.Kubelets[m]
	return ok
}

// Reaction is what to do, in this order.
type Reaction struct {
	// Enable is true if the unit must be enabled again, because removing the loader's old package disabled it.
	Enable bool
	// Gone is true if the selected kubelet was removed. The first of Replacements that passes the checks is selected.
	Gone         bool
	Replacements []version.Minor
	// Follow is true if the node should switch to the newest allowed kubelet, or to a patch update of the running one.
	Follow bool
}

// React compares the disk before and after a transaction.
func React(p Policy, before, after Disk) Reaction {
	if p == Off || before.Equal(after) {
		return Reaction{}
	}
	r := Reaction{
		Enable: before.Enabled && !after.Enabled && before.Loader != after.Loader && after.Loader != binaries.FileID{},
		Follow: p == Follow,
	}
	if !before.Selected.IsZero() && !after.Has(before.Selected) && (before.Has(before.Selected) || !after.Has(after.Selected)) {
		r.Gone, r.Replacements = true, Nearest(before.Selected, after.Minors())
	}
	return r
}

// Nearest sorts the other installed minors by their distance from to. On a tie the newer comes first: a kubelet reads
// an older one's checkpoints, but not always a newer one's.
func Nearest(to version.Minor, installed []version.Minor) []version.Minor {
	distance := func(m version.Minor) int { return max(m.Minor-to.Minor, to.Minor-m.Minor) }
	others := slices.DeleteFunc(slices.Clone(installed), func(m version.Minor) bool { return m == to })
	slices.SortFunc(others, func(a, b version.Minor) int { return cmp.Or(distance(a)-distance(b), b.Compare(a)) })
	return others
}
