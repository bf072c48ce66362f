package simulation

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/sys/vfs"
)

// inode is a file, a folder or a symlink. A power cut leaves its content, or its entries, as they were at their last sync.
type inode struct {
	number                 uint64
	mode                   fs.FileMode
	data, syncedData       []byte
	entries, syncedEntries map[string]*inode
	modified, changed      time.Time
	lockedBy               *file
}

// disk is a node's file system, in memory.
type disk struct {
	mu     sync.Mutex
	root   *inode
	inodes []*inode
	// full means that only free more bytes can be written outside /run.
	full bool
	free int
	// changed is told the path of each entry that changes, and of each file that is closed after it was open for writing.
	changed func(path string)
}

const (
	blockSize = 4096
	// handles is the folder in which each inode has its number as a name.
	handles = "/proc/inode/"
)

func newDisk() *disk {
	d := &disk{changed: func(string) {}}
	d.root = d.create(fs.ModeDir | 0o755)
	return d
}

func (d *disk) create(mode fs.FileMode) *inode {
	n := &inode{number: uint64(len(d.inodes) + 1), mode: mode, modified: time.Now(), changed: time.Now()}
	if mode.IsDir() {
		n.entries, n.syncedEntries = map[string]*inode{}, map[string]*inode{}
	}
	d.inodes = append(d.inodes, n)
	return n
}

// find does not follow symlinks, which the product resolves by itself. n is nil if only the last part of the path is missing.
func (d *disk) find(name string) (dir, n *inode, err error) {
	if number, ok := strings.CutPrefix(name, handles); ok {
		i, _ := strconv.Atoi(number)
		return d.root, d.inodes[i-1], nil
	}
	n = d.root
	for rest := strings.TrimPrefix(name, "/"); rest != ""; {
		var part string
		switch part, rest, _ = strings.Cut(rest, "/"); {
		case n == nil:
			return nil, nil, syscall.ENOENT
		case n.entries == nil:
			return nil, nil, syscall.ENOTDIR
		default:
			dir, n = n, n.entries[part]
		}
	}
	return dir, n, nil
}

// syncAll is the kernel's writeback.
func (d *disk) syncAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root.walk((*inode).sync)
}

func (n *inode) sync() {
	n.syncedData = n.data
	if !maps.Equal(n.syncedEntries, n.entries) {
		n.syncedEntries = maps.Clone(n.entries)
	}
}

// walk visits a folder before it reads its entries.
func (n *inode) walk(visit func(*inode)) {
	visit(n)
	for _, below := range n.entries {
		below.walk(visit)
	}
}

// cutPower loses what was not synced. With keepNames, the folders had been written and only the files' content had not.
func (d *disk) cutPower(keepNames bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.root.entries, "run")
	delete(d.root.syncedEntries, "run")
	d.root.walk(func(n *inode) {
		if n.data, n.lockedBy = n.syncedData, nil; !keepNames {
			n.entries = maps.Clone(n.syncedEntries)
		}
		n.sync()
	})
}

// clone copies a tree as a snapshot does, with the times of its files.
func (d *disk) clone(n *inode) *inode {
	twin := d.create(n.mode)
	twin.data, twin.modified, twin.changed = n.data, n.modified, n.changed
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		twin.entries[name] = d.clone(n.entries[name])
	}
	twin.sync()
	return twin
}

// mount is the disk as one process sees it, below a prefix. Without a process it is that of the rest of the world, whose
// writes never fail and are durable at once.
type mount struct {
	*disk
	prefix  string
	process *process
}

// call runs one call on a path. A call that writes may meet a fault.
func (m mount) call(op, name string, writes bool, do func(inside string) error) error {
	inside := name[len(m.prefix):]
	err := m.process.enter(writes, op, inside)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		err = do(inside)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: inside, Err: err}
	}
	return nil
}

// take claims space for a path.
func (m mount) take(name string, size int) error {
	if !m.full || m.process == nil || strings.HasPrefix(name, "/run/") || size <= 0 {
		return nil
	}
	if size > m.free {
		return syscall.ENOSPC
	}
	m.free -= size
	return nil
}

// link sets an entry of a folder, or removes it if n is nil.
func (m mount) link(dir *inode, name string, n *inode) {
	all := []map[string]*inode{dir.entries}
	if m.process == nil {
		all = append(all, dir.syncedEntries)
	}
	for _, entries := range all {
		if entries[path.Base(name)] = n; n == nil {
			delete(entries, path.Base(name))
		}
	}
	dir.modified, dir.changed = time.Now(), time.Now()
	m.changed(name)
}

// release gives back the space of a file of kubelet-switch's.
func (m mount) release(name string, n *inode) {
	if n != nil && m.process != nil && !strings.HasPrefix(name, "/run/") {
		m.free += blockSize + len(n.data)
	}
}

func (m mount) add(name string, mode fs.FileMode) (*inode, error) {
	dir, n, err := m.find(name)
	if n != nil {
		err = syscall.EEXIST
	} else if err == nil {
		err = m.take(name, blockSize)
	}
	if err != nil {
		return nil, err
	}
	n = m.create(mode)
	m.link(dir, name, n)
	return n, nil
}

func (m mount) existing(name string) (*inode, error) {
	_, n, err := m.find(name)
	if n == nil && err == nil {
		err = syscall.ENOENT
	}
	return n, err
}

func (m mount) OpenFile(name string, flag int, mode fs.FileMode) (f vfs.File, err error) {
	err = m.call("open", name, flag&os.O_CREATE != 0, func(inside string) error {
		n, err := m.existing(inside)
		if flag&os.O_CREATE != 0 && (n == nil || flag&os.O_EXCL != 0) {
			n, err = m.add(inside, mode)
		}
		if err != nil {
			return err
		}
		opened := &file{mount: m, inode: n, name: name, flag: flag}
		if f = opened; flag&os.O_TRUNC != 0 {
			opened.set(nil)
		}
		return nil
	})
	return f, err
}

func (m mount) Lstat(name string) (found fs.FileInfo, err error) {
	err = m.call("stat", name, false, func(inside string) error {
		n, err := m.existing(inside)
		if err == nil {
			found = n.info(inside)
		}
		return err
	})
	return found, err
}

func (m mount) Stat(name string) (fs.FileInfo, error) { return m.Lstat(name) }

func (m mount) Link(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, n, _ := m.find(name[len(m.prefix):]); n != nil && n.mode&fs.ModeSymlink != 0 {
		return string(n.data)
	}
	return ""
}

func (m mount) List(name string) (names []string, err error) {
	err = m.call("open", name, false, func(inside string) error {
		n, err := m.existing(inside)
		if err == nil {
			names = slices.Sorted(maps.Keys(n.entries))
		}
		return err
	})
	return names, err
}

func (m mount) Birth(name string) string {
	found, err := m.Lstat(name)
	if err != nil {
		return ""
	}
	return strconv.FormatUint(found.(*info).stat.Ino, 10)
}

func (m mount) Mkdir(name string, mode fs.FileMode) error {
	return m.call("mkdir", name, true, func(inside string) error {
		_, err := m.add(inside, fs.ModeDir|mode)
		return err
	})
}

func (m mount) Symlink(target, name string) error {
	return m.call("symlink", name, true, func(inside string) error {
		n, err := m.add(inside, fs.ModeSymlink|0o777)
		if err == nil {
			n.data, n.syncedData = []byte(target), []byte(target)
		}
		return err
	})
}

func (m mount) Remove(name string) error {
	return m.call("remove", name, true, func(inside string) error {
		dir, n, _ := m.find(inside)
		switch {
		case n == nil:
			return syscall.ENOENT
		case len(n.entries) > 0:
			return syscall.ENOTEMPTY
		}
		m.release(inside, n)
		m.link(dir, inside, nil)
		return nil
	})
}

func (m mount) Rename(from, to string) error {
	return m.call("rename", to, true, func(inside string) error {
		from = from[len(m.prefix):]
		source, n, _ := m.find(from)
		target, old, err := m.find(inside)
		switch {
		case n == nil || err != nil:
			return syscall.ENOENT
		case old != nil && len(old.entries) > 0:
			return syscall.ENOTEMPTY
		}
		m.release(inside, old)
		m.link(source, from, nil)
		m.link(target, inside, n)
		n.changed = time.Now()
		return nil
	})
}

func (m mount) SetModified(name string, t time.Time) error {
	return m.call("chtimes", name, true, func(inside string) error {
		n, err := m.existing(inside)
		if err == nil {
			n.modified, n.changed = t, time.Now()
		}
		return err
	})
}

// file is an open file.
type file struct {
	mount
	inode  *inode
	name   string
	flag   int
	offset int64
}

func (f *file) Name() string { return f.name }

// Handle stands in for /proc/PID/exe.
func (f *file) Handle() string { return f.prefix + handles + strconv.FormatUint(f.inode.number, 10) }

func (f *file) do(op string, writes bool, do func() error) error {
	return f.call(op, f.name, writes, func(string) error { return do() })
}

// set replaces the content, and never changes it in place: the synced content may be the same slice.
func (f *file) set(data []byte) {
	f.inode.data, f.inode.modified, f.inode.changed = data, time.Now(), time.Now()
	if f.process == nil {
		f.inode.sync()
	}
}

func (f *file) Stat() (found fs.FileInfo, err error) {
	err = f.do("stat", false, func() error {
		found = f.inode.info(f.name)
		return nil
	})
	return found, err
}

func (f *file) ReadAt(into []byte, offset int64) (n int, err error) {
	_ = f.do("read", false, func() error {
		n = copy(into, f.inode.data[min(int(offset), len(f.inode.data)):])
		return nil
	})
	if n < len(into) {
		err = io.EOF
	}
	return n, err
}

func (f *file) Read(into []byte) (int, error) {
	n, err := f.ReadAt(into, f.offset)
	f.offset += int64(n)
	return n, err
}

func (f *file) WriteAt(data []byte, offset int64) (int, error) {
	err := f.do("write", true, func() error {
		old := f.inode.data
		if f.flag&os.O_APPEND != 0 {
			offset = int64(len(old))
		}
		content := make([]byte, max(len(old), int(offset)+len(data)))
		if err := f.take(f.name[len(f.prefix):], len(content)-len(old)); err != nil {
			return err
		}
		copy(content, old)
		copy(content[offset:], data)
		f.set(content)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(data), nil
}

func (f *file) Write(data []byte) (int, error) {
	n, err := f.WriteAt(data, f.offset)
	f.offset += int64(n)
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.do("truncate", true, func() error {
		f.set(f.inode.data[:min(int(size), len(f.inode.data))])
		return nil
	})
}

func (f *file) Chmod(mode fs.FileMode) error {
	return f.do("chmod", false, func() error {
		f.inode.mode = f.inode.mode.Type() | mode.Perm()
		return nil
	})
}

func (f *file) Sync() error {
	return f.do("sync", true, func() error {
		f.inode.sync()
		return nil
	})
}

func (f *file) SyncAll() error {
	return f.do("sync", true, func() error {
		f.root.walk((*inode).sync)
		return nil
	})
}

func (f *file) lockedByAnother() bool {
	holder := f.inode.lockedBy
	return holder != nil && holder != f && (holder.process == nil || !holder.process.dead.Load())
}

func (f *file) TryLock() error {
	return f.do("lock", false, func() error {
		if f.lockedByAnother() {
			return syscall.EAGAIN
		}
		f.inode.lockedBy = f
		return nil
	})
}

func (f *file) Locked() (locked bool) {
	_ = f.do("lock", false, func() error {
		locked = f.lockedByAnother()
		return nil
	})
	return locked
}

func (f *file) Unlock() {
	_ = f.do("unlock", false, func() error {
		if f.inode.lockedBy == f {
			f.inode.lockedBy = nil
		}
		return nil
	})
}

func (f *file) Close() error {
	f.Unlock()
	if f.flag&(os.O_WRONLY|os.O_RDWR) != 0 {
		f.changed(f.name[len(f.prefix):])
	}
	return nil
}

type info struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	stat     syscall.Stat_t
}

func (n *inode) info(name string) *info {
	return &info{name, n.mode, n.modified, syscall.Stat_t{Dev: 1, Ino: n.number, Size: int64(len(n.data)), Ctim: syscall.NsecToTimespec(n.changed.UnixNano())}}
}

func (i *info) Name() string       { return path.Base(i.name) }
func (i *info) Size() int64        { return i.stat.Size }
func (i *info) Mode() fs.FileMode  { return i.mode }
func (i *info) ModTime() time.Time { return i.modified }
func (i *info) IsDir() bool        { return i.mode.IsDir() }
func (i *info) Sys() any           { return &i.stat }
