// Package snapshot tells which OS snapshot runs, and what the next boot will bring if that is another.
package snapshot

import (
	"bytes"
	"path"
	"slices"

	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
)

// Booted returns the id of the running snapshot, which is larger than that of any older one.
// It is 0 on other file systems.
func Booted() uint64 { return subvolume(paths.Bin) }

// Pending is the snapshot that the next boot will use.
type Pending struct {
	Number   string
	Kubelets []kubever.Minor
	// Overrides means that its /etc/sysconfig/kubelet will replace the live one.
	Overrides bool
	Selected  kubever.Minor
}

// Next returns nil if the next boot uses the running system.
func Next() *Pending {
	next := defaultSubvolume(paths.Bin)
	if next == 0 || next == Booted() {
		return nil
	}
	numbers, _ := paths.Host.List(paths.Snapshots)
	i := slices.IndexFunc(numbers, func(n string) bool { return subvolume(path.Join(paths.Snapshots, n, "snapshot")) == next })
	if i < 0 {
		return nil
	}
	return Read(paths.Host, numbers[i])
}

// Read looks into one of a system's snapshots.
func Read(live paths.Roots, number string) *Pending {
	tree := paths.Roots{System: path.Join(live.Data, paths.Snapshots, number, "snapshot"), Data: live.Data}
	kubelets, _ := inventory.Scan(tree)
	p := &Pending{Number: number, Kubelets: kubelets.Minors(), Overrides: true}
	data, _ := tree.Read(paths.Sysconfig)
	inEtc := paths.Sysconfig[len("/etc"):]
	if upper := path.Join(paths.SnapshotOverlays, number, "etc"); live.Exists(upper) {
		// Before transactional-update 5, a snapshot's changes to /etc are an overlay's upper folder.
		data, _ = live.Read(upper + inEtc)
		p.Overrides = data != nil
	} else if tree.Exists(paths.SnapshotSyncpoint) {
		// Since then, the boot copies in what changed live and not, since the syncpoint, in the snapshot.
		synced, _ := tree.Read(paths.SnapshotSyncpoint + inEtc)
		now, err := tree.Stat(paths.Sysconfig)
		then, syncErr := tree.Stat(paths.SnapshotSyncpoint + inEtc)
		p.Overrides = !bytes.Equal(data, synced) || err == nil && syncErr == nil && now.ModTime().Unix() != then.ModTime().Unix()
	}
	p.Selected, _ = sysconfig.Selected(data, sysconfig.NoEnv)
	return p
}
