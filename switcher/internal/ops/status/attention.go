package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

func asWarnings(found []finding.Finding) []finding.Finding {
	for i := range found {
		found[i].Severity = finding.Warning
	}
	return found
}

// unjudged says why the skew is not known for sure.
func unjudged(n facts.Node) []finding.Finding {
	found := []finding.Finding{}
	for _, why := range append([]string{n.Cluster.Unreachable}, n.Cluster.Unasked...) {
		if why != "" {
			found = append(found, finding.APIUnreachable.Warning(why).WithHint("to check the version skew without it, add --api-version 1.X[,1.Y]"))
		}
	}
	return append(found, plan.SkewBasis(n.Cluster.Servers)...)
}

// serversWereGiven reports whether the API server versions came from --api-version. The real servers may be stricter.
func serversWereGiven(n facts.Node) bool {
	return len(n.Cluster.Servers) > 0 && n.Cluster.Servers[0].Address == ""
}

// forbidden is true if a kubelet is known to be outside the skew.
func forbidden(n facts.Node, m version.Minor) bool {
	if len(n.Cluster.Servers) == 0 {
		return false
	}
	fit, _ := version.Judge(m, n.Cluster.Servers)
	return fit != version.OK
}

// remedy returns the command that switches to the newest kubelet that the real API servers allow, or "".
func remedy(n facts.Node) string {
	for _, k := range slices.Backward(n.Kubelets) {
		if k.Problem == "" && len(n.Cluster.Servers) > 0 && !serversWereGiven(n) && !forbidden(n, k.Minor) {
			return "kubelet-switch use " + k.Minor.String()
		}
	}
	return ""
}

// missing says why the selected kubelet can't run, or that its copy is gone.
func missing(n facts.Node) []finding.Finding {
	n.Kubelets = slices.DeleteFunc(slices.Clone(n.Kubelets), func(k binaries.Kubelet) bool { return k.Shadowed && k.Build() == n.Selection() })
	return plan.Installed(n, n.Selection())
}

func selectedFindings(n facts.Node) []finding.Finding {
	if n.Selected.IsZero() {
		return []finding.Finding{n.Unselected}
	}
	found := missing(n)
	if len(found) > 0 && remedy(n) != "" {
		found[0].Hint += "; or run: " + remedy(n)
	}
	if own, applies := plan.SkewByOwnServer(n, n.Selected); applies {
		return append(found, slices.DeleteFunc(own, func(f finding.Finding) bool { return f.ID != finding.Skew })...)
	}
	if len(n.Cluster.Servers) > 0 {
		if fit, reason := version.Judge(n.Selected, n.Cluster.Servers); fit != version.OK {
			hint := "install a kubelet within the skew, and use it"
			if remedy(n) != "" {
				hint = "run: " + remedy(n)
			} else if serversWereGiven(n) {
				hint = "first move to a kubelet that both these API servers and today's allow; see: kubelet-switch list"
			}
			found = append(found, finding.Skew.Error(fmt.Sprintf("the selected kubelet %s is %s", n.Selected, reason)).Plain().WithHint(hint))
		}
	}
	return found
}

func newerFindings(n facts.Node) []finding.Finding {
	if _, held := rule.HeldBack(n); n.Selected.IsZero() || held || n.Unit.Starting {
		return nil
	}
	var found []finding.Finding
	allowed := newer(n)
	if !allowed.IsZero() && serversWereGiven(n) {
		found = append(found, finding.Skew.Info(fmt.Sprintf("kubelet %s is installed and would be allowed, and %s is selected", allowed, n.Selected)).Plain())
	} else if k, _ := n.Kubelets.Pick(allowed.String()); !allowed.IsZero() && !wasJustLeft(n, k) && !slices.ContainsFunc(rule.Wanted(n), func(g rule.Generation) bool { return g.Kubelet.Minor == allowed }) {
		found = append(found, finding.Skew.Info(fmt.Sprintf("kubelet %s is installed and allowed, and %s is selected", cmp.Or(plain(k.Version), allowed.String()), cmp.Or(fullVersion(n, n.Selection()), n.Selected.String()))).Plain().
			WithHint("to move: kubelet-switch use "+allowed.String()))
	}
	// Of the newer kubelets that are not allowed yet, report only the next one: the operator is waiting for that.
	for _, k := range n.Kubelets {
		if k.Problem == "" && k.IsListed() && cmp.Or(allowed, n.Selected).Before(k.Minor) && n.Joined {
			reason := "its version skew is not known, because no API server answered"
			if len(n.Cluster.Servers) > 0 {
				_, reason = version.Judge(k.Minor, n.Cluster.Servers)
			}
			return append(found, finding.Skew.Info(fmt.Sprintf("kubelet %s is installed, but %s", k.Minor, reason)).Plain())
		}
	}
	return found
}

// lastSwitchFindings returns what needs attention after the last switch. idle means that no switch holds the lock.
func lastSwitchFindings(n facts.Node, idle bool) []finding.Finding {
	var found []finding.Finding
	last := n.State.Last
	notice := last.Notice()
	_, held := rule.HeldBack(n)
	switch {
	case notice == state.RestoreNotice:
		for _, r := range last.Restored {
			found = append(found, finding.Rollback.Warning(fmt.Sprintf("the kubelet was not healthy with the edited files at %s, so %s", last.Time.Format(time.RFC3339), r)).Plain().
				WithHint("see why: kubelet-switch history; to keep the restored configuration and clear this warning: kubelet-switch use "+n.Selection().String()))
		}
	case notice == state.FailureNotice && (!last.Automatic && !last.AtStart || last.Outcome == state.Failed || !held && last.Cause != ""):
		lead := fmt.Sprintf("the last switch, to %s at %s, ended as %s: ", last.To, last.Time.Format(time.RFC3339), last.Outcome)
		found = append(found, finding.FailedBefore.Warning(lead+last.Error).Publicly(lead+cmp.Or(last.PublicError, "it failed")).
			WithHint("see why: kubelet-switch history; fix the cause, and switch again"))
	case notice == state.FallbackNotice && last.To == n.Selected && !onCopy(n):
		lead := fmt.Sprintf("the node fell back to %s at %s, since ", last.To, last.Time.Format(time.RFC3339))
		found = append(found, finding.Rollback.Warning(lead+last.Cause).Publicly(lead+cmp.Or(last.PublicCause, "the selected kubelet could not run")).
			WithHint("switch to the kubelet that you want; to keep this one: kubelet-switch use "+last.To.String()))
	}
	node := cmp.Or(n.Cluster.Node, &apiserver.NodeStatus{Cordoned: n.State.Cordoned})
	marked := idle && n.State.Current == nil && node.CordonedBySwitch
	if n.State.NeedsRepair() && node.Cordoned && (last.Drain != nil || marked) {
		found = append(found, finding.StaysCordoned(node.Name))
	} else if n.State.Cordoned || marked {
		found = append(found, finding.Drain.Warning("the node may still be cordoned from a drain").Plain().WithHint("it is uncordoned by the next retry, switch or boot; or run kubectl uncordon"))
	}
	return found
}

// unreadable says why past switches are not known. A permission error is expected without root, and is not reported.
func unreadable(err error) []finding.Finding {
	if err == nil || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return []finding.Finding{finding.Unverified.Warning("past switches are not known: " + err.Error())}
}

func goodUnknown(n facts.Node) []finding.Finding {
	if n.GoodUnknown == "" {
		return nil
	}
	return []finding.Finding{finding.Unverified.Warning("the last good configuration is not known: " + n.GoodUnknown)}
}

func unguarded(missing []string) []finding.Finding {
	if len(missing) == 0 {
		return nil
	}
	return []finding.Finding{finding.Config.Warning("updates and boots are not guarded, since these hooks are not installed: " + strings.Join(missing, ", ")).
		WithHint("install the package kubelet-switch, or run: kubelet-switch install")}
}

// ownServerFindings reports an API server on this node that is not ready. Its probes don't restart it for that.
func ownServerFindings(ctx context.Context, o *facts.Observer, n facts.Node) []finding.Finding {
	server, _ := o.OwnServer(n) // a credential that can't be read is reported already
	if server == nil {
		return nil
	}
	defer server.Close()
	err := server.Ready(ctx)
	if status := apiserver.Status(err); err == nil || status == http.StatusUnauthorized || status == http.StatusForbidden {
		return nil
	}
	const lead = "the API server on this node is not ready"
	return []finding.Finding{finding.Component.Error(lead + ": " + err.Error()).Publicly(lead).
		WithHint("see why: crictl logs $(crictl ps -a -q --latest --name " + staticpod.APIServer + ")")}
}
