package vfs

import (
	"io/fs"
	"os"
	"time"
)

// Host is the operating system's file system.
type Host struct{}

type hostFile struct{ *os.File }

func (Host) OpenFile(name string, flag int, mode fs.FileMode) (File, error) {
	f, err := os.OpenFile(name, flag, mode)
	if err != nil {
		return nil, err
	}
	return hostFile{f}, nil
}

func (Host) Link(name string) string {
	target, _ := os.Readlink(name)
	return target
}

func (Host) List(name string) ([]string, error) {
	entries, err := os.ReadDir(name)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

func (Host) Stat(name string) (fs.FileInfo, error)      { return os.Stat(name) }
func (Host) Lstat(name string) (fs.FileInfo, error)     { return os.Lstat(name) }
func (Host) Mkdir(name string, mode fs.FileMode) error  { return os.Mkdir(name, mode) }
func (Host) Remove(name string) error                   { return os.Remove(name) }
func (Host) Rename(from, to string) error               { return os.Rename(from, to) }
func (Host) Symlink(target, name string) error          { return os.Symlink(target, name) }
func (Host) SetModified(name string, t time.Time) error { return os.Chtimes(name, time.Time{}, t) }
