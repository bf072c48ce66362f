package plan

import (
	"fmt"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/observe"
)

const latest = "latest"

// RollbackTrigger marks a rollback in the history.
const RollbackTrigger = "rollback"

// Goal is what was asked for: a rollback, a version, or with neither the selected kubelet.
type Goal struct {
	Version  string
	Rollback bool
}

// Named returns the version that the goal names, if it names one.
func (g Goal) Named() (kubever.Version, error) {
	if g.Version == "" || g.Version == latest {
		return kubever.Version{}, nil
	}
	v, err := kubever.Parse(strings.TrimPrefix(g.Version, "kubelet"))
	if err != nil {
		return v, fmt.Errorf("%q is not a version such as 1.33, v1.33, kubelet1.33, 1.33.4 or latest", g.Version)
	}
	return v, nil
}

// Involved returns the kubelets whose versions Choose needs: those that may be the target or the way back.
func Involved(n observe.Node, g Goal) []kubever.Minor {
	named, _ := g.Named()
	involved := []kubever.Minor{named.Minor, n.Current(), n.Selected, n.State.Proven.Minor}
	if g.Rollback && n.State.Reversible != nil {
		involved = append(involved, n.State.Reversible.From)
	}
	if g.Version == latest {
		involved = append(involved, slices.DeleteFunc(n.Kubelets.Minors(), func(k kubever.Minor) bool { return k.Before(n.Selected) })...)
	}
	return involved
}

// Choice is the two starts that a switch may make. Target.Minor is none if the goal leads nowhere.
type Choice struct {
	Target, Back observe.Start
	findings     []finding.Finding
	rollback     bool
}

// Choose works out the target of a goal, and the way back from it.
func Choose(n observe.Node, rules Rules, g Goal) Choice {
	want, _ := g.Named()
	c := Choice{rollback: g.Rollback}
	switch {
	case g.Rollback:
		want.Minor, c.Target.Edits, c.findings = lastSwitchReversed(n, rules.Unattended)
	case g.Version == latest:
		want.Minor, c.findings = Latest(n)
	case g.Version == "" && n.Selected.IsZero():
		c.findings = []finding.Finding{n.Unselected}
	case g.Version == "":
		want.Minor = n.Selected
	}
	if want.Minor.IsZero() {
		return c
	}
	unit, rehearsable := Unit(n)
	c.findings = slices.Concat(c.findings, Installed(n, want), unit)
	c.Target.Minor, c.Target.Fix = want.Minor, rules.Fix
	c.Target.Rehearse = n.Joined && rehearsable && n.Kubelets.Usable(want.Minor)
	c.Back = observe.Start{Minor: n.WayBack(), Edits: wayBackEdits(n, want.Minor)}
	c.Back.Rehearse = c.Target.Rehearse && !c.Back.Minor.IsZero() && c.Back.Minor != want.Minor
	return c
}
