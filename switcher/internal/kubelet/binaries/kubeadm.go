package binaries

import (
	"path"
	"path/filepath"
	"strings"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// Kubeadm is where the store keeps one kubeadm, until an upgrade has used it.
const Kubeadm = paths.Store + "/kubeadm"

// BeginProgram is Begin for kubeadm or a component of the control plane, which gets the SELinux label of an ordinary program.
func (s Store) BeginProgram(name string) (*Incoming, error) {
	return s.begin(name, selinux.ModelOf(s.Roots))
}

// Path returns the node's path of a file that was not committed. It is there until Discard.
func (in *Incoming) Path() string {
	return path.Join(paths.Store, filepath.Base(in.dir.Name()), in.name)
}

// Discard deletes a file at the Path of an Incoming, which may be another process's.
func (s Store) Discard(file string) {
	if dir, err := s.Roots.Entry(path.Dir(file)); err == nil && strings.HasPrefix(filepath.Base(dir), scratch) {
		_ = vfs.RemoveAll(dir) // Sweep tries again
	}
}

// CommitKubeadm moves a sealed file into place as the store's kubeadm.
func (in *Incoming) CommitKubeadm() error {
	return atomicfile.Commit(in.Name(), filepath.Join(filepath.Dir(in.dir.Name()), filepath.Base(Kubeadm)))
}
