package paths

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// nearest resolves a node's path on this machine. If it doesn't exist, nearest returns its closest existing parent.
func (r Roots) nearest(path string) string {
	resolved, _ := r.Resolve(path)
	for resolved != "" && errors.Is(unix.Access(resolved, unix.F_OK), unix.ENOENT) {
		resolved = filepath.Dir(resolved)
	}
	return resolved
}

// ReadOnly reports whether a folder is on a read-only file system. The folder need not exist.
func (r Roots) ReadOnly(dir string) bool {
	return errors.Is(unix.Access(r.nearest(dir), unix.W_OK), unix.EROFS)
}

// NoExec reports whether a folder is on a noexec mount. The folder need not exist.
func (r Roots) NoExec(dir string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(r.nearest(dir), &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0
}

// TakesPrograms reports whether a program can be written to a folder and run from there.
func (r Roots) TakesPrograms(dir string) bool { return !r.ReadOnly(dir) && !r.NoExec(dir) }
