package engine

import (
	"context"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/verify"
)

// kubelet is kubelet.service, as the phases need it.
type kubelet struct{ *Engine }

func (k kubelet) Selected() (kubever.Minor, error) { return k.Observer.Selected() }

func (k kubelet) Stop() error { return k.Systemd.Stop() }

func (k kubelet) Restart() error { return k.Systemd.Restart() }

func (k kubelet) LastError(invocation string) string { return k.Observer.Systemd.LastError(invocation) }

func (k kubelet) Status() (service.Status, error) {
	kubelets, err := k.Observer.Layout.Kubelets(k.Observer.Roots)
	if err != nil {
		return service.Status{}, err
	}
	return k.Observer.Systemd.Status(kubelets)
}

// Verify returns the full version of the wanted kubelet once that has proven itself.
func (e *Engine) Verify(ctx context.Context, want verify.Want) (string, error) {
	o := e.Observer
	binary := inventory.Kubelets{inventory.Stat(o.Roots, want.Minor, o.Layout.Path(want.Minor))}
	binary.Recall(o.Roots)
	binary.Probe(ctx, o.Version, want.Minor)
	probes := verify.Probes{Status: kubelet{e}.Status, Follow: o.Host.Follow, Healthz: o.Host.Healthz, Version: binary[0].Version, Progress: e.Progress}
	probes.Static = func(ctx context.Context) ([]string, error) {
		return o.Host.StaticContainers(ctx, want.Expect.Socket, 0)
	}
	if want.Expect.Kubeconfig != "" && probes.Version != "" {
		l := o.Launch()
		probes.Watch = func(ctx context.Context, seen func(apiserver.NodeStatus)) error {
			client, err := o.Client(l, want.Expect.Kubeconfig)
			if err != nil {
				return err
			}
			err = client.WatchNode(ctx, seen)
			if ctx.Err() == nil {
				o.ForgetClients()
			}
			return err
		}
	}
	return probes.Version, verify.Kubelet(ctx, probes, want)
}
