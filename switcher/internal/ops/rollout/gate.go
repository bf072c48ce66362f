package rollout

import (
	"context"
	"net/http"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/ops/fleet"
)

// The gate stays closed for this long before the rollout stops. A node was Ready when its switch ended, but a control plane may
// still be starting.
const nodePatience, controlPlanePatience = time.Minute, 5 * time.Minute

// gate keeps the next node from starting while the cluster is not healthy.
type gate struct {
	*Rollout
	closedSince time.Time
	// waitsFor ends the line of progress while it is closed.
	waitsFor string
	// asked is when /readyz was last asked, and unready its answer.
	asked   time.Time
	unready error
}

// causes returns what is not healthy, apart from the nodes at work, and how long to wait for it.
func (g *gate) causes(ctx context.Context, s state) (all []Failure, patience time.Duration) {
	patience = nodePatience
	closed := func(node, cause string, ofControlPlane bool) {
		all = append(all, Failure{node, exitRefused, cause})
		if ofControlPlane {
			patience = controlPlanePatience
		}
	}
	for _, n := range s.nodes {
		isControlPlane := s.isControlPlane(n)
		switch to, moved := g.moved[n.name]; {
		case !g.worked[n.name] && !isControlPlane, g.isAtWork(n.name):
		case !n.isReady() && g.worked[n.name]:
			closed(n.name, "it was upgraded, and its Node is not Ready", isControlPlane)
		case !n.isReady():
			closed(n.name, "it is a control-plane node, and its Node is not Ready", true)
		case moved && !fleet.Satisfies(n.kubelet, to):
			closed(n.name, "its Job has succeeded, but its Node shows the kubelet "+n.kubelet, isControlPlane)
		case isControlPlane:
			for _, name := range []string{etcd, apiServer} {
				is := func(c component) bool { return c.node == n.name && c.name == name }
				i := slices.IndexFunc(s.components, is)
				if i >= 0 && !s.components[i].ready || i < 0 && slices.ContainsFunc(g.initial.components, is) {
					closed(n.name, "its "+name+" is not ready", true)
				}
			}
		}
	}
	if all != nil {
		return all, patience
	}
	// This covers an etcd or an API server that is no pod of this cluster.
	if g.unready == nil || time.Since(g.asked) > 2*time.Second {
		_, g.unready = g.Cluster.Request(ctx, http.MethodGet, "/readyz", nil)
		g.asked = time.Now()
	}
	if g.unready != nil {
		closed("", "the control plane is not ready: "+g.unready.Error(), true)
	}
	return all, patience
}

// pass reports whether the gate is open. If it has been closed for too long, it adds the causes to the result.
func (g *gate) pass(ctx context.Context, s state, result *Result) bool {
	if !g.isCurrent() {
		g.closedSince = time.Time{}
		return false
	}
	causes, patience := g.causes(ctx, s)
	if lasts(causes != nil, &g.closedSince, patience) {
		result.fail(causes)
	} else if causes != nil {
		g.waitsFor = "; waiting for this to pass: " + causes[0].String()
	}
	return causes == nil
}
