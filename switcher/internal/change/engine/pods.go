package engine

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/vfs"
)

func (k kubelet) Refresh(ctx context.Context, e state.Expect) state.Expect {
	if e.Containers == nil {
		return e
	}
	if containers, err := k.Observer.Containers(ctx, e.Socket); err == nil {
		e.Containers = plan.Listed(containers)
	}
	if e.Pods == nil || len(e.Containers) == 0 {
		return e
	}
	client, err := cluster{k.Engine, e.Kubeconfig}.client()
	if err != nil {
		return e
	}
	if pods, err := client.Pods(ctx); err == nil {
		e.Pods = plan.PodsBefore(pods, time.Now())
	}
	return e
}

// awaitHousekeeping makes an empty folder among those of the pods, and waits for the kubelet to remove it as an orphan.
// That is the only sign of having processed all its pods that a kubelet gives at every log level, and without a credential.
func (k kubelet) awaitHousekeeping(ctx context.Context, kubeletDir string) error {
	marker, err := k.Observer.Roots.Entry(path.Join(kubeletDir, "pods", facts.MarkerFolder))
	if err != nil {
		return err
	}
	if err := vfs.Mkdir(marker, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	for vfs.Exists(marker) {
		select {
		case <-ctx.Done():
			_ = vfs.Remove(marker) // otherwise the next kubelet does
			return ctx.Err()
		case <-time.After(service.Poll):
		}
	}
	return nil
}
