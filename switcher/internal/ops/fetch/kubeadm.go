package fetch

import (
	"context"
	"fmt"
	"os"

	"kubelet-switch/switcher/internal/kubelet/binaries"
)

// AddKubeadm downloads the kubeadm of a release into the store, and checks it against the published checksum.
func (s Fetcher) AddKubeadm(ctx context.Context, pin string) error {
	in, err := s.Observer.Store().BeginKubeadm()
	if err != nil {
		return err
	}
	defer in.Discard()
	from := s.release(pin, "kubeadm")
	s.SHA256 = "" // that is the kubelet's
	if _, err := s.fetch(ctx, from, in); err != nil {
		return binaries.DiskFailure(err)
	}
	if err := judgeProgram(head(in.File)); err != nil {
		return fmt.Errorf("%s: %w", from, err)
	}
	return binaries.DiskFailure(in.CommitKubeadm())
}

// kubeadmOfImage copies kubeadm out of a system extension, for an upgrade. It returns nil for any other file, if the image
// has no kubeadm, and if there is no room for it.
func (s Fetcher) kubeadmOfImage(image *os.File) *binaries.Incoming {
	fsType := ImageType(head(image))
	if fsType == "" {
		return nil
	}
	kubeadm, err := inImage(image, fsType, "kubeadm")
	if err != nil {
		return nil
	}
	defer kubeadm.Close()
	in, err := s.Observer.Store().BeginKubeadm()
	if err != nil {
		return nil
	}
	if _, err := copyRegular(kubeadm, in); err != nil {
		in.Discard()
		return nil
	}
	return in
}
