package facts

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// AsVerified returns the record of one of the kubelets.
func AsVerified(all binaries.Kubelets, k binaries.Kubelet) state.Verified {
	v := state.Verified{Minor: k.Minor, Version: k.Version, Modified: max(0, k.Modified.Unix())}
	if pin := all.PinOf(k); pin != k.Version {
		v.Pin = pin
	}
	return v
}

// IsVerified reports whether a build is the binary that was last verified. If the store has no copy of that, the version and the
// file's time decide.
func (n Node) IsVerified(b version.Build) bool {
	verified := n.State.Verified
	k, installed := n.Kubelets.Get(b)
	if stored, ok := n.Kubelets.Of(binaries.FromStore).Get(verified.Stored()); ok && (stored.Automatic || k.Source == binaries.FromStore) {
		return installed && n.Kubelets.PinOf(k) == stored.Pin
	}
	isSameFile := verified.Modified == 0 || verified.Modified == k.Modified.Unix()
	return installed && isSameFile && cmp.Or(k.Version, version.Reported(k.Pin)) == verified.Version
}

// Distributions returns the distribution's kubelet that takes the place of a selection: its only one, or the package of that minor.
func (n Node) Distributions(selected version.Build) (binaries.Kubelet, bool) {
	if n.System.Path != "" {
		return n.System, true
	}
	return n.Kubelets.Get(version.Build{Minor: selected.Minor})
}

// isDistributions reports whether a selection is the distribution's kubelet, or a copy of it.
func (n Node) isDistributions(selected version.Build) bool {
	k, ok := n.Distributions(selected)
	return ok && (selected.Pin == "" || n.Kubelets.PinOf(k) == selected.Pin)
}

func fileName(k binaries.Kubelet) string {
	return fmt.Sprint(k.Path, " ", k.ID.Size, " ", k.Modified.Unix())
}

// Choosing returns the choice of an operator who selects a build, and so declines what else the distribution has now.
func (n Node) Choosing(selected version.Build) state.Choice {
	c := state.Choice{Selected: selected}
	for _, k := range n.Kubelets.Of(binaries.FromPackage) {
		if selected.Minor.Before(k.Minor) {
			c.Declined = append(c.Declined, fileName(k))
		}
	}
	if k, ok := n.Distributions(selected); ok && !n.isDistributions(selected) {
		c.Chosen, c.Declined = true, append(c.Declined, fileName(k))
	}
	return c
}

// Choice returns the stored choice if it is about the selection. Otherwise the selection was made by hand, or before a choice
// was stored.
func (n Node) Choice() state.Choice {
	c, selected, st := n.stored, n.Selection(), n.State
	last := st.Reversible
	switch {
	case c.Selected == selected:
	case c.Selected.IsZero() && st.Distribution != "" && st.Distribution != cmp.Or(n.System.Pin, "of an unknown version"):
		c = state.Choice{Selected: selected, Chosen: st.Distribution != selected.Pin}
	case !c.Selected.IsZero(), st.Distribution != "", last != nil && state.IsChoice(last.Trigger) && last.Target() == selected,
		selected.Pin != "" && n.System.Path == "", !st.Verified.Minor.IsZero() && st.Verified.Minor != selected.Minor:
		c = n.Choosing(selected)
	default:
		c = state.Choice{Selected: selected}
	}
	if c.Chosen && n.isDistributions(selected) { // the distribution has caught up
		c.Chosen, c.Declined = false, slices.DeleteFunc(slices.Clone(c.Declined), func(name string) bool { return strings.HasPrefix(name, n.Layout.Path(selected.Minor)+" ") })
	}
	return c
}

// IsKnownSelection is false for a selection that someone has just made by hand.
func (n Node) IsKnownSelection() bool {
	st := n.State
	return !n.Selected.IsZero() && (n.stored.Selected == n.Selection() || st.Verified.Minor == n.Selected || st.Last != nil && st.Last.To == n.Selected)
}

// Update returns the distribution's kubelet if that should replace the selected copy. An operator's choice of another kubelet
// stands until the distribution brings that version or a newer one.
func (n Node) Update() (binaries.Kubelet, bool) {
	c := n.Choice()
	k, ok := n.Distributions(c.Selected)
	older := c.Chosen && version.Compare(k.Version, n.Pin) < 0
	return k, ok && n.Control.Pins && n.Pin != "" && !n.isDistributions(c.Selected) && !older && !slices.Contains(c.Declined, fileName(k))
}

// Newer returns the packages of newer minors that no operator has declined, the newest first.
func (n Node) Newer() (newer binaries.Kubelets) {
	declined := n.Choice().Declined
	for _, k := range slices.Backward(n.Kubelets.Of(binaries.FromPackage)) {
		if n.Selected.Before(k.Minor) && !n.Selected.IsZero() && !slices.Contains(declined, fileName(k)) {
			newer = append(newer, k)
		}
	}
	return newer
}

// Fresh reports whether no kubelet has run since the node was made or reset. reset means that one ran before. The folder
// of the pods is the evidence, since kubeadm writes the other files before it starts the kubelet. That folder may be on
// a disk that each boot empties, so the node must have left its cluster too.
func (o *Observer) Fresh(n Node) (fresh, reset bool) {
	hasPods := func(dir string) bool { return o.Roots.Exists(path.Join(dir, "pods")) }
	if hasPods(n.Launch.KubeletDir()) || n.Unit.Process.Stable {
		return false, false
	}
	good, _ := state.Store{Roots: o.Roots}.Good() // if it can't be read, the last verified kubelet still counts
	if len(good) == 0 {
		ran := !n.State.Verified.Minor.IsZero()
		fresh = !ran || !n.Joined
		return fresh, fresh && ran
	}
	was := good[len(good)-1].Membership
	reset = !hasPods(was.Dir) && (!n.Joined || o.membership(was.Kubeconfig, was.Dir).Cluster != was.Cluster)
	return reset, reset
}
