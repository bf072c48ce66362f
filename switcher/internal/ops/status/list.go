package status

import (
	"cmp"
	"context"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Listing is the installed kubelets, in version order.
type Listing struct {
	Kubelets   []Kubelet        `json:"kubelets"`
	APIServers []version.Server `json:"apiServers"`
	// Latest is a kubelet that is allowed and newer than the selected one, if there is one.
	Latest version.Minor `json:"latest"`
	// Findings say why no kubelet is selected, or why the skew is not known.
	Findings []finding.Finding `json:"findings"`
	// HowToGet is the command that installs a kubelet on this node. It is empty if a missing kubelet is not the problem.
	HowToGet string `json:"-"`
}

// Kubelet is one installed binary. Running and Allowed are nil when unknown.
type Kubelet struct {
	Minor   version.Minor `json:"minor"`
	Version string        `json:"version"`
	Path    string        `json:"path"`
	// Source is package, system or store.
	Source string `json:"source"`
	// Proof is signature or checksum for a kubelet that was downloaded, and otherwise empty.
	Proof    binaries.Proof `json:"proof"`
	Selected bool           `json:"selected"`
	Running  *bool          `json:"running"`
	Allowed  *bool          `json:"allowed"`
	// Reason says why Allowed is not true.
	Reason string `json:"reason"`
}

// List returns the installed kubelets. It works without the API server, and without root.
func List(ctx context.Context, o *facts.Observer, servers []version.Server) (Listing, error) {
	n, err := lookOver(ctx, o, &state.State{}, facts.Questions{Servers: servers})
	if err != nil {
		return Listing{}, err
	}
	l := Listing{Kubelets: []Kubelet{}, APIServers: append([]version.Server{}, n.Cluster.Servers...), Latest: newer(n), Findings: unjudged(n)}
	if !n.Control.Own || n.Unselected.ID == finding.NotInstalled {
		l.HowToGet = n.Layout.Command(distro.InstallKubelet, version.Minor{})
	}
	l.Findings = append(l.Findings, controlFindings(n)...)
	l.Findings = append(l.Findings, append(oldPatch(n), unasked(n)...)...)
	if n.Selected.IsZero() {
		l.Findings = append(l.Findings, n.Unselected)
	} else if _, installed := n.Kubelets.Find(n.Selected); !installed {
		l.Findings = append(l.Findings, missing(n)...)
	}
	for _, k := range n.Kubelets {
		if repeats(n, k) {
			continue
		}
		row := Kubelet{Minor: k.Minor, Version: cmp.Or(k.Version, k.Pin), Path: k.Path, Source: string(k.Source), Proof: k.Proof, Selected: k.Build() == n.Selection()}
		if n.Unit.State != service.Unknown {
			row.Running = new(!n.Running().IsZero() && n.CurrentBuild() == k.Build())
		}
		switch {
		case k.NoAnswer:
			row.Reason = k.Problem
		case k.Problem != "":
			row.Allowed, row.Reason = new(false), k.Problem
		case len(n.Cluster.Servers) == 0:
			row.Reason = cmp.Or(n.Cluster.Unreachable, "this node has not joined a cluster")
		default:
			fit, reason := version.Judge(k.Minor, n.Cluster.Servers)
			row.Allowed, row.Reason = new(fit == version.OK), reason
		}
		row.Reason = o.Hide(row.Reason)
		l.Kubelets = append(l.Kubelets, row)
	}
	l.Findings = finding.Hide(l.Findings, o.Hide)
	return l, nil
}

// unasked returns at most one finding that says why kubelets' versions are not known.
func unasked(n facts.Node) []finding.Finding {
	for _, k := range n.Kubelets {
		if k.Unasked != "" && k.Version == "" {
			return []finding.Finding{finding.Unverified.Warning(k.Path + " " + k.Unasked).WithHint(headroom.Hint)}
		}
	}
	return nil
}

// repeats reports whether another row already shows this kubelet. A stored copy and its original need only one row.
func repeats(n facts.Node, k binaries.Kubelet) bool {
	stored, _ := n.Kubelets.Get(k.Build())
	packaged, _ := n.Kubelets.Get(version.Build{Minor: k.Minor})
	mereCopy := stored.Automatic && stored.Problem == ""
	switch {
	case k.Source == binaries.FromSystem:
		return stored.Source == binaries.FromStore && !mereCopy
	case k.Pin != "" && k.Pin == n.System.Pin:
		return mereCopy
	}
	return mereCopy && k.Twin(packaged) && k.Build() != n.Selection() && k.Build() != n.CurrentBuild()
}

// lookOver observes the node and the cluster, and gets the version of every kubelet.
func lookOver(ctx context.Context, o *facts.Observer, st *state.State, q facts.Questions) (facts.Node, error) {
	n, err := o.Node(st)
	if err != nil {
		return n, err
	}
	for _, k := range n.Kubelets {
		q.Versions = append(q.Versions, k.Minor)
	}
	o.Ask(ctx, &n, q)
	n.Kubelets.Remember(o.Roots)
	return n, ctx.Err()
}

// newer returns the newest allowed kubelet, if that is newer than the selected one.
func newer(n facts.Node) version.Minor {
	if newest, _ := plan.Newest(n); n.Selected.Before(newest) {
		return newest
	}
	return version.Minor{}
}
