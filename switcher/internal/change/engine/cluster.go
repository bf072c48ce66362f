package engine

import (
	"context"
	"net/http"
	"time"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// cluster moves this node's pods, with the credential that a switch began with.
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

// ReleaseCordon waits a while for the API server, which after a power cut may be starting too.
func (c cluster) ReleaseCordon(ctx context.Context, keep bool) error {
	const patience, pause = time.Minute, 2 * time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(pause) {
		if err := c.releaseCordon(ctx, keep); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (c cluster) NodeName() string {
	client, err := c.client()
	if err != nil {
		return ""
	}
	return client.NodeName
}

func (c cluster) releaseCordon(ctx context.Context, keep bool) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	release := client.Uncordon
	if keep {
		release = client.HandOverCordon
	}
	if err := release(ctx); apiserver.Status(err) != http.StatusNotFound { // a Node that is gone has no cordon
		return err
	}
	return nil
}
