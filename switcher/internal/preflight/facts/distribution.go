package facts

import (
	"cmp"
	"path"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// SystemName names the distribution's only kubelet by its version. It is empty if there is no such file.
func (n Node) SystemName() string {
	if n.System.Path == "" {
		return ""
	}
	return cmp.Or(n.System.Pin, "of an unknown version")
}

// Decided returns the SystemName at the time when the selection was last decided.
func (n Node) Decided() string {
	last := n.State.Reversible
	switch {
	case n.System.Pin == n.Pin && n.Pin != "":
		return n.Pin
	case n.State.Distribution != "":
		return n.State.Distribution
	case last != nil && state.IsChoice(last.Trigger) && last.Pin == n.Pin: // release 0.1.0 did not record it
		return n.SystemName()
	}
	return n.Pin
}

// Offered reports whether the distribution has brought a kubelet that should replace the selected one. An operator's choice
// of another kubelet stands until the distribution brings that version or a newer one.
func (n Node) Offered() bool {
	decided := n.Decided()
	chosen := decided != n.Pin
	return n.Control.DropIn != "" && n.SystemName() != "" && n.SystemName() != decided && (!chosen || version.Compare(n.System.Pin, n.Pin) >= 0)
}

// HeldBack returns why the last start did not run the distribution's kubelet or arguments, if they are still waiting.
func (n Node) HeldBack() *state.HeldBack {
	h := n.State.HeldBack
	if h != nil && (h.Kubelet == "" && n.Control.Renewed != nil || h.Kubelet == n.SystemName() && n.Guarded && n.Offered()) {
		return h
	}
	return nil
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
	was := good[len(good)-1].Member
	reset = !hasPods(was.Dir) && (!n.Joined || o.member(was.Kubeconfig, was.Dir).Cluster != was.Cluster)
	return reset, reset
}
