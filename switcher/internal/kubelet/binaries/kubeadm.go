package binaries

import (
	"path/filepath"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
)

// Kubeadm is where the store keeps one kubeadm, until an upgrade has used it.
const Kubeadm = paths.Store + "/kubeadm"

// BeginKubeadm is Begin for kubeadm, which gets the SELinux label of an ordinary program.
func (s Store) BeginKubeadm() (*Incoming, error) {
	in, err := s.Begin()
	if err == nil {
		in.model = selinux.ModelOf(s.Roots)
	}
	return in, err
}

// CommitKubeadm seals the file, and moves it into place as the store's kubeadm.
func (in *Incoming) CommitKubeadm() error {
	if err := in.Seal(); err != nil {
		return err
	}
	return atomicfile.Commit(in.Name(), filepath.Join(filepath.Dir(in.dir.Name()), filepath.Base(Kubeadm)))
}
