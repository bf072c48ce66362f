package facts

import (
	"context"
	"errors"
	"net/netip"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
)

// Host provides the facts that only a running machine has: about its kernel, its runtime and its boots.
type Host interface {
	Facts(kubeletDir string, cgroups ...string) *host.Facts
	Runtime(ctx context.Context, socket string) *cri.Runtime
	Containers(ctx context.Context, socket string) ([]cri.Container, error)
	ImageFS(ctx context.Context, socket string) string
	HasImage(ctx context.Context, socket, image string) (bool, error)
	PullImage(ctx context.Context, socket, image string) error
	Healthz(ctx context.Context, url string) error
	Handshake(ctx context.Context, address string) error
	MissingNetwork(listens []netip.Addr, hasCluster bool) host.Missing
	Follow(service.Process) service.Followed
	BootID() string
	BootedSnapshot() uint64
	PendingSnapshot() *distro.Pending
	// MissingHooks lists the hooks and units that guard updates and boots, but are not installed or enabled.
	MissingHooks() []string
}

// Live is the machine that this process runs on.
type Live struct{ distro.Layout }

func (l Live) Facts(kubeletDir string, cgroups ...string) *host.Facts {
	f := host.Read(kubeletDir, cgroups...)
	if selinux.Enforcing() {
		f.Starts, f.OwnStart = l.starts()
	}
	return &f
}

func (Live) Runtime(ctx context.Context, socket string) *cri.Runtime {
	return new(cri.Ask(ctx, socket))
}

func (Live) Containers(ctx context.Context, socket string) ([]cri.Container, error) {
	return cri.Containers(ctx, socket)
}

func (Live) ImageFS(ctx context.Context, socket string) string { return cri.ImageFS(ctx, socket) }

func (Live) HasImage(ctx context.Context, socket, image string) (bool, error) {
	return cri.HasImage(ctx, socket, image)
}

func (Live) PullImage(ctx context.Context, socket, image string) error {
	return cri.Pull(ctx, socket, image)
}

func (Live) Healthz(ctx context.Context, url string) error { return host.Healthz(ctx, url) }

func (Live) Handshake(ctx context.Context, address string) error { return host.Handshake(ctx, address) }

func (Live) MissingNetwork(listens []netip.Addr, hasCluster bool) host.Missing {
	return host.MissingNetwork(listens, hasCluster)
}

func (Live) Follow(p service.Process) service.Followed { return p }

func (Live) BootID() string { return host.BootID() }

func (l Live) MissingHooks() []string {
	var missing []string
	for _, h := range l.Hooks() {
		if paths.Host.Exists(h.Caller) && !paths.Host.Exists(h.Path) {
			missing = append(missing, h.Path)
		}
	}
	for _, unit := range units.Guards {
		if !units.Enabled(edits.Disk{Roots: paths.Host}, unit) {
			missing = append(missing, unit)
		}
	}
	return missing
}

// Offline is the host of a tree or a snapshot, where nothing runs and so nothing is known.
type Offline struct{}

func (Offline) Facts(string, ...string) *host.Facts          { return nil }
func (Offline) Runtime(context.Context, string) *cri.Runtime { return nil }
func (Offline) ImageFS(context.Context, string) string       { return "" }
func (Offline) Healthz(context.Context, string) error        { return errors.ErrUnsupported }
func (Offline) Handshake(context.Context, string) error      { return errors.ErrUnsupported }
func (Offline) Follow(p service.Process) service.Followed    { return p }
func (Offline) BootID() string                               { return "" }
func (Offline) BootedSnapshot() uint64                       { return 0 }
func (Offline) PendingSnapshot() *distro.Pending             { return nil }
func (Offline) MissingHooks() []string                       { return nil }

func (Offline) MissingNetwork([]netip.Addr, bool) host.Missing { return host.Missing{} }

func (Offline) HasImage(context.Context, string, string) (bool, error) {
	return false, errors.ErrUnsupported
}

func (Offline) PullImage(context.Context, string, string) error { return errors.ErrUnsupported }

func (Offline) Containers(context.Context, string) ([]cri.Container, error) {
	return nil, errors.ErrUnsupported
}
