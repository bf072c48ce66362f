package apiserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubever"
)

// Drain says which pods may be evicted.
type Drain struct {
	Unmanaged bool // those with no controller too
	LocalData bool // those with an emptyDir too
	Server    kubever.Minor
}

// Drain cordons the node, and evicts its pods until none is left or ctx ends. The error then names
// each pod that stayed, and why.
func (c *Client) Drain(ctx context.Context, d Drain, progress func(string)) error {
	const longestPause = 5 * time.Second // as kubectl
	var left error
	cordoned := false
	for pause := time.Second / 2; ; pause = min(2*pause, longestPause) {
		var err error
		if !cordoned {
			err = c.Cordon(ctx)
			cordoned = err == nil
		}
		if err == nil {
			if err = c.evictAll(ctx, d, progress); err == nil {
				return nil
			}
		}
		if ctx.Err() == nil || left == nil { // a round cut short knows less than the one before
			left = err
		}
		select {
		case <-ctx.Done():
			return left
		case <-time.After(pause):
		}
	}
}

func (c *Client) evictAll(ctx context.Context, d Drain, progress func(string)) error {
	pods, err := c.Pods(ctx)
	if err != nil {
		return err
	}
	var left []string
	for _, p := range pods {
		why := "it is still terminating"
		switch {
		case !p.Evictable():
			continue
		case p.Terminating:
		// These two came after the checks.
		case !p.Finished && p.Controller == "" && !d.Unmanaged:
			why = "it has no controller"
		case !p.Finished && p.EmptyDir && !d.LocalData:
			why = "it has emptyDir data"
		default:
			if err := c.Evict(ctx, p, d.Server); err != nil {
				why = err.Error()
			}
		}
		left = append(left, fmt.Sprintf("pod %s: %s", p, why))
	}
	if len(left) == 0 {
		return nil
	}
	progress(fmt.Sprintf("draining, pods left: %d", len(left)))
	return errors.New(strings.Join(left, "; "))
}
