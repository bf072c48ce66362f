package engine

import (
	"context"
	"errors"
	"path"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// kubelet implements phases.Kubelet for kubelet.service.
type kubelet struct{ *Engine }

func (k kubelet) Selected() (version.Build, error) { return k.Observer.Selection() }

func (k kubelet) InTransaction() bool { return k.Observer.Disk().Has(paths.Transaction) }

// Select writes the selection, and does nothing else.
func (e *Engine) Select(target version.Build) error {
	n, err := e.Observer.Node(&state.State{})
	if err != nil {
		return err
	}
	change, why := plan.Selection(n, target)
	if change == nil {
		return errors.New(why.Summary())
	}
	return e.Store.WithReserve(func() error { return e.Observer.Disk().Apply(*change) })
}

// Stop keeps the kubelet down until Restart, even if systemd starts the unit again.
func (k kubelet) Stop() (err error) {
	k.unpauseLoader()
	if k.resumeLoader, err = k.Store.PauseLoader(); err != nil {
		return err
	}
	return k.Systemd.Stop()
}

// Restart restarts the unit, and notes the files that its kubelet starts with.
func (e *Engine) Restart() error {
	if e.reload {
		if err := e.Systemd.Reload(); err != nil {
			return err
		}
	}
	e.unpauseLoader()
	start := e.Observer.NextStart(e.Observer.Launch())
	defer e.Observer.Room.Forget()
	if err := e.Systemd.Restart(); err != nil {
		return err
	}
	if status, err := e.Observer.Systemd.Status(nil); err == nil {
		start.Invocation = status.Invocation
		e.Store.NoteStart(start)
	}
	return nil
}

func (e *Engine) unpauseLoader() {
	if e.resumeLoader != nil {
		e.resumeLoader()
		e.resumeLoader = nil
	}
}

func (k kubelet) LastError(invocation string) string {
	return k.Observer.LastError(invocation, "")
}

func (k kubelet) Status() (service.Status, error) {
	kubelets, _, err := k.Observer.Kubelets()
	if err != nil {
		return service.Status{}, err
	}
	return k.Observer.Systemd.Status(kubelets)
}

func (k kubelet) Installed(b version.Build) bool {
	kubelets, _, _ := k.Observer.Kubelets() // a kubelet that can't be listed counts as not installed
	return kubelets.Has(b)
}

// Verify waits until the wanted kubelet has passed or failed verification.
func (e *Engine) Verify(ctx context.Context, want verify.Want) (verify.Evidence, error) {
	o, k := e.Observer, kubelet{e}
	kubelets, _, _ := o.Kubelets() // without the list, only the minor version is compared
	wanted, _ := kubelets.Get(want.Build())
	binary := binaries.Kubelets{wanted}
	binary.Probe(ctx, o.Version, want.Minor)
	l := o.Launch()
	probes := verify.Probes{
		Missing:       func(ctx context.Context) host.Missing { return o.Missing(ctx, want.Minor, l) },
		Misconfigured: o.Misconfigured, Restart: k.restartUnlessStopped,
		Status: k.Status, Follow: o.Host.Follow, Healthz: o.Host.Healthz, Version: binary[0].Version, Progress: e.Progress,
		Containers: func(ctx context.Context) ([]cri.Container, error) { return o.Host.Containers(ctx, want.Expect.Socket) },
		WhyDown:    func(pod, invocation string) string { return o.LastError(invocation, path.Base(pod)) },
		FollowLog:  o.Systemd.FollowLog, Handshake: o.Host.Handshake,
		AwaitHousekeeping: func(ctx context.Context) error { return k.awaitHousekeeping(ctx, l.KubeletDir()) },
		ManifestRemoved:   func(pod string) bool { return o.ManifestRemoved(l, want.Expect.Manifests, pod) },
	}
	if want.Expect.Kubeconfig != "" {
		probes.Lease = func(ctx context.Context) (string, error) {
			client, err := o.Client(l, want.Expect.Kubeconfig)
			if err != nil {
				return "", err
			}
			return client.LeaseRenewal(ctx)
		}
		probes.WatchPods = func(ctx context.Context, seen func([]apiserver.Pod)) error {
			client, err := o.Client(l, want.Expect.Kubeconfig)
			if err != nil {
				return err
			}
			return client.WatchPods(ctx, seen)
		}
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
	want.OwnServer = want.Expect.Containers == nil && staticpod.Find(o.Roots, l.Manifests(), staticpod.APIServer).Container(staticpod.APIServer).Name != ""
	evidence, err := verify.Kubelet(ctx, probes, want)
	evidence.Binary = facts.AsVerified(kubelets, binary[0])
	return evidence, err
}

// restartUnlessStopped leaves it to the verification to report a unit that someone has stopped.
func (k kubelet) restartUnlessStopped() error {
	if status, err := k.Status(); err != nil || status.StoppedByHand() {
		return err
	}
	return k.Restart()
}
