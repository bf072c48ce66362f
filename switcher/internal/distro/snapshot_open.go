package distro

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

// InTransaction reports whether transactional-update started this process, either inside a new snapshot or outside it.
func InTransaction() bool { return os.Getenv("TRANSACTIONAL_UPDATE") != "" }

// OpenSnapshot returns the folder that holds the /usr and /etc of the snapshot that this process was started to work
// on. It returns "" outside a transaction.
func OpenSnapshot() (string, error) {
	if !InTransaction() {
		return "", nil
	}
	return openSnapshot(paths.Host, os.Getenv("TRANSACTIONAL_UPDATE_ROOT"))
}

func openSnapshot(live paths.Roots, bare string) (string, error) {
	if bare == "" {
		return "", errors.New("this transactional-update does not name its new snapshot, as 4.1 and later do")
	}
	root, err := os.Stat(bare)
	if err != nil {
		return "", fmt.Errorf("the new snapshot can't be found: %w", err)
	}
	number := path.Base(path.Dir(bare))
	if !live.Exists(path.Join(overlays, number, "etc")) || paths.Under(bare).Exists(syncpoint) {
		return bare, nil
	}
	// Before version 5 the bare snapshot's /etc is only the lowest layer of an overlay. tukit has mounted
	// the snapshot a second time, with all the layers.
	mounts, _ := filepath.Glob("/tmp/transactional-update-*")
	for _, dir := range append(mounts, bare) {
		info, err := os.Stat(dir)
		if err == nil && os.SameFile(info, root) && isOverlay(path.Join(dir, "etc")) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the /etc of snapshot %s is an overlay, which this transactional-update has not mounted where it can be found", number)
}

func isOverlay(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC
}
