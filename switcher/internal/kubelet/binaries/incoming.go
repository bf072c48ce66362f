package binaries

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/vfs"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

// Incoming is a kubelet that is being written to the store. It is not executable until Seal.
type Incoming struct {
	vfs.File
	// Proof is stored with it.
	Proof Proof
	name  string
	dir   vfs.File
	room  *headroom.Room
	model selinux.Model
}

// Fits returns nil if size more bytes can be written without crossing an eviction threshold of the running kubelet.
func (in *Incoming) Fits(size int64) error { return in.room.Fits(in.dir.Name(), size) }

// Begin starts adding a kubelet to the store. It needs no lock. The caller must call Discard at the end.
func (s Store) Begin() (*Incoming, error) { return s.begin(program, s.model()) }

func (s Store) begin(name string, model selinux.Model) (*Incoming, error) {
	folder, err := s.folder()
	if err != nil {
		return nil, err
	}
	s.Sweep()
	if err := s.Room.Fits(folder, 0); err != nil {
		return nil, err
	}
	dir := vfs.TempName(filepath.Join(folder, scratch))
	if err := vfs.Mkdir(dir, 0o700); err != nil {
		return nil, DiskFailure(err)
	}
	in := &Incoming{room: s.Room, model: model, name: name}
	if in.dir, err = occupy(dir); err != nil {
		return nil, err
	}
	if err := in.create(); err != nil {
		in.Discard()
		return nil, DiskFailure(err)
	}
	return in, nil
}

func (in *Incoming) create() (err error) {
	in.File, err = vfs.OpenFile(filepath.Join(in.dir.Name(), in.name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return err
}

// Again starts over with an empty file, and returns the previous one, which stays readable until it is closed.
func (in *Incoming) Again() (vfs.File, error) {
	first := in.File
	if err := errors.Join(vfs.Remove(first.Name()), in.create()); err != nil {
		first.Close()
		return nil, err
	}
	return first, nil
}

// Discard removes whatever was not committed.
func (in *Incoming) Discard() {
	if in.File != nil {
		in.Close()
	}
	_ = vfs.RemoveAll(in.dir.Name()) // Sweep tries again
	in.dir.Close()
}

// Seal labels the file, makes it executable, syncs it to disk and closes it.
func (in *Incoming) Seal() error {
	return errors.Join(in.model.Stamp(in.Name()), in.Chmod(0o755), in.Sync(), in.Close())
}

// Commit moves a sealed kubelet into place, replacing any stored one of that version. The caller holds the lock.
func (in *Incoming) Commit(pin string) error {
	if pin == "" || version.Pinned(pin).Pin != pin {
		return fmt.Errorf("%q is not a full version such as v1.34.3", pin)
	}
	if err := in.model.Label(StorePath(pin)); err != nil {
		return err
	}
	dir := filepath.Join(filepath.Dir(in.dir.Name()), pin)
	if _, err := vfs.Stat(dir); err == nil {
		for _, proof := range proofs {
			if err := atomicfile.Remove(filepath.Join(dir, string(proof))); err != nil {
				return err
			}
		}
		if err := atomicfile.Commit(in.Name(), filepath.Join(dir, program)); err != nil {
			return err
		}
		return in.writeProof(dir)
	}
	if err := errors.Join(in.writeProof(in.dir.Name()), in.dir.Chmod(0o755), in.dir.Sync()); err != nil {
		return err
	}
	return atomicfile.Commit(in.dir.Name(), dir)
}

func (in *Incoming) writeProof(dir string) error {
	if in.Proof == "" {
		return nil
	}
	return vfs.WriteFile(filepath.Join(dir, string(in.Proof)), nil, 0o644)
}

// Keep copies a kubelet into the store with its mtime. If the file system supports it, they share their blocks. The caller
// holds the lock.
func (s Store) Keep(k Kubelet, pin string) error {
	from, err := vfs.Open(k.Resolved)
	if err != nil {
		return err
	}
	defer from.Close()
	in, err := s.Begin()
	if err != nil {
		return err
	}
	defer in.Discard()
	if err := in.copy(from, k.ID.Size); err != nil {
		return DiskFailure(err)
	}
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if info.Size() != k.ID.Size || !info.ModTime().Equal(k.Modified) {
		return fmt.Errorf("%s was replaced after it was checked", k.Path)
	}
	mark := filepath.Join(in.dir.Name(), keptMark)
	if err := errors.Join(vfs.SetModified(in.Name(), k.Modified), vfs.WriteFile(mark, nil, 0o644), in.Seal()); err != nil {
		return DiskFailure(err)
	}
	return in.Commit(pin)
}

func (in *Incoming) copy(from vfs.File, size int64) error {
	if unix.IoctlFileClone(int(vfs.Native(in.File).Fd()), int(vfs.Native(from).Fd())) == nil { // a reflink takes no space
		return nil
	}
	if err := in.Fits(size); err != nil {
		return err
	}
	_, err := io.Copy(in.File, from)
	return err
}

// DiskFailure rewrites a disk-full error to name the store, instead of a temporary file that the operator doesn't know.
func DiskFailure(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("the disk of %s is full: %w", paths.Store, unix.ENOSPC)
	}
	return err
}
