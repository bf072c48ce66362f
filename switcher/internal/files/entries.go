package files

import (
	"io/fs"
	"os"

	"kubelet-switch/switcher/internal/atomicfile"
)

// The methods here work on a folder's entry itself, and follow no symlink at the end of a path.

// Entry describes an entry.
func (d Disk) Entry(file string) (fs.FileInfo, error) {
	entry, err := d.Roots.Entry(file)
	if err != nil {
		return nil, err
	}
	return os.Lstat(entry)
}

// Has is true of a dangling symlink too.
func (d Disk) Has(file string) bool {
	_, err := d.Entry(file)
	return err == nil
}

// LinkTarget is empty for anything but a symlink.
func (d Disk) LinkTarget(file string) string {
	entry, _ := d.Roots.Entry(file)
	target, _ := os.Readlink(entry)
	return target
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

// Copy copies a file with its mode, or a symlink as it is written.
func (d Disk) Copy(from, to string) error {
	if target := d.LinkTarget(from); target != "" {
		return d.Link(target, to)
	}
	info, err := d.Entry(from)
	if err != nil {
		return err
	}
	data, err := d.ReadWhole(from)
	if err != nil {
		return err
	}
	return d.Write(to, data, info.Mode().Perm())
}

// ReadWhole reads a file of any size, such as a program. It follows symlinks.
func (d Disk) ReadWhole(file string) ([]byte, error) {
	resolved, err := d.Roots.Resolve(file)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(resolved)
}
