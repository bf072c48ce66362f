package layout

import (
	"bytes"
	"path"
	"strings"

	"kubelet-switch/switcher/internal/btrfs"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
)

// Where transactional-update keeps its snapshots, and what it knows of their /etc.
const (
	snapshots = "/.snapshots"
	overlays  = "/var/lib/overlay"
	syncpoint = "/etc/etc.syncpoint"
)

// Pending is the OS snapshot that the next boot will use.
type Pending struct {
	Number   string
	Kubelets []kubever.Minor
	// Overrides means that its selection file will replace the live one.
	Overrides bool
	Selected  kubever.Minor
}

func (openSUSE) BootedSnapshot() uint64 { return btrfs.Subvolume(binDir) }

func (l openSUSE) PendingSnapshot() *Pending {
	next := btrfs.Default(binDir)
	if next == 0 || next == l.BootedSnapshot() {
		return nil
	}
	numbers, _ := paths.Host.List(snapshots)
	for _, number := range numbers {
		if btrfs.Subvolume(path.Join(snapshots, number, "snapshot")) == next {
			return l.readSnapshot(paths.Host, number)
		}
	}
	return nil
}

func (l openSUSE) readSnapshot(live paths.Roots, number string) *Pending {
	tree := paths.Roots{System: path.Join(live.Data, snapshots, number, "snapshot"), Data: live.Data}
	kubelets, _ := l.Kubelets(tree)
	p := &Pending{Number: number, Kubelets: kubelets.Minors(), Overrides: true}
	data, _ := tree.Read(sysconfigFile)
	inEtc := strings.TrimPrefix(sysconfigFile, "/etc")
	upper := path.Join(overlays, number, "etc")
	if live.Exists(upper) {
		// Before transactional-update 5, a snapshot's changes to /etc are an overlay's upper folder.
		data, _ = live.Read(upper + inEtc)
		p.Overrides = data != nil
	} else if tree.Exists(syncpoint) {
		// Since then, the boot copies in what changed live and not, since the syncpoint, in the snapshot.
		synced, _ := tree.Read(syncpoint + inEtc)
		now, err := tree.Stat(sysconfigFile)
		then, syncErr := tree.Stat(syncpoint + inEtc)
		p.Overrides = !bytes.Equal(data, synced) || err == nil && syncErr == nil && now.ModTime().Unix() != then.ModTime().Unix()
	}
	p.Selected, _ = sysconfig.Selected(data, sysconfig.NoEnv)
	return p
}
