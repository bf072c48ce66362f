package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Newest returns the newest usable kubelet that the version skew policy allows and that is not older than the selected one.
func Newest(n facts.Node) (version.Minor, bool) {
	for _, k := range slices.Backward(n.Kubelets) {
		if k.Problem == "" && k.IsListed() && !k.Minor.Before(n.Selected) && len(n.Cluster.Servers) > 0 {
			if fit, _ := version.Judge(k.Minor, n.Cluster.Servers); fit == version.OK {
				return k.Minor, true
			}
		}
	}
	return version.Minor{}, false
}

const giveAPIVersion = "if you know the version of every API server, give it: --api-version 1.X[,1.Y]"

// Latest resolves the version "latest".
func Latest(n facts.Node) (version.Minor, []finding.Finding) {
	if len(n.Cluster.Servers) == 0 {
		why := cmp.Or(n.Cluster.Unreachable, "this node has not joined a cluster")
		return version.Minor{}, []finding.Finding{finding.APIUnreachable.Error("latest can't be determined without --api-version: " + why).WithHint(giveAPIVersion)}
	}
	if m, ok := Newest(n); ok {
		return m, nil
	}
	message := "no installed kubelet is within the skew"
	if !n.Selected.IsZero() {
		message += " and as new as the selected " + n.Selected.String()
	}
	return version.Minor{}, []finding.Finding{finding.Skew.Error(message).Plain().WithHint("see why: kubelet-switch list")}
}

// Skew checks a kubelet's version skew against the API servers. If they are unreachable and the kubelet is down, it
// falls back to local facts, so that a repair is possible.
func Skew(n facts.Node, target version.Minor, unattended bool) []finding.Finding {
	c := n.Cluster
	var found []finding.Finding
	if c.Unreachable != "" {
		f := finding.APIUnreachable.Error("the version skew can't be checked without --api-version: " + c.Unreachable).WithHint(giveAPIVersion)
		switch {
		case n.Down() && target == n.State.Verified.Minor:
			f.Message = fmt.Sprintf("%s; the kubelet is down, and %s is the last one that was healthy here", c.Unreachable, target)
			return []finding.Finding{f.As(finding.Warning).WithHint("")}
		case n.Down() && c.Manifest != nil:
			f.Message = fmt.Sprintf("%s; the kubelet is down, so the version skew is checked against the image tag %s of this node's API server", c.Unreachable, c.Manifest.Version)
			found, c.Servers = append(found, f.As(finding.Warning).At(finding.Source{File: c.ManifestPath})), []version.Server{*c.Manifest}
		default:
			return []finding.Finding{f}
		}
	}
	for _, why := range c.Unasked {
		f := finding.APIUnreachable.Warning("an API server may be older than those that answered: " + why).WithHint(giveAPIVersion)
		if unattended && n.Current().Before(target) {
			f.Severity = finding.Error
		}
		found = append(found, f)
	}
	if len(c.Servers) == 0 {
		return found
	}
	found = append(found, SkewBasis(c.Servers)...)
	hints := map[version.Fit]string{
		version.TooNew: "upgrade every API server to " + target.String() + " first",
		version.TooOld: "choose a newer one: kubelet-switch list",
	}
	if fit, reason := version.Judge(target, c.Servers); fit != version.OK {
		found = append(found, finding.Skew.Error(fmt.Sprintf("kubelet %s is %s", target, reason)).Plain().WithHint(hints[fit]))
	}
	return found
}

// SkewByOwnServer applies if the kubelet talks only to this node's API server, and that allows it. The other servers then only
// give warnings, since tools such as kubespray upgrade a control-plane node's API server and kubelet together.
func SkewByOwnServer(n facts.Node, target version.Minor) (found []finding.Finding, applies bool) {
	if n.Cluster.Own == nil {
		return nil, false
	}
	for _, f := range Skew(n, target, false) {
		if f.Severity == finding.Error {
			f = finding.Skew.Warning(f.Message + "; it talks only to this node's API server, which allows it").Plain().WithHint("upgrade the other control-plane nodes")
		}
		found = append(found, f)
	}
	fit, _ := version.Judge(target, []version.Server{*n.Cluster.Own})
	return found, fit == version.OK
}

// SkewBasis says what the version skew is judged on, if the node may not list the API servers. That is a lasting choice
// of the cluster, so unlike a server that does not answer, it stops no unattended switch.
func SkewBasis(servers []version.Server) []finding.Finding {
	if len(servers) == 0 || !servers[0].Unlisted {
		return nil
	}
	var names []string
	for _, s := range servers {
		names = append(names, s.String())
	}
	message := fmt.Sprintf("the node may not list the API servers, so the version skew is checked only against what answered at %s: %s", servers[0].Address, strings.Join(names, ", "))
	return []finding.Finding{finding.APIUnreachable.Warning(message).
		WithHint("let the group system:nodes get the EndpointSlice default/kubernetes; or, " + giveAPIVersion)}
}

// Pending refuses a switch that the next boot would lose.
func Pending(n facts.Node, b version.Build) []finding.Finding {
	p, target := n.Pending, b.Minor
	switch {
	case p == nil:
		return nil
	case b.Pin == "" && !slices.Contains(p.Kubelets, target): // the store is in /var, which all snapshots share
		return []finding.Finding{finding.PendingSnapshot.Error(fmt.Sprintf("the next boot uses snapshot %s, which has no %s", p.Number, n.Layout.Path(target))).Plain().
			WithHint("reboot first, or add it: " + n.Layout.Command(distro.AddToSnapshot, target))}
	case p.Overrides && p.Selected != target:
		return []finding.Finding{finding.PendingSnapshot.Error(fmt.Sprintf("the next boot uses snapshot %s, whose %s replaces this one and selects %s", p.Number, n.Layout.SelectionFile(), cmp.Or(p.Selected.String(), "nothing"))).Plain().
			WithHint("reboot first, or drop that snapshot: " + n.Layout.Command(distro.DropSnapshot, target))}
	}
	return nil
}

// FailedBefore keeps an unattended retry from restarting the kubelet for a switch that has already failed.
func FailedBefore(n facts.Node, target version.Minor, fingerprint string, unattended bool) []finding.Finding {
	r := n.State.Rejection(fingerprint)
	if r == nil || !r.Failed {
		return nil
	}
	failure := state.Failure{Time: r.Time, Reason: r.Cause.Message}
	return Repeats("a switch to this same kubelet "+target.String()+", with the same arguments and configuration,", failure, unattended)
}

// Repeats is the finding for something that is about to be tried again, exactly as it has failed.
func Repeats(what string, failure state.Failure, unattended bool) []finding.Finding {
	f := finding.FailedBefore.Warning(fmt.Sprintf("%s failed at %s: %s", what, failure.Time.Format(time.RFC3339), failure.Reason)).
		WithHint("fix the cause; to try again as it is, add --ignore failed-before")
	if unattended {
		return []finding.Finding{f.As(finding.Error)}
	}
	return []finding.Finding{f.WithHint("")}
}

// RollbackTarget warns if an undo would not help. found holds the findings about the rollback target.
func RollbackTarget(n facts.Node, target version.Build, found []finding.Finding) []finding.Finding {
	back := n.RollbackTarget()
	warn := func(why string) []finding.Finding {
		return []finding.Finding{finding.Rollback.Warning("the switch can't be undone if " + target.String() + " fails: " + why)}
	}
	var reasons []string
	for _, f := range found {
		if f.Severity == finding.Error {
			reasons = append(reasons, f.Summary())
		}
	}
	switch {
	case back.IsZero():
		return warn("no kubelet that ran here before is installed")
	case back == target && n.Unit.Process.Replaced && n.Unit.Process.Minor == target.Minor && !n.RunsBuild(target):
		return warn("the binary that runs now has been replaced")
	case back != target && len(reasons) > 0:
		return warn(fmt.Sprintf("kubelet %s could not start again: %s", back, strings.Join(reasons, "; ")))
	}
	return nil
}
