package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/sys/etcd"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// upgradesEtcd reports whether kubeadm copies etcd's data and looks at its version.
func (u Upgrade) upgradesEtcd() bool {
	return u.Cluster.Etcd.External == nil && u.Step.EtcdUpgrade && !u.Step.Skips(kubeadm.ControlPlanePhase)
}

// etcdReplacement returns etcd's manifest, if kubeadm would replace it.
func (c *checker) etcdReplacement(ctx context.Context) ([]replacement, error) {
	if !c.upgradesEtcd() {
		return nil, nil
	}
	d, err := c.Kubeadm.Render(ctx, c.input, kubeadm.EtcdPhase)
	if err != nil {
		return nil, err
	}
	all, err := c.replacements(d, staticpod.Etcd)
	if err != nil || version.Compare(release(all[0].container().Version()), release(all[0].now.Container(staticpod.Etcd).Version())) < 0 {
		return nil, err // kubeadm leaves a newer etcd alone
	}
	return all, nil
}

// release returns etcd's version without the suffix of its image.
func release(tag string) string {
	text, _, _ := strings.Cut(strings.TrimPrefix(tag, "v"), "-")
	return "v" + text
}

func replacesEtcd(manifests []replacement) bool {
	return slices.ContainsFunc(manifests, func(r replacement) bool { return r.name == staticpod.Etcd })
}

// askEtcd reaches the member on this node, or else the external etcd that the API server uses.
func (u Upgrade) askEtcd(ctx context.Context) (access etcd.Access, status etcd.Status, err error) {
	client := staticpod.Etcd
	if u.Cluster.Etcd.External != nil {
		client = staticpod.APIServer
	}
	pod, err := staticpod.Read(u.Roots, staticpod.File(client))
	if err == nil {
		access, err = u.EtcdAccess(pod)
	}
	if err == nil {
		status, err = access.Status(ctx)
	}
	return access, status, err
}

// NoSnapshot is the finding for a snapshot that can't be taken.
func NoSnapshot(err error) finding.Finding {
	return finding.Etcd.Error("no snapshot of etcd can be saved in " + paths.EtcdSnapshots + ": " + err.Error()).Publicly("no snapshot of etcd can be saved").
		WithHint("fix the cause; or back up etcd yourself, and add --ignore etcd")
}

func (c *checker) checkEtcd(ctx context.Context, manifests []replacement) (found []finding.Finding) {
	snapshots, _ := c.Roots.Resolve(paths.EtcdSnapshots)
	_, status, err := c.askEtcd(ctx)
	if c.Step.Apply == "" {
		status.Size = 0
	} else if err == nil {
		err = c.Room.FitsOnDisk(snapshots, status.Size)
	}
	if err != nil && c.Step.Apply != "" {
		found = append(found, NoSnapshot(err))
	} else if err != nil {
		found = append(found, c.unknown("whether etcd has an alarm", err))
	}
	if status.Alarms != nil {
		slices.Sort(status.Alarms)
		found = append(found, finding.Etcd.Error("etcd has an alarm: "+strings.Join(slices.Compact(status.Alarms), ", ")).Plain().
			WithHint("fix its cause, which for NOSPACE is to compact and defragment, and then run: etcdctl alarm disarm"))
	}
	if c.upgradesEtcd() {
		backups, _ := c.Roots.Resolve(paths.KubeadmBackups)
		size := c.sizeOf(c.Cluster.Etcd.Local.DataDir)
		if c.Room.OnOneDisk(backups, snapshots) {
			size += status.Size
		}
		if err := c.Room.FitsOnDisk(backups, size); err != nil {
			lead := "kubeadm's copy of " + c.Cluster.Etcd.Local.DataDir + " does not fit in " + paths.KubeadmBackups
			found = append(found, finding.Etcd.Error(lead+": "+err.Error()).Publicly(lead).WithHint("free some space, for example by deleting the old folders kubeadm-backup-etcd-* there"))
		}
	}
	if replacesEtcd(manifests) {
		r := manifests[len(manifests)-1]
		found = append(found, versionAdvice(release(cmp.Or(status.Version, r.now.Container(r.name).Version())), release(r.container().Version()))...)
	}
	return found
}

func (c *checker) sizeOf(dir string) (size int64) {
	resolved, _ := c.Roots.Resolve(dir)
	_ = filepath.WalkDir(resolved, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil // etcd deletes files at any time
	})
	return size
}

// lastBefore36 is the release that etcd asks for before 3.6. With an older one, members that were removed can return. Source:
// etcd's guide "Upgrade etcd from v3.5 to v3.6".
const lastBefore36 = "v3.5.32"

// versionAdvice has etcd's own rules for an upgrade, which kubeadm does not check.
func versionAdvice(now, next string) []finding.Finding {
	from, to := version.Pinned(now).Minor, version.Pinned(next).Minor
	lead := fmt.Sprintf("kubeadm would upgrade etcd from %s to %s", now, next)
	toPin := func(tag string) string {
		return "for this upgrade, set etcd.local.imageTag to " + tag + " in kubeadm's configuration (" + editCluster + "), and remove it for the next one"
	}
	switch {
	case from.IsZero() || to.IsZero():
	case to.Minor > from.Minor+1:
		return []finding.Finding{finding.Etcd.Error(lead + ", but etcd can't skip a minor version").Plain().WithHint(toPin(fmt.Sprintf("the newest release of %d.%d", from.Major, from.Minor+1)))}
	case from.Minor == 5 && to.Minor == 6 && version.Compare(now, lastBefore36) < 0:
		return []finding.Finding{finding.Etcd.Warning(lead + ", but etcd advises " + lastBefore36 + " or later first, or else members that were removed can return").Plain().
			WithHint(toPin("the tag of such a release of 3.5"))}
	}
	return nil
}
