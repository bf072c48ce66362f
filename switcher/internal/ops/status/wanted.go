package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/version"
)

// isWanted reports whether a kubelet is to replace the selected one with no command of the operator's.
func isWanted(n facts.Node, k binaries.Kubelet) bool {
	return slices.ContainsFunc(rule.Wanted(n), func(g rule.Generation) bool { return !g.Arguments && g.Kubelet.Build() == k.Build() })
}

// wantedFindings says why what is wanted does not run yet.
func wantedFindings(n facts.Node) (found []finding.Finding) {
	wanted := rule.Wanted(n)
	if g, ok := rule.HeldBack(n); ok {
		stays, r := cmp.Or(n.RollbackTarget(), n.Selection()), g.Rejection
		what, stay := "the unit's new arguments were", ""
		if !g.Arguments {
			what = "kubelet " + cmp.Or(plain(g.Kubelet.Version), g.Kubelet.Path) + " was"
			stay = "; to stay on purpose: kubelet-switch use " + stays.String()
		}
		lead := fmt.Sprintf("%s held back at %s, and the node stays on kubelet %s: ", what, r.Time.Format(time.RFC3339), stays)
		cause := strings.TrimSuffix(r.Cause.Message+"; "+r.Cause.Hint, "; ")
		found = append(found, r.Cause.ID.Error(lead+cause).Publicly(lead+r.Public).At(r.Cause.Source).WithHint("fix the cause, and run: systemctl restart kubelet"+stay))
	} else if i := slices.IndexFunc(wanted, func(g rule.Generation) bool { return g.Rejection == nil && !g.Arguments }); i >= 0 && n.State.Current == nil && !n.Unit.Starting {
		k, next := wanted[i].Kubelet, "the kubelet's next start runs it"
		if wanted[i].AtOnce {
			next = "the node switches to it"
		}
		if k.Problem == "" && k.Build() != n.Selection() { // unitFindings reports a selected one
			found = append(found, finding.Binary.Info(fmt.Sprintf("%s is now %s, and %s if it passes the checks", k.Path, plain(k.Version), next)).Plain().
				WithHint("to move now: kubelet-switch use "+version.Pinned(n.Kubelets.PinOf(k)).String()))
		}
	}
	return found
}
