package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/version"
)

// Drain says which pods may be evicted.
type Drain struct {
	Unmanaged bool // also evict pods with no controller
	LocalData bool // also evict pods with an emptyDir
	Server    version.Minor
	// Spare is the UID of a pod that is not evicted: the pod that requested the drain.
	Spare string
}

// Drain cordons the node, and evicts its pods until none is left or ctx ends. The error then names each remaining pod,
// and why it remains. evicted is called once with each pod's namespace/name, as soon as its eviction is accepted. Pods
// that no controller would recreate, or that would lose data, are evicted last, and only if nothing is known to block
// any of them.
func (c *Client) Drain(ctx context.Context, d Drain, progress func(string), evicted func(pod string)) error {
	const longestPause = 5 * time.Second // the same as kubectl
	run := drainer{client: c, options: d, progress: progress, evicted: evicted, accepted: map[string]bool{}}
	var left error
	cordoned := false
	for pause := time.Second / 2; ; pause = min(2*pause, longestPause) {
		var err error
		if !cordoned {
			err = c.Cordon(ctx)
			cordoned = err == nil
		}
		if err == nil {
			if err = run.round(ctx); err == nil {
				return nil
			}
		}
		if ctx.Err() == nil || left == nil { // an interrupted round has a less useful error than the previous one
			left = err
		}
		select {
		case <-ctx.Done():
			return left
		case <-time.After(pause):
		}
	}
}

// drainer holds the state of one drain.
type drainer struct {
	client            *Client
	options           Drain
	progress, evicted func(string)
	// accepted holds the UIDs of the evicted pods. The server's cache may not show them as terminating yet.
	accepted map[string]bool
	// unanswered lists the pods whose eviction request got no answer, but may have been accepted.
	unanswered []Pod
}

// Why a pod is still there.
const (
	terminating = "it is still terminating"
	heldBack    = "no controller would recreate it or its data, so it is kept until nothing else blocks the drain"
)

func stays(p Pod, why string) string { return fmt.Sprintf("pod %s: %s", p, why) }

// round evicts the pods that may be evicted now. Its error names the pods that are left.
func (d *drainer) round(ctx context.Context) error {
	pods, err := d.client.Pods(ctx)
	if err != nil {
		return err
	}
	d.confirm(pods)
	var left []string
	var last []Pod
	blocked := false
	for _, p := range pods {
		var why string
		switch {
		case !p.Evictable() || p.UID == d.options.Spare && p.UID != "":
			continue
		case p.Terminating || d.accepted[p.UID]:
			why, blocked = terminating, blocked || p.recreated()
		// A pod matches one of the next two cases only if it appeared after the preflight checks.
		case !p.Finished && p.Controller == "" && !d.options.Unmanaged:
			why, blocked = "it has no controller", true
		case !p.Finished && p.EmptyDir && !d.options.LocalData:
			why, blocked = "it has emptyDir data", true
		case p.recreated():
			why, _ = d.evict(ctx, p)
			blocked = true
		default:
			last = append(last, p)
			continue
		}
		left = append(left, stays(p, why))
	}
	left = append(left, d.evictLast(ctx, last, blocked)...)
	if len(left) == 0 {
		return nil
	}
	d.progress(fmt.Sprintf("draining, pods left: %d", len(left)))
	return errors.New(strings.Join(left, "; "))
}

// evictLast evicts the pods that can't be recreated, unless the drain is known to be blocked. It returns why each pod
// is still there.
func (d *drainer) evictLast(ctx context.Context, pods []Pod, blocked bool) (left []string) {
	refusals := map[string]string{}
	if !blocked {
		for _, p := range pods {
			err := d.client.evict(ctx, p, d.options.Server, dryRun)
			if err != nil && Status(err) != http.StatusNotFound {
				refusals[p.UID], blocked = err.Error(), true
			}
		}
	}
	for _, p := range pods {
		why, refused := refusals[p.UID]
		switch {
		case refused:
		case blocked:
			why = heldBack
		default:
			why, blocked = d.evict(ctx, p)
		}
		left = append(left, stays(p, why))
	}
	return left
}

// evict requests a pod's eviction. It returns why the pod is still there, and whether the eviction failed.
func (d *drainer) evict(ctx context.Context, p Pod) (why string, failed bool) {
	if ctx.Err() != nil {
		return "the drain ended before this pod was evicted", true
	}
	// Don't cancel the request: it could still evict the pod, and the eviction would never be reported.
	err := d.client.evict(context.WithoutCancel(ctx), p, d.options.Server, forReal)
	status := Status(err)
	switch {
	case err == nil:
		d.accept(p)
		return terminating, false
	case status == http.StatusNotFound:
		return terminating, false
	case status == 0 || status == http.StatusGatewayTimeout:
		d.unanswered = append(d.unanswered, p)
	}
	return err.Error(), true
}

func (d *drainer) accept(p Pod) {
	if !d.accepted[p.UID] {
		d.accepted[p.UID] = true
		d.evicted(p.String())
	}
}

// confirm treats an unanswered eviction as accepted once its pod is terminating or gone.
func (d *drainer) confirm(pods []Pod) {
	for _, asked := range d.unanswered {
		if !slices.ContainsFunc(pods, func(p Pod) bool { return p.UID == asked.UID && !p.Terminating }) {
			d.accept(asked)
		}
	}
}
