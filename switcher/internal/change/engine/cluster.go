package engine

import (
	"context"
	"net/http"
	"time"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// cluster drains and uncordons this node, with the kubeconfig that the switch began with.
type cluster struct {
	*Engine
	kubeconfig string
}

func (c cluster) client() (*apiserver.Client, error) {
	return c.Observer.Client(c.Observer.Launch(), c.kubeconfig)
}

func (c cluster) Drain(ctx context.Context, d state.Drain, evicted func(pod string)) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	return client.Drain(ctx, apiserver.Drain(d), c.Progress, evicted)
}

// ReleaseCordon retries for up to a minute, because after a power cut the API server may still be starting.
func (c cluster) ReleaseCordon(ctx context.Context, keep bool) error {
	const patience, pause = time.Minute, 2 * time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		if err := c.releaseCordon(ctx, keep); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (c cluster) NodeName() string { return c.Observer.NodeName(c.kubeconfig) }

func (c cluster) releaseCordon(ctx context.Context, keep bool) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	release := client.Uncordon
	if keep {
		release = client.HandOverCordon
	}
	if err := release(ctx); apiserver.Status(err) != http.StatusNotFound { // a deleted Node has no cordon
		return err
	}
	return nil
}
