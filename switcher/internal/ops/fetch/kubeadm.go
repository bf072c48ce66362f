package fetch

import (
	"context"
	"fmt"
	"os"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/version"
)

// AddKubeadm downloads the kubeadm of a release into the store.
func (s Fetcher) AddKubeadm(ctx context.Context, pin string) error {
	in, err := s.Program(ctx, pin, "kubeadm")
	if err != nil {
		return err
	}
	defer in.Discard()
	return binaries.DiskFailure(in.CommitKubeadm())
}

// Program downloads a program of a release, verifies it, and asks it for its version, which no signature covers. The caller must discard it.
func (s Fetcher) Program(ctx context.Context, pin, name string) (*binaries.Incoming, error) {
	in, err := s.Observer.Store().BeginProgram(name)
	if err != nil {
		return nil, err
	}
	from := s.release(pin, name)
	if _, err = s.fetch(ctx, from, in); err == nil {
		if err = judgeProgram(head(in.File)); err != nil {
			err = fmt.Errorf("%s: %w", from, err)
		}
	}
	if err == nil {
		err = in.Seal()
	}
	if err == nil {
		err = s.checkVersion(ctx, from, in.Name())
	}
	if err != nil {
		in.Discard()
		return nil, binaries.DiskFailure(err)
	}
	return in, nil
}

func (s Fetcher) checkVersion(ctx context.Context, from source, program string) (err error) {
	var reported string
	if from.name == "kubeadm" { // it has no --version
		reported, err = s.Observer.Exec(ctx, child.Spec{Path: program, Args: []string{from.name, "version", "--output=short"}, Env: []string{}, Limit: s.Client.Patience})
	} else {
		reported, err = s.Ask(ctx, program)
	}
	if err != nil {
		return fmt.Errorf("%s does not report its version: %w", from, err)
	}
	got, _ := version.Parse(strings.TrimSpace(reported))
	if want, _ := version.Parse(from.pin); got != want {
		return from.otherVersion(fmt.Sprintf("%.40q", strings.TrimSpace(reported)))
	}
	return nil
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
	in, err := s.Observer.Store().BeginProgram("kubeadm")
	if err != nil {
		return nil
	}
	if _, err := copyRegular(kubeadm, in); err != nil || in.Seal() != nil {
		in.Discard()
		return nil
	}
	return in
}
