package distro

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Where transactional-update keeps its snapshots, and its data about their /etc.
const (
	snapshots = "/.snapshots"
	overlays  = "/var/lib/overlay"
	syncpoint = "/etc/etc.syncpoint"
)

// Pending is the OS snapshot that the next boot will use.
type Pending struct {
	Number   string
	Kubelets []version.Minor
	// Overrides means that its selection file will replace the live one.
	Overrides bool
	Selected  version.Minor
}

func (openSUSE) BootedSnapshot() uint64 { return Subvolume(binDir) }

func (l openSUSE) PendingSnapshot() *Pending {
	next := DefaultSubvolume(binDir)
	if next == 0 || next == l.BootedSnapshot() {
		return nil
	}
	numbers, _ := paths.Host.List(snapshots)
	for _, number := range numbers {
		if Subvolume(path.Join(snapshots, number, "snapshot")) == next {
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
	if !tree.Exists(syncpoint) && live.Exists(path.Join(overlays, number, "etc")) {
		data, p.Overrides = throughLayers(live, tree, number, inEtc, data)
	} else if tree.Exists(syncpoint) {
		// Since transactional-update 5, a file that changed on the running system is copied into the snapshot at boot,
		// unless it also changed in the snapshot after the syncpoint.
		synced, _ := tree.Read(syncpoint + inEtc)
		now, err := tree.Stat(sysconfigFile)
		then, syncErr := tree.Stat(syncpoint + inEtc)
		p.Overrides = !bytes.Equal(data, synced) || err == nil && syncErr == nil && now.ModTime().Unix() != then.ModTime().Unix()
	}
	p.Selected, _ = sysconfig.Selected(data, sysconfig.NoEnv)
	return p
}

var overlayLayer = regexp.MustCompile(overlays + `/\d+/etc`)

// layers lists the overlay's folders in an fstab, the uppermost first.
func layers(system paths.Roots) []string {
	fstab, _ := system.Read("/etc/fstab")
	var upper, lower []string
	for line := range strings.Lines(string(fstab)) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[0][0] == '#' || fields[1] != "/etc" {
			continue
		}
		for option := range strings.SplitSeq(fields[3], ",") {
			switch name, value, _ := strings.Cut(option, "="); name {
			case "upperdir":
				upper = overlayLayer.FindAllString(value, -1)
			case "lowerdir":
				lower = overlayLayer.FindAllString(value, -1)
			}
		}
	}
	return append(upper, lower...)
}

// throughLayers reads a file in a snapshot's /etc before transactional-update 5, where each snapshot adds an overlay
// layer. The file overrides the live one if it is in a layer above the running system's, or if the snapshot is not
// stacked on the running system's layer.
func throughLayers(live, tree paths.Roots, number, inEtc string, lowest []byte) (data []byte, overrides bool) {
	stack, running := layers(tree), layers(live)
	for _, layer := range slices.Insert(stack, 0, path.Join(overlays, number, "etc")) {
		if len(running) > 0 && layer == running[0] {
			return nil, false
		}
		if data, err := live.Read(layer + inEtc); err == nil {
			return data, true
		}
	}
	return lowest, len(running) > 0
}
