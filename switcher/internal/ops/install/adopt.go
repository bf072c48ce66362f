package install

import (
	"context"
	"fmt"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/version"
)

// keepOwn stores the kubelet that the unit starts without a loader, and returns its build. If an update has replaced that
// binary, it stores the running one instead, because the update was never checked.
func (w *work) keepOwn(ctx context.Context, e *engine.Engine, n facts.Node) version.Build {
	k := n.System
	if p := n.Unit.Process; n.Unit.State == service.Running && p.Pin != "" && p.Pin != k.Pin {
		k = e.RunningFile(ctx, n)
	}
	// With a transient /etc, each boot has the image's selection again. A new image's kubelet must still be checked.
	if last := n.State.Verified.Stored(); distro.FromImage(w.disk.Roots) && n.Running().IsZero() && n.Kubelets.Of(binaries.FromStore).Has(last) {
		return last
	}
	own := version.Pinned(n.Kubelets.PinOf(k))
	if k.Problem != "" || own.IsZero() {
		return version.Build{}
	}
	stored := n.Kubelets.Of(binaries.FromStore)
	stored.Probe(ctx, e.Observer.Version, own.Minor)
	if stored.Has(own) {
		return own
	}
	w.add(binaries.StorePath(own.Pin), func() error {
		e.Progress("copying " + k.Path + " to the store")
		if err := e.Observer.Store().Keep(k, own.Pin); err != nil {
			return err
		}
		copied := binaries.Kubelets{binaries.Stat(w.disk.Roots, own.Minor, binaries.StorePath(own.Pin))}
		copied.Probe(ctx, e.Observer.Version, own.Minor)
		if copied[0].Problem != "" {
			_ = e.Observer.Store().Remove(own.Pin) // at worst it shows as broken
			return fmt.Errorf("a copy of %s %s", k.Path, copied[0].Problem)
		}
		return nil
	})
	return own
}
