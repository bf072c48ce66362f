// Package vfs is the one way to a node's files. Its functions are those of package os. The simulation puts a file system of its
// own behind them, which can fail any call and lose what was not synced. Only the sandboxes, and what asks the kernel about
// this machine, go round it.
package vfs

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// FS has the calls that all others are made of.
type FS interface {
	OpenFile(name string, flag int, mode fs.FileMode) (File, error)
	Stat(name string) (fs.FileInfo, error)
	Lstat(name string) (fs.FileInfo, error)
	// Link returns a symlink's target, or "" for any other path.
	Link(name string) string
	// List returns the sorted names in a folder.
	List(name string) ([]string, error)
	// Birth returns a text that changes if a file is deleted and made again, or "" if there is no such file.
	Birth(name string) string
	Mkdir(name string, mode fs.FileMode) error
	Remove(name string) error
	Rename(from, to string) error
	Symlink(target, name string) error
	SetModified(name string, t time.Time) error
}

// File is an open file or folder.
type File interface {
	io.ReadWriter
	io.ReaderAt
	io.WriterAt
	Close() error
	Name() string
	Stat() (fs.FileInfo, error)
	Chmod(fs.FileMode) error
	Truncate(size int64) error
	Sync() error
	// SyncAll syncs the whole file system that holds the file.
	SyncAll() error
	// TryLock takes an exclusive lock until Unlock, Close or the end of the process. If another has it, the error is EAGAIN.
	TryLock() error
	Unlock()
	// Locked reports whether another has that lock on a regular file. It takes none.
	Locked() bool
}

// Of returns the file system that has a path. Only a test replaces it.
var Of = func(string) FS { return Host{} }

// Native returns the operating system's file, for the calls that only it has. It is nil in a simulation.
func Native(f File) *os.File {
	native, _ := f.(hostFile)
	return native.File
}

func OpenFile(name string, flag int, mode fs.FileMode) (File, error) {
	return Of(name).OpenFile(name, flag, mode)
}

func Open(name string) (File, error)             { return OpenFile(name, os.O_RDONLY, 0) }
func Stat(name string) (fs.FileInfo, error)      { return Of(name).Stat(name) }
func Lstat(name string) (fs.FileInfo, error)     { return Of(name).Lstat(name) }
func Link(name string) string                    { return Of(name).Link(name) }
func List(name string) ([]string, error)         { return Of(name).List(name) }
func Birth(name string) string                   { return Of(name).Birth(name) }
func Mkdir(name string, mode fs.FileMode) error  { return Of(name).Mkdir(name, mode) }
func Remove(name string) error                   { return Of(name).Remove(name) }
func Rename(from, to string) error               { return Of(to).Rename(from, to) }
func Symlink(target, name string) error          { return Of(name).Symlink(target, name) }
func SetModified(name string, t time.Time) error { return Of(name).SetModified(name, t) }

// Exists is true unless a path is known to be absent.
func Exists(name string) bool {
	_, err := Stat(name)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

func ReadFile(name string) ([]byte, error) {
	f, err := Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(f, math.MaxInt64)
}

// ReadAll reads at most limit bytes, into a buffer of the file's size.
func ReadAll(f File, limit int64) ([]byte, error) {
	var size int64
	if info, err := f.Stat(); err == nil {
		size = min(info.Size(), limit)
	}
	data := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := data.ReadFrom(io.LimitReader(f, limit))
	return data.Bytes(), err
}

// WriteFile is neither atomic nor durable. For that, see package atomicfile.
func WriteFile(name string, data []byte, mode fs.FileMode) error {
	f, err := OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Close())
}

// TempName returns a new path that begins with a prefix.
func TempName(prefix string) string { return prefix + rand.Text()[:12] }

// RemoveAll removes a path and all that is below it. It follows no symlink.
func RemoveAll(name string) error {
	info, err := Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.IsDir() {
		var names []string
		names, err = List(name)
		for _, below := range names {
			err = cmp.Or(err, RemoveAll(filepath.Join(name, below)))
		}
	}
	return cmp.Or(err, Remove(name))
}
