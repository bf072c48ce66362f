package switcher

import (
	"context"
	"errors"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/host"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/phases"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/verify"
)

// advance takes st.Current to its end on this machine. The command, the worker, the boot and the hooks all come here.
func (m *machine) advance(ctx context.Context, st *state.State, resumed bool) (*state.Record, error) {
	s := phases.Switch{
		State: st, Store: m.store, Disk: m.disk, Kubelet: kubeletUnit{m}, Cluster: cluster{m, st.Current.Kubeconfig},
		Workload: func() string { return m.workload(m.launch()) },
		Announce: m.announce, Progress: m.Progress, Boot: host.BootID(), Resumed: resumed,
	}
	r, err := s.Advance(ctx)
	if err != nil {
		return nil, err
	}
	m.unguardBoot()
	if m.live && m.roots.Exists(paths.Notice) {
		m.refreshNotice(context.WithoutCancel(ctx))
	}
	return r, nil
}

// launch is how the kubelet would be started now, by the files alone.
func (m *machine) launch() launch.Launch {
	unit, _ := launch.ReadUnit(m.roots) // one that can't be read gives the kubelet's defaults
	return launch.Resolve(m.roots, unit)
}

// kubeletUnit is kubelet.service, as the phases need it.
type kubeletUnit struct{ m *machine }

func (u kubeletUnit) Selected() (Minor, error) {
	selected, why := selection(u.m.roots, u.m.launch().LookupEnv)
	if selected.IsZero() {
		return selected, errors.New(why.Summary())
	}
	return selected, nil
}

func (u kubeletUnit) Status() (service.Status, error) {
	kubelets, err := inventory.Scan(u.m.roots)
	if err != nil || u.m.systemd == nil {
		return service.Status{}, err
	}
	return u.m.systemd.Status(kubelets)
}

func (u kubeletUnit) Stop() error { return u.m.systemd.Stop() }

func (u kubeletUnit) Restart() error { return u.m.systemd.Restart() }

func (u kubeletUnit) LastError(invocation string) string { return service.LastError(invocation) }

func (u kubeletUnit) Verify(ctx context.Context, want verify.Want) (string, error) {
	k := inventory.Kubelets{inventory.Stat(u.m.roots, want.Minor)}
	k.Recall(u.m.roots)
	k.Probe(ctx, want.Minor)
	n := verify.Node{Status: u.Status, Version: k[0].Version, Progress: u.m.Progress}
	n.Static = func(ctx context.Context) ([]string, error) { return cri.StaticContainers(ctx, want.Expect.Socket, 0) }
	if want.Expect.Kubeconfig != "" && n.Version != "" {
		l := u.m.launch()
		n.Watch = func(ctx context.Context, seen func(apiserver.Node)) error {
			client, err := u.m.client(l, want.Expect.Kubeconfig)
			if err == nil {
				err = client.WatchNode(ctx, func(node apiserver.Node) { u.m.apiAway = false; seen(node) })
			}
			if ctx.Err() == nil { // the kubelet may have renewed its certificate since
				clear(u.m.clients)
				u.m.apiAway = true
			}
			return err
		}
	}
	return n.Version, verify.Kubelet(ctx, n, want)
}

// cluster moves this node's pods, with the credential that a switch began with.
type cluster struct {
	m          *machine
	kubeconfig string
}

func (c cluster) Drain(ctx context.Context, d apiserver.Drain) error {
	client, err := c.m.client(c.m.launch(), c.kubeconfig)
	if err != nil {
		return err
	}
	return client.Drain(ctx, d, c.m.Progress)
}

// Uncordon waits a while for the API server, which after a power cut may be starting too.
func (c cluster) Uncordon(ctx context.Context) error {
	const patience, pause = time.Minute, 2 * time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		if err := c.uncordon(ctx); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (c cluster) uncordon(ctx context.Context) error {
	client, err := c.m.client(c.m.launch(), c.kubeconfig)
	if err != nil {
		return err
	}
	return client.Uncordon(ctx)
}
