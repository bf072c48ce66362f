package edits

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// The methods here work on the directory entry itself: they don't follow a symlink at the end of a path.

// Entry returns information about a file, like os.Lstat.
func (d Disk) Entry(file string) (fs.FileInfo, error) {
	entry, err := d.Roots.Entry(file)
	if err != nil {
		return nil, err
	}
	return vfs.Lstat(entry)
}

// Has reports whether a file exists. A dangling symlink counts.
func (d Disk) Has(file string) bool {
	_, err := d.Entry(file)
	return err == nil
}

// LinkTarget returns a symlink's target, or "" for any other file.
func (d Disk) LinkTarget(file string) string {
	entry, _ := d.Roots.Entry(file)
	return vfs.Link(entry)
}

func (d Disk) Write(file string, data []byte, mode fs.FileMode) error {
	entry, err := d.Roots.Entry(file)
	if err != nil {
		return err
	}
	return atomicfile.Write(entry, data, mode)
}

func (d Disk) Link(target, file string) error {
	entry, err := d.Roots.Entry(file)
	if err != nil {
		return err
	}
	return atomicfile.Symlink(target, entry)
}

func (d Disk) Remove(file string) error {
	entry, err := d.Roots.Entry(file)
	if err != nil {
		return err
	}
	return atomicfile.Remove(entry)
}

// Copy copies a file with its mode. A symlink is copied as a symlink.
func (d Disk) Copy(from, to string) error {
	put, err := d.load(from)
	if err != nil {
		return err
	}
	return put(to)
}

// Keep returns a function that restores a file to its current state. If there is no file now, the function removes it.
func (d Disk) Keep(file string) (restore func() error, err error) {
	if !d.Has(file) {
		return func() error { return d.Remove(file) }, nil
	}
	put, err := d.load(file)
	return func() error { return put(file) }, err
}

func (d Disk) load(file string) (put func(to string) error, err error) {
	if target := d.LinkTarget(file); target != "" {
		return func(to string) error { return d.Link(target, to) }, nil
	}
	info, err := d.Entry(file)
	if err != nil {
		return nil, err
	}
	data, err := d.ReadWhole(file)
	return func(to string) error { return d.Write(to, data, info.Mode().Perm()) }, err
}

// ReadWhole reads a file of any size, such as a program. It follows symlinks.
func (d Disk) ReadWhole(file string) ([]byte, error) {
	resolved, err := d.Roots.Resolve(file)
	if err != nil {
		return nil, err
	}
	return vfs.ReadFile(resolved)
}

// SHA256 returns a file's checksum, or "" if it can't be read. The path is on this machine, not under Roots.
func SHA256(file string) string {
	f, err := vfs.Open(file)
	if err != nil {
		return ""
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}
