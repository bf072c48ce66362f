package switcher

import (
	"cmp"
	"context"
	"sync"

	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// Listing is the installed kubelets, in version order.
type Listing struct {
	Kubelets   []Kubelet `json:"kubelets"`
	APIServers []Server  `json:"apiServers"`
	// Latest is a kubelet that is allowed and newer than the selected one, if there is one.
	Latest Minor `json:"latest"`
	// Findings say why no kubelet is selected, or why the skew is not known.
	Findings []Finding `json:"findings"`
}

// Kubelet is one installed binary. Running and Allowed are nil when unknown.
type Kubelet struct {
	Minor    Minor  `json:"minor"`
	Version  string `json:"version"`
	Path     string `json:"path"`
	Selected bool   `json:"selected"`
	Running  *bool  `json:"running"`
	Allowed  *bool  `json:"allowed"`
	// Reason says why Allowed is not true.
	Reason string `json:"reason"`
}

// List works without the API server, and without root.
func List(ctx context.Context, o Options) (Listing, error) {
	m, err := open(o)
	if err != nil {
		return Listing{}, err
	}
	defer m.close()
	n, err := m.survey(ctx, &state.State{}, questions{})
	if err != nil {
		return Listing{}, err
	}
	l := Listing{Kubelets: []Kubelet{}, APIServers: append([]Server{}, n.Cluster.Servers...), Latest: newer(n), Findings: unjudged(n)}
	if n.Selected.IsZero() {
		l.Findings = append(l.Findings, n.Unselected)
	} else if _, installed := n.Kubelets.Find(n.Selected); !installed {
		l.Findings = append(l.Findings, checks.Installed(n.Node, kubever.Version{Minor: n.Selected})...)
	}
	for _, k := range n.Kubelets {
		row := Kubelet{Minor: k.Minor, Version: k.Version, Path: k.Path, Selected: k.Minor == n.Selected}
		if n.Unit.State != service.Unknown {
			row.Running = new(running(n) == k.Minor)
		}
		switch {
		case k.Problem != "":
			row.Allowed, row.Reason = new(false), k.Problem
		case len(n.Cluster.Servers) == 0:
			row.Reason = cmp.Or(n.Cluster.Unreachable, "this node has not joined a cluster")
		default:
			verdict, reason := kubever.Judge(k.Minor, n.Cluster.Servers)
			row.Allowed, row.Reason = new(verdict == kubever.OK), reason
		}
		l.Kubelets = append(l.Kubelets, row)
	}
	return l, nil
}

// survey observes the node with the version of every kubelet, and the cluster.
func (m *machine) survey(ctx context.Context, st *state.State, q questions) (node, error) {
	n, err := m.observe(st)
	if err != nil {
		return n, err
	}
	var wg sync.WaitGroup
	kubelets := n.Kubelets
	wg.Go(func() { kubelets.Probe(ctx, kubelets.Minors()...) })
	n.Cluster = m.ask(ctx, n, q)
	wg.Wait()
	n.Kubelets.Remember(m.roots)
	return n, ctx.Err()
}

// running is the kubelet that runs well, if there is one.
func running(n node) Minor {
	if n.Unit.State != service.Running {
		return Minor{}
	}
	return n.Unit.Process.Minor
}

// newer returns the newest allowed kubelet, if that is newer than the selected one.
func newer(n node) Minor {
	if newest, _ := checks.Newest(n.Node); n.Selected.Before(newest) {
		return newest
	}
	return Minor{}
}
