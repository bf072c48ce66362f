package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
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

// Drain cordons the node, and evicts its pods until none is left or ctx ends. The error is then a Blocked, if the
// pods could be listed. No pod is evicted until a dry run shows that all can be.
// evicted is called once with each pod's namespace/name, as soon as its eviction is accepted. Pods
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
	waits       = "no pod is evicted until all can be"
	heldBack    = "no controller would recreate it or its data, so it is kept until nothing else blocks the drain"
)

// Blocked has the pods that a drain has left, by the reason why.
type Blocked map[string][]string

func (b Blocked) add(p Pod, why string) { b[why] = append(b[why], p.String()) }

// Lines has one for each reason, the causes before their consequences.
func (b Blocked) Lines() (lines []string) {
	rank := func(why string) int { return slices.Index([]string{terminating, waits, heldBack}, why) }
	for _, why := range slices.SortedFunc(maps.Keys(b), func(x, y string) int { return cmp.Or(rank(x)-rank(y), cmp.Compare(x, y)) }) {
		lines = append(lines, finding.Names(b[why])+": "+why)
	}
	return lines
}

func (b Blocked) Error() string { return strings.Join(b.Lines(), "; ") }

// round evicts the pods that may be evicted now.
func (d *drainer) round(ctx context.Context) error {
	pods, err := d.client.Pods(ctx)
	if err != nil {
		return err
	}
	d.confirm(pods)
	pods = slices.DeleteFunc(pods, func(p Pod) bool { return !p.Evictable() || p.UID == d.options.Spare && p.UID != "" })
	if len(pods) == 0 {
		return nil
	}
	left, blocked, lingers := Blocked{}, false, false
	var first, last []Pod
	for _, p := range pods {
		p.LocalData = d.client.hasLocalData(p)
		switch {
		case p.Terminating || d.accepted[p.UID]:
			left.add(p, terminating)
			lingers = lingers || p.recreated()
		// A pod matches one of the next two cases only if it has appeared or changed since the checks.
		case !p.Finished && p.Controller == "" && !d.options.Unmanaged:
			left.add(p, "it has no controller")
			blocked = true
		case p.LocalData && !d.options.LocalData:
			left.add(p, "it has emptyDir data")
			blocked = true
		case p.recreated():
			first = append(first, p)
		default:
			last = append(last, p)
		}
	}
	switch {
	case len(d.accepted) == 0 && !d.allCanGo(ctx, slices.Concat(first, last), blocked, left, waits):
	case len(first) > 0 || blocked || lingers:
		for _, p := range first {
			why, _ := d.evict(ctx, p)
			left.add(p, why)
		}
		d.evictLast(ctx, last, true, left)
	case len(d.accepted) == 0 || d.allCanGo(ctx, last, false, left, heldBack):
		d.evictLast(ctx, last, false, left)
	}
	d.progress(fmt.Sprintf("draining, pods left: %d", len(pods)))
	return left
}

// allCanGo asks with a dry run. Unless all pods can be evicted and nothing else is blocked, it says why each stays.
func (d *drainer) allCanGo(ctx context.Context, pods []Pod, blocked bool, left Blocked, others string) bool {
	refusals := d.client.askEvictions(ctx, pods, d.options.Server)
	if !blocked && errors.Join(refusals...) == nil {
		return true
	}
	for i, p := range pods {
		left.add(p, cmp.Or(whyRefused(refusals[i]), others))
	}
	return false
}

// evictLast evicts the pods that can't be recreated, until the drain is known to be blocked.
func (d *drainer) evictLast(ctx context.Context, pods []Pod, blocked bool, left Blocked) {
	for _, p := range pods {
		why := heldBack
		if !blocked {
			why, blocked = d.evict(ctx, p)
		}
		left.add(p, why)
	}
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
	return whyRefused(err), true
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
