// Package atomicfile replaces a file so that a reader, or the next boot after a power failure, sees either the whole
// old file or the whole new one. The new file keeps the old one's mode, owner and extended attributes.
//
// Symlinks are not followed: to keep a symlink, pass the file that it points to.
package atomicfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/sys/vfs"

	"golang.org/x/sys/unix"
)

// Write replaces path, and creates its folder if needed. mode applies only to a new file.
func Write(path string, data []byte, mode fs.FileMode) error {
	if err := MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	f, err := vfs.OpenFile(vfs.TempName(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return failure(path, err)
	}
	if err := fill(f, path, data, mode); err != nil {
		return err
	}
	if err := Commit(f.Name(), path); err != nil {
		_ = vfs.Remove(f.Name())
		return err
	}
	return nil
}

// Stage durably writes the new content of path to staged, so that Commit can later replace path even on a full disk.
func Stage(staged, path string, data []byte, mode fs.FileMode) error {
	if err := errors.Join(MakeDir(filepath.Dir(staged)), Remove(staged)); err != nil {
		return err
	}
	f, err := vfs.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return failure(path, err)
	}
	if err := fill(f, path, data, mode); err != nil {
		return err
	}
	return syncDir(staged)
}

// Commit renames staged over path.
func Commit(staged, path string) error {
	if err := vfs.Rename(staged, path); err != nil {
		return failure(path, err)
	}
	return syncDir(path)
}

// Touch gives staged an mtime in a later second than path's. transactional-update detects a change by size and mtime in
// whole seconds, and replacing 1.33 with 1.34 doesn't change the size.
func Touch(staged, path string) {
	now := time.Now()
	if old, err := vfs.Stat(path); err == nil && old.ModTime().Unix() >= now.Unix() {
		now = old.ModTime().Add(time.Second)
	}
	_ = vfs.SetModified(staged, now) // an undo must not fail because of this
}

// Symlink makes path a symlink to target.
func Symlink(target, path string) error {
	staged := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".link")
	if err := errors.Join(MakeDir(filepath.Dir(path)), Remove(staged)); err != nil {
		return err
	}
	if err := vfs.Symlink(target, staged); err != nil {
		return failure(path, err)
	}
	return Commit(staged, path)
}

// Remove durably removes path, if it is there.
func Remove(path string) error {
	if _, err := vfs.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := vfs.Remove(path); err != nil {
		return err
	}
	return syncDir(path)
}

// MakeDir durably makes a folder and its parents, readable by all whatever the umask.
func MakeDir(dir string) error {
	if _, err := vfs.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := vfs.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(Chmod(dir, 0o755), syncDir(dir))
}

// Chmod sets the mode of a file or a folder.
func Chmod(path string, mode fs.FileMode) error {
	f, err := vfs.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Chmod(mode), f.Close())
}

// fill writes and closes f, which will replace path. On failure it removes f.
func fill(f vfs.File, path string, data []byte, mode fs.FileMode) error {
	_, err := f.Write(data)
	if err == nil {
		err = inherit(f, path, mode)
	}
	if err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		_ = vfs.Remove(f.Name())
		return failure(path, err)
	}
	return nil
}

func inherit(file vfs.File, path string, mode fs.FileMode) error {
	info, err := vfs.Lstat(path)
	f := vfs.Native(file)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular():
		return file.Chmod(mode)
	case err != nil:
		return err
	case f == nil:
		return file.Chmod(info.Mode())
	}
	old := info.Sys().(*syscall.Stat_t)
	if err := f.Chown(int(old.Uid), int(old.Gid)); err != nil {
		return err
	}
	if err := unix.Fchmod(int(f.Fd()), old.Mode&0o7777); err != nil {
		return err
	}
	buf := make([]byte, 1<<16) // the kernel's limit, for the list and for a value
	n, err := unix.Listxattr(path, buf)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	} else if err != nil {
		return err
	}
	for name := range bytes.SplitSeq(bytes.Clone(buf[:n]), []byte{0}) {
		// IMA and EVM sign the old content; the kernel writes new ones.
		if name := string(name); name != "" && name != "security.ima" && name != "security.evm" {
			n, err := unix.Getxattr(path, name, buf)
			if err == nil {
				err = unix.Fsetxattr(int(f.Fd()), name, buf[:n], 0)
			}
			if err != nil {
				return fmt.Errorf("keeping attribute %s: %w", name, err)
			}
		}
	}
	return nil
}

func syncDir(path string) error {
	dir, err := vfs.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return dir.Sync()
}

// failure returns err with the path that the operator knows, instead of the temporary file's.
func failure(path string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}
