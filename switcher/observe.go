package switcher

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"time"

	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/host"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/snapshot"
	"kubelet-switch/switcher/internal/state"
)

// node is what was observed, and the unit from which its Launch can be worked out again.
type node struct {
	checks.Node
	unit launch.Unit
}

// observe reads what is cheap: the files and the unit. It runs no kubelet, and sends no request.
func (m *machine) observe(st *state.State) (n node, err error) {
	n.Now, n.State = time.Now(), st
	if n.Kubelets, err = inventory.Scan(m.roots); err != nil {
		return n, err
	}
	n.Kubelets.Recall(m.roots)
	if _, err := m.roots.Read(paths.Sysconfig); errors.Is(err, fs.ErrPermission) {
		return n, err
	}
	n.unit, err = launch.ReadUnit(m.roots)
	if m.systemd != nil {
		loaded, loadErr := m.systemd.Definition()
		if loadErr != nil {
			return n, loadErr
		}
		if readable := err == nil; len(loaded.Command) > 0 {
			n.unit, n.StaleUnit = loaded.Locate(n.unit)
			n.StaleUnit = n.StaleUnit && readable
		}
		n.Unit, err = m.systemd.Status(n.Kubelets)
	}
	if err != nil {
		return n, err
	}
	n.Launch = launch.Resolve(m.roots, n.unit)
	n.Selected, n.Unselected = selection(m.roots, n.Launch.LookupEnv)
	n.Joined = m.roots.Exists(flagPath(n.Launch, "config", paths.KubeletConfig)) || m.roots.Exists(flagPath(n.Launch, "kubeconfig", paths.Kubeconfig))
	return n, nil
}

// flagPath returns the path in a flag. A relative one is from /, where systemd starts the kubelet.
func flagPath(l launch.Launch, flag, fallback string) string {
	return path.Join("/", cmp.Or(l.Get(flag, "").Value, fallback))
}

func kubeletDir(l launch.Launch) string { return flagPath(l, "root-dir", paths.KubeletDir) }

// observeHost adds what only the running system can tell.
func (m *machine) observeHost(ctx context.Context, n *node) {
	if !m.live {
		return
	}
	n.Pending = snapshot.Next()
	if !n.Joined {
		return
	}
	var cgroups []string
	for _, s := range checks.ReservedCgroups(n.Launch) {
		cgroups = append(cgroups, s.Value)
	}
	n.Host = new(host.Read(kubeletDir(n.Launch), cgroups...))
	n.Checkpoints, _ = m.disk.Checkpoints(kubeletDir(n.Launch)) // a switch reads them again, and minds the error
	if socket, ok := cri.Socket(checks.Endpoint(n.Launch)); ok {
		n.Runtime = new(cri.Ask(ctx, socket))
	}
}
