package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/testing/testtree"
)

func existing(t *testing.T) string {
	return filepath.Join(testtree.New(t, testtree.Files{"/f": "old"}).Data, "f")
}

func stat(t *testing.T, path string) (st unix.Stat_t) {
	testtree.Must(t, unix.Stat(path, &st))
	return st
}

func TestWriteKeepsModeAndOwnerAndLeavesAReaderTheOldFile(t *testing.T) {
	path := existing(t)
	testtree.Must(t, os.Chmod(path, 0o640))
	_ = os.Chown(path, 12, 34) // only root can
	before := stat(t, path)
	reader, err := os.Open(path)
	testtree.Must(t, err)
	testtree.Must(t, Write(path, []byte("new"), 0o600))
	old, _ := io.ReadAll(reader)
	testtree.Must(t, reader.Close())
	now, _ := os.ReadFile(path)
	if after := stat(t, path); string(old) != "old" || string(now) != "new" || after.Mode != before.Mode || after.Uid != before.Uid || after.Gid != before.Gid {
		t.Errorf("%q became %q, and %+v became %+v", old, now, before, after)
	}
}

func TestWriteKeepsExtendedAttributes(t *testing.T) {
	path := existing(t)
	if err := unix.Setxattr(path, "user.label", []byte("etc_t"), 0); errors.Is(err, unix.ENOTSUP) {
		t.Skip("the temporary folder has no extended attributes")
	}
	testtree.Must(t, Write(path, nil, 0o600))
	value := make([]byte, 5)
	if _, err := unix.Getxattr(path, "user.label", value); err != nil || string(value) != "etc_t" {
		t.Errorf("%q, %v", value, err)
	}
}

func TestNewFileIgnoresTheUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	path := filepath.Join(t.TempDir(), "a/b/f")
	testtree.Must(t, Write(path, nil, 0o644))
	if file, dir := stat(t, path).Mode&0o777, stat(t, filepath.Dir(path)).Mode&0o777; file != 0o644 || dir != 0o755 {
		t.Errorf("file %o, folder %o", file, dir)
	}
}

func TestFailureNamesTheFileAndLeavesNothing(t *testing.T) {
	dir := testtree.New(t, testtree.Files{"/f/x": ""}).Data
	err := Write(dir+"/f", nil, 0o600)
	if entries, _ := os.ReadDir(dir); err == nil || !strings.HasPrefix(err.Error(), "write "+dir+"/f: ") || len(entries) != 1 {
		t.Error(err, entries)
	}
}

func TestTouchMovesToAnotherSecond(t *testing.T) {
	for _, age := range []time.Duration{time.Hour, 0, -time.Hour} {
		path := existing(t)
		testtree.Must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		testtree.Must(t, Stage(path+".new", path, []byte("new"), 0o600))
		if Touch(path+".new", path); stat(t, path+".new").Mtim.Sec <= stat(t, path).Mtim.Sec {
			t.Errorf("a file of age %s gets no later mtime", age)
		}
	}
}

func TestSymlinkReplacesAFile(t *testing.T) {
	path := existing(t)
	testtree.Must(t, Symlink("nowhere", path))
	if target, err := os.Readlink(path); target != "nowhere" {
		t.Error(target, err)
	}
	testtree.Must(t, errors.Join(Remove(path), Remove(path)))
	if _, err := os.Lstat(path); err == nil {
		t.Error("a dangling link was not removed")
	}
}
