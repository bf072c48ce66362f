package report

import (
	"cmp"
	"context"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/layout"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// Listing is the installed kubelets, in version order.
type Listing struct {
	Kubelets   []Kubelet        `json:"kubelets"`
	APIServers []kubever.Server `json:"apiServers"`
	// Latest is a kubelet that is allowed and newer than the selected one, if there is one.
	Latest kubever.Minor `json:"latest"`
	// Findings say why no kubelet is selected, or why the skew is not known.
	Findings []finding.Finding `json:"findings"`
	// HowToGet is the command that installs a kubelet on this node.
	HowToGet string `json:"-"`
}

// Kubelet is one installed binary. Running and Allowed are nil when unknown.
type Kubelet struct {
	Minor    kubever.Minor `json:"minor"`
	Version  string        `json:"version"`
	Path     string        `json:"path"`
	Selected bool          `json:"selected"`
	Running  *bool         `json:"running"`
	Allowed  *bool         `json:"allowed"`
	// Reason says why Allowed is not true.
	Reason string `json:"reason"`
}

// List works without the API server, and without root.
func List(ctx context.Context, o *observe.Observer, servers []kubever.Server) (Listing, error) {
	n, err := survey(ctx, o, &state.State{}, observe.Questions{Servers: servers})
	if err != nil {
		return Listing{}, err
	}
	l := Listing{Kubelets: []Kubelet{}, APIServers: append([]kubever.Server{}, n.Cluster.Servers...), Latest: newer(n), Findings: unjudged(n)}
	l.HowToGet = n.Layout.Command(layout.InstallKubelet, kubever.Minor{})
	if n.Selected.IsZero() {
		l.Findings = append(l.Findings, n.Unselected)
	} else if _, installed := n.Kubelets.Find(n.Selected); !installed {
		l.Findings = append(l.Findings, plan.Installed(n, kubever.Version{Minor: n.Selected})...)
	}
	for _, k := range n.Kubelets {
		row := Kubelet{Minor: k.Minor, Version: k.Version, Path: k.Path, Selected: k.Minor == n.Selected}
		if n.Unit.State != service.Unknown {
			row.Running = new(n.Running() == k.Minor)
		}
		switch {
		case k.Silent:
			row.Reason = k.Problem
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
func survey(ctx context.Context, o *observe.Observer, st *state.State, q observe.Questions) (observe.Node, error) {
	n, err := o.Node(st)
	if err != nil {
		return n, err
	}
	q.Versions = n.Kubelets.Minors()
	o.Ask(ctx, &n, q)
	n.Kubelets.Remember(o.Roots)
	return n, ctx.Err()
}

// newer returns the newest allowed kubelet, if that is newer than the selected one.
func newer(n observe.Node) kubever.Minor {
	if newest, _ := plan.Newest(n); n.Selected.Before(newest) {
		return newest
	}
	return kubever.Minor{}
}
