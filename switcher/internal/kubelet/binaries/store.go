package binaries

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/vfs"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

const (
	program = "kubelet"
	// keptMark is a file beside a copy that was stored automatically. Such a copy is removed when no longer needed.
	keptMark = "kept"
	// scratch is the name prefix of a folder that is being added or removed.
	scratch = ".scratch-"
)

// Proof is what was verified about a download. An empty file of that name is beside the stored kubelet.
type Proof string

const (
	BySignature Proof = "signature"
	ByChecksum  Proof = "checksum"
)

var proofs = []Proof{ByChecksum, BySignature}

// Store holds a node's kubelets side by side, each under its full version. A kubelet is added or removed by a
// single rename, so the store never holds half of one.
type Store struct {
	Roots paths.Roots
	Room  *headroom.Room
	// Model finds the program whose SELinux label the stored kubelets get. If it is nil, they get none.
	Model func() selinux.Model
}

func (s Store) model() selinux.Model {
	if s.Model == nil {
		return selinux.Model{}
	}
	return s.Model()
}

// StorePath returns the node's path of the stored kubelet with a full version.
func StorePath(pin string) string { return path.Join(paths.Store, pin, program) }

// List returns the stored kubelets without running them. Without permission to read the store, the list is empty.
func (s Store) List() (Kubelets, error) {
	names, err := s.Roots.List(paths.Store)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	var kubelets Kubelets
	for _, name := range names {
		if b := version.Pinned(name); b.Pin == name && s.Roots.Exists(StorePath(name)) {
			k := Stat(s.Roots, b.Minor, StorePath(name))
			k.Pin, k.Source, k.Automatic = name, FromStore, s.Roots.Exists(path.Join(paths.Store, name, keptMark))
			for _, proof := range proofs {
				if !k.Automatic && s.Roots.Exists(path.Join(paths.Store, name, string(proof))) {
					k.Proof = proof
				}
			}
			kubelets = append(kubelets, k)
		}
	}
	return kubelets, err
}

// Claim marks a kept copy as requested by the operator, so that it is not removed automatically.
func (s Store) Claim(pin string) error {
	mark, err := s.Roots.Entry(path.Join(paths.Store, pin, keptMark))
	if err != nil {
		return err
	}
	return atomicfile.Remove(mark)
}

func (s Store) Remove(pin string) error {
	dir, err := s.Roots.Entry(path.Join(paths.Store, pin))
	if err != nil {
		return err
	}
	gone := filepath.Join(filepath.Dir(dir), scratch+pin)
	if err := errors.Join(vfs.RemoveAll(gone), atomicfile.Commit(dir, gone)); err != nil {
		return err
	}
	_ = selinux.Forget(s.Roots, StorePath(pin)) // a rule for a missing file has no effect
	return vfs.RemoveAll(gone)
}

// Sweep removes the scratch folders that a killed process left. It skips empty ones, which may have just been created.
func (s Store) Sweep() {
	names, _ := s.Roots.List(paths.Store)
	for _, name := range names {
		dir, err := s.Roots.Entry(path.Join(paths.Store, name))
		if err != nil || !strings.HasPrefix(name, scratch) {
			continue
		}
		if files, _ := vfs.List(dir); len(files) == 0 {
			continue
		}
		if held, err := occupy(dir); err == nil {
			_ = vfs.RemoveAll(dir) // the next sweep tries again
			held.Close()
		}
	}
}

// occupy locks a folder until the file is closed or this process exits. It fails if the folder is already locked.
func occupy(dir string) (vfs.File, error) {
	f, err := vfs.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := f.TryLock(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// folder creates the store on a mount where programs can run, and returns its path.
func (s Store) folder() (string, error) {
	if s.Roots.NoExec(paths.Store) {
		if err := s.moveToOpt(); err != nil {
			return "", fmt.Errorf("%s is mounted noexec, so no kubelet could run from it: make it a link to a folder where programs may run (%w)", paths.Store, err)
		}
	}
	dir, err := s.Roots.Resolve(paths.Store)
	if err != nil {
		return "", err
	}
	return dir, atomicfile.MakeDir(dir)
}

func (s Store) moveToOpt() error {
	if !s.Roots.TakesPrograms(paths.OtherStore) {
		return errors.New(paths.OtherStore + " is read-only or noexec too")
	}
	link, err := s.Roots.Entry(paths.Store)
	if err != nil {
		return err
	}
	if s.Roots.Link(paths.Store) != "" {
		return errors.New("it is already a symlink to " + s.Roots.Link(paths.Store))
	}
	if err := atomicfile.Remove(link); err != nil { // fails unless the folder is empty
		return err
	}
	return atomicfile.Symlink(paths.OtherStore, link)
}
