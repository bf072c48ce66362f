package facts

import (
	"context"
	"slices"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/cri"
)

func (o *Observer) signals(ctx context.Context, n Node) map[string]headroom.Amount {
	var imageFS string
	if socket, ok := cri.Socket(n.Launch.Endpoint()); ok && n.ContainersUnknown == "" {
		imageFS = o.Host.ImageFS(ctx, socket)
	}
	signals := o.Room.Signals(n.Current(), n.Launch.KubeletDir(), imageFS)
	signals["pid.available"] = headroom.Amount{Free: n.Host.Capacity["pid"] - n.Host.Tasks, Capacity: n.Host.Capacity["pid"]}
	return signals
}

// Launches returns those that the running kubelet may have started with: the one on disk, and the newest last good one.
func (n Node) Launches() []launch.Launch {
	if len(n.Good) == 0 {
		return []launch.Launch{n.Launch}
	}
	return []launch.Launch{n.Launch, n.Good[len(n.Good)-1].Launch}
}

// AskTLS sets n.ServesTLS. It comes after ReadGood, since an edit may have moved the port.
func (o *Observer) AskTLS(ctx context.Context, n *Node) {
	n.ServesTLS = !n.Running().IsZero() && slices.ContainsFunc(n.Launches(), func(l launch.Launch) bool {
		return l.TLSAddress() != "" && o.Host.Handshake(ctx, l.TLSAddress()) == nil
	})
}

// ManifestRemoved reports whether a static pod has a manifest in none of some staticPodPaths. With none it is not known.
func (o *Observer) ManifestRemoved(l launch.Launch, staticPodPaths []string, pod string) bool {
	return len(staticPodPaths) > 0 && !slices.ContainsFunc(staticPodPaths, func(dir string) bool {
		return launch.MayHaveManifest(o.Roots, dir, pod, nodeName(l))
	})
}
