package status

import (
	"fmt"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
)

// waiting reports whether the unit's next start tries the distribution's new kubelet.
func waiting(n facts.Node) bool { return n.Guarded && n.Offered() }

// distributionFindings says how the distribution's only kubelet relates to the selected one.
func distributionFindings(n facts.Node) (found []finding.Finding) {
	if h := n.HeldBack(); h != nil {
		what, stay := "the unit's new arguments were", ""
		if h.Kubelet != "" {
			what, stay = "the distribution's kubelet "+h.Kubelet+" was", "; to stay on purpose: kubelet-switch use "+n.Selection().String()
		}
		lead := fmt.Sprintf("%s held back at %s, and the node stays on kubelet %s: ", what, h.Time.Format(time.RFC3339), n.Selection())
		cause := strings.TrimSuffix(h.Cause.Message+"; "+h.Cause.Hint, "; ")
		found = append(found, h.Cause.ID.Error(lead+cause).Publicly(lead+h.Public).At(h.Cause.Source).WithHint("fix the cause, and run: systemctl restart kubelet"+stay))
	} else if waiting(n) && n.System.Problem == "" && n.State.Current == nil {
		found = append(found, finding.Binary.Info(fmt.Sprintf("%s is now %s, and the kubelet's next start runs it if it passes the checks", n.System.Path, n.System.Version)).Plain().
			WithHint("to move now: kubelet-switch use "+n.System.Build().String()))
	}
	if n.Control.Bypassed && n.System.Pin != "" && n.System.Pin != n.Pin && n.Pin != "" {
		found = append(found, finding.Config.Info(fmt.Sprintf("kubelet --version reports %s, and %s is selected", n.System.Version, n.Pin)).Plain().
			WithHint("for the selected version, run: "+n.Layout.Loader()+" --version"))
	}
	return found
}
