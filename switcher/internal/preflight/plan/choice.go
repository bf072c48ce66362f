package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

const latest = "latest"

// Goal is what was asked for: a rollback, a version or, if neither is set, the selected kubelet.
type Goal struct {
	Version  string
	Rollback bool
	// AsWritten resolves a minor to the build that the selection file names, not to the newest build of that minor.
	AsWritten bool `json:",omitempty"`
	// Restart starts the target even if it is already running, or was stopped.
	Restart bool
	// Exact is one build, in place of a version. System means that it is the distribution's only kubelet, which may be broken.
	Exact  version.Build `json:",omitzero"`
	System bool          `json:",omitempty"`
	// LastGood restores the last good configuration.
	LastGood bool `json:",omitempty"`
	// KeepArguments leaves a change of the unit's own ExecStart for a later start.
	KeepArguments bool `json:",omitempty"`
	// After asks about the switch as it would be after kubeadm's step. Such a plan is only a check.
	After *Kubeadm `json:"-"`
}

// Kubeadm is what kubeadm's step is expected to change.
type Kubeadm struct {
	Files facts.Edits
	// Server is the new version of this node's API server, if it has one. With AllServers, the others count as upgraded too.
	Server     version.Build
	AllServers bool
}

// Servers returns the API servers after the step.
func (k *Kubeadm) Servers(n facts.Node) []version.Server {
	servers := slices.Clone(n.Cluster.Servers)
	for i, s := range servers {
		if k != nil && !k.Server.IsZero() && (k.AllServers || n.ControlPlane.IsOwn(s, servers)) {
			servers[i] = version.Server{Address: s.Address, Version: k.Server.Pin, Minor: k.Server.Minor}
		}
	}
	return servers
}

// RenewsArguments reports whether the switch also applies a change of the unit's own ExecStart.
func (g Goal) RenewsArguments(n facts.Node) bool {
	return n.Control.Renewed != nil && !g.KeepArguments && !g.Rollback && !g.AsWritten && !g.LastGood
}

// Text returns the version without a "kubelet" prefix.
func (g Goal) Text() string { return strings.TrimPrefix(g.Version, "kubelet") }

// IsLatest reports whether the goal is "latest", which depends on the versions of the API servers.
func (g Goal) IsLatest() bool { return g.Version == latest }

// Named returns the version that the goal names, if it names one.
func (g Goal) Named() (version.Version, error) {
	if g.Version == "" || g.Version == latest {
		return version.Version{}, nil
	}
	v, err := version.Parse(g.Text())
	if err != nil {
		return v, fmt.Errorf("%q is not a version such as 1.33, v1.33, kubelet1.33, 1.33.4 or latest", g.Version)
	}
	return v, nil
}

// Involved returns the kubelets whose versions Choose needs: those that may be the target or the rollback target.
func Involved(n facts.Node, g Goal) []version.Minor {
	named, _ := g.Named()
	involved := []version.Minor{named.Minor, g.Exact.Minor, n.Current(), n.Selected, n.State.Verified.Minor}
	if g.Rollback && n.State.Reversible != nil {
		involved = append(involved, n.State.Reversible.From)
	}
	if g.Version == latest {
		involved = append(involved, slices.DeleteFunc(n.Kubelets.Minors(), func(k version.Minor) bool { return k.Before(n.Selected) })...)
	}
	return involved
}

// Choice is the two starts that a switch may make. Target.Minor is zero if the goal resolves to no kubelet.
type Choice struct {
	Target, Back facts.Start
	findings     []finding.Finding
	rollback     bool
	restart      bool
	byKubeadm    bool
	// lastGood are the changes among Target.Edits that restore last good files over someone else's edits.
	lastGood []state.Change
}

// Choose resolves a goal to a target and a rollback target.
func Choose(n facts.Node, rules Rules, g Goal) Choice {
	c := Choice{rollback: g.Rollback, restart: g.Restart}
	var target version.Build
	var faults []finding.Finding
	named, _ := g.Named()
	switch {
	case g.System && n.System.Problem != "":
		c.findings = []finding.Finding{finding.Binary.Error(n.System.Path + " " + n.System.Problem).Publicly(n.System.Path + " can't be run").
			WithHint("install it again: " + n.Layout.Command(distro.ReinstallKubelet, n.System.Minor))}
	case g.System:
		target, faults = n.System.Build(), Installed(n, n.System.Build())
	case !g.Exact.IsZero():
		target, faults = g.Exact, Installed(n, g.Exact)
	case n.Selected.IsZero() && (n.Control.Own || g.Version == "" && !g.Rollback):
		c.findings = []finding.Finding{n.Unselected}
	case g.Rollback:
		target, c.Target.Edits, c.findings = lastSwitchReversed(n, rules.Unattended)
		faults = Installed(n, target)
	case g.Version == latest:
		target.Minor, c.findings = Latest(n)
		if !target.IsZero() {
			target, faults = pick(n, target.String())
		}
	case g.Version == "":
		target, faults = n.Selection(), Installed(n, n.Selection())
	case g.AsWritten:
		target = AsWritten(n, named.Minor)
		faults = Installed(n, target)
	default:
		target, faults = pick(n, g.Text())
	}
	if target.IsZero() {
		return c
	}
	if g.RenewsArguments(n) {
		c.Target.Edits, n.Control.Stale = facts.Edits{n.Control.DropIn: n.Control.Renewed}, finding.Finding{}
	}
	if g.LastGood {
		c = c.onLastGood(n)
	}
	unit, rehearsable := Unit(n)
	c.findings = slices.Concat(c.findings, faults, startable(n, target), unit)
	c.Target.Minor, c.Target.Pin, c.Target.Fix = target.Minor, target.Pin, rules.Fix
	c.Target.Rehearse = n.Joined && rehearsable && n.Kubelets.Has(target)
	back := n.RollbackTarget()
	c.Back = facts.Start{Minor: back.Minor, Pin: back.Pin, Edits: rollbackEdits(n, target)}
	c.Back.Rehearse = c.Target.Rehearse && !back.IsZero() && back != target
	c.Back.Running = n.RunsBuild(back) && n.Unit.Process.Stable && n.RunsOnTheseFiles()
	if g.After != nil {
		files := facts.Edits{}
		maps.Copy(files, c.Target.Edits)
		maps.Copy(files, g.After.Files)
		c.Target.Edits, c.Back.Edits, c.Back.Running, c.byKubeadm = files, g.After.Files, false, true
	}
	return c
}

// Published returns the target's name in a published verdict: its full version, if that is known.
func Published(g Goal, p Plan) string {
	if named, _ := g.Named(); named.HasPatch {
		return fmt.Sprintf("%s.%d", named.Minor, named.Patch)
	}
	return cmp.Or(strings.TrimPrefix(p.Record.Version, "v"), p.Target.String())
}
