package paths

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// nearest returns a path on this machine, or the nearest folder above it that exists.
func (r Roots) nearest(path string) string {
	resolved, _ := r.Resolve(path)
	for resolved != "" && errors.Is(unix.Access(resolved, unix.F_OK), unix.ENOENT) {
		resolved = filepath.Dir(resolved)
	}
	return resolved
}

// ReadOnly reports whether not even root can write in a folder. It need not exist.
func (r Roots) ReadOnly(dir string) bool {
	return errors.Is(unix.Access(r.nearest(dir), unix.W_OK), unix.EROFS)
}

// NoExec reports whether no program can run from a folder. It need not exist.
func (r Roots) NoExec(dir string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(r.nearest(dir), &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0
}

// TakesPrograms reports whether a program can be put in a folder, and run.
func (r Roots) TakesPrograms(dir string) bool { return !r.ReadOnly(dir) && !r.NoExec(dir) }
