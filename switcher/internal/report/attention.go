package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

func asWarnings(found []finding.Finding) []finding.Finding {
	for i := range found {
		found[i].Severity = finding.Warning
	}
	return found
}

// unjudged says why the skew is not known for sure.
func unjudged(n observe.Node) []finding.Finding {
	found := []finding.Finding{}
	for _, why := range append([]string{n.Cluster.Unreachable}, n.Cluster.Unasked...) {
		if why != "" {
			found = append(found, finding.APIUnreachable.Warning(why).WithHint("to judge the skew without it, add --api-version 1.X[,1.Y]"))
		}
	}
	return found
}

// remedy names the kubelet to move to, if one is known.
func remedy(n observe.Node) string {
	for _, k := range slices.Backward(n.Kubelets) {
		if k.Problem == "" && len(n.Cluster.Servers) > 0 {
			if verdict, _ := kubever.Judge(k.Minor, n.Cluster.Servers); verdict == kubever.OK {
				return "kubelet-switch use " + k.Minor.String()
			}
		}
	}
	return ""
}

func selectedFindings(n observe.Node) []finding.Finding {
	if n.Selected.IsZero() {
		return []finding.Finding{n.Unselected}
	}
	found := plan.Installed(n, kubever.Version{Minor: n.Selected})
	if len(found) > 0 && remedy(n) != "" {
		found[0].Hint += "; or run: " + remedy(n)
	}
	if len(n.Cluster.Servers) > 0 {
		if verdict, reason := kubever.Judge(n.Selected, n.Cluster.Servers); verdict != kubever.OK {
			hint := "install a kubelet within the skew, and use it"
			if remedy(n) != "" {
				hint = "run: " + remedy(n)
			}
			found = append(found, finding.Skew.Error(fmt.Sprintf("the selected kubelet %s is %s", n.Selected, reason)).WithHint(hint))
		}
	}
	return found
}

func newerFindings(n observe.Node) []finding.Finding {
	if n.Selected.IsZero() {
		return nil
	}
	var found []finding.Finding
	allowed := newer(n)
	if !allowed.IsZero() {
		found = append(found, finding.Skew.Info(fmt.Sprintf("kubelet %s is installed and allowed, and %s is selected", allowed, n.Selected)).
			WithHint("to move: kubelet-switch use "+allowed.String()))
	}
	// Of those beyond, the next is the one that an operator waits for.
	for _, k := range n.Kubelets {
		if k.Problem == "" && cmp.Or(allowed, n.Selected).Before(k.Minor) && n.Joined {
			reason := "not judged, with no API server to ask"
			if len(n.Cluster.Servers) > 0 {
				_, reason = kubever.Judge(k.Minor, n.Cluster.Servers)
			}
			return append(found, finding.Skew.Info(fmt.Sprintf("kubelet %s is installed, but %s", k.Minor, reason)))
		}
	}
	return found
}

// unitFindings says why the selected kubelet is not what runs.
func unitFindings(n observe.Node, systemd observe.Systemd) []finding.Finding {
	use := "to restart it, with all checks: kubelet-switch use " + n.Selected.String()
	var f finding.Finding
	process := n.Unit.Process
	switch {
	case !n.Joined || n.Unit.State == service.Unknown:
		return nil
	case n.Unit.State == service.Failing:
		f = finding.Binary.Error("the kubelet is crash-looping").WithHint("see why: kubelet-switch check")
		if said := systemd.LastError(n.Unit.Invocation); said != "" {
			f.Message += "; its last error: " + said
		}
		if back := n.WayBack(); !back.IsZero() && back != n.Selected {
			f.Hint = "go back to the last that ran well: kubelet-switch use " + back.String()
		}
	case n.Unit.Starting || n.Selected.IsZero():
		return nil
	case n.Unit.State == service.Stopped:
		f = finding.Binary.Error("no kubelet runs: kubelet.service is stopped").WithHint("run: systemctl start kubelet")
	case process.Minor != n.Selected:
		f = finding.Binary.Error(fmt.Sprintf("kubelet %s runs, but %s is selected", process.Minor, n.Selected)).WithHint(use)
	case process.Replaced && n.Kubelets.Usable(n.Selected):
		k, _ := n.Kubelets.Find(n.Selected)
		f = finding.Binary.Error(fmt.Sprintf("%s was updated to %s, and the old binary still runs", k.Path, k.Version)).WithHint(use)
	default:
		return nil
	}
	return []finding.Finding{f}
}

// leftovers are what the last switch left for a person to look at.
func leftovers(st *state.State) []finding.Finding {
	var found []finding.Finding
	if last := st.Last; last != nil && (last.Outcome == state.RolledBack || last.Outcome == state.Failed) && !last.Blameless {
		found = append(found, finding.FailedBefore.Warning(fmt.Sprintf("the last switch, to %s at %s, ended as %s: %s", last.To, last.Time.Format(time.RFC3339), last.Outcome, last.Error)).
			WithHint("fix the cause, and switch again"))
	}
	if st.Cordoned {
		found = append(found, finding.Drain.Warning("the node may still be cordoned from a drain").WithHint("the next switch or boot tries again; or run kubectl uncordon"))
	}
	return found
}

func unguarded(missing []string) []finding.Finding {
	if len(missing) == 0 {
		return nil
	}
	return []finding.Finding{finding.Config.Warning("updates and boots are not guarded, since these hooks are not installed: " + strings.Join(missing, ", ")).
		WithHint("install the package kubelet-switch, or run: kubelet-switch install")}
}
