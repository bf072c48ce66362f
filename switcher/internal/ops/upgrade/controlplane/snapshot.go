package controlplane

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// SaveSnapshot saves a snapshot of etcd, and returns its path. It keeps one other: first, if that is there, or else the newest.
// The caller holds the lock.
func (u Upgrade) SaveSnapshot(ctx context.Context, first string) (string, error) {
	u.Progress("saving a snapshot of etcd")
	access, status, err := u.askEtcd(ctx)
	dir, resolveErr := u.Roots.Resolve(paths.EtcdSnapshots)
	if err := errors.Join(err, resolveErr); err != nil {
		return "", err
	}
	// A snapshot holds every Secret of the cluster.
	partial := filepath.Join(dir, "partial")
	if err := errors.Join(atomicfile.MakeDir(dir), atomicfile.Chmod(dir, 0o700), atomicfile.Remove(partial), u.Room.FitsOnDisk(dir, status.Size)); err != nil {
		return "", err
	}
	f, err := vfs.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	defer func() { _ = vfs.Remove(partial) }()
	name := "snapshot-" + time.Now().UTC().Format("20060102T150405Z") + "-before-" + u.Target.Pin + ".db"
	err = access.Snapshot(ctx, status.URL, u.Limit, &uncached{file: f, room: u.Room})
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return "", err
	}
	if err := atomicfile.Commit(partial, filepath.Join(dir, name)); err != nil {
		return "", err
	}
	names, _ := u.Roots.List(paths.EtcdSnapshots)
	names = slices.DeleteFunc(names, func(other string) bool { return other == name || !strings.HasPrefix(other, "snapshot-") })
	kept := slices.Index(names, path.Base(first))
	if kept < 0 {
		kept = len(names) - 1
	}
	for i, other := range names {
		if i != kept {
			_ = vfs.Remove(filepath.Join(dir, other)) // the next snapshot tries again
		}
	}
	return path.Join(paths.EtcdSnapshots, name), nil
}

// uncached writes a large file without filling the page cache, which counts as the node's memory, or the disk.
type uncached struct {
	file   vfs.File
	room   *headroom.Room
	cached int
}

func (w *uncached) Write(data []byte) (int, error) {
	const most = 8 << 20
	if w.cached += len(data); w.cached > most {
		w.cached = len(data)
		if err := errors.Join(w.file.Sync(), w.room.FitsOnDisk(filepath.Dir(w.file.Name()), most)); err != nil {
			return 0, err
		}
		_ = unix.Fadvise(int(vfs.Native(w.file).Fd()), 0, 0, unix.FADV_DONTNEED) // the kernel can also drop clean pages by itself
	}
	return w.file.Write(data)
}
