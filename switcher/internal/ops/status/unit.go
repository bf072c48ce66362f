package status

import (
	"cmp"
	"fmt"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
)

// unitFindings says why the selected kubelet is not running, or is not healthy.
func unitFindings(n facts.Node, systemd facts.Systemd) []finding.Finding {
	if !n.Joined || n.Unit.State == service.Unknown {
		return nil
	}
	use := "to restart it, with all checks: kubelet-switch use " + n.Selection().String()
	if forbidden(n, n.Selected) {
		use = "see which kubelets the skew allows: kubelet-switch list"
	}
	if n.Control.Own && n.Unit.Process.Replaced {
		use = "to keep the running one: kubelet-switch install; or " + use
	}
	var f finding.Finding
	process, deaths := n.Unit.Process, recentDeaths(n, systemd)
	switch {
	case n.Unit.State == service.Failing && !n.Selected.IsZero() && !n.Kubelets.Usable(n.Selected): // already reported
		return nil
	case n.Unit.State == service.Failing:
		f = dying(n, finding.Binary.Error("the kubelet is crash-looping").Plain(), lastError(n, systemd, deaths))
	case unstable(n, deaths):
		message := fmt.Sprintf("the kubelet keeps exiting: it is running now, but systemd has restarted it %d times", n.Unit.Restarts)
		f = dying(n, finding.Unstable.Error(message).Plain(), lastError(n, systemd, deaths))
	case n.Unit.Starting || n.Selected.IsZero():
		return nil
	case n.Unit.State == service.Stopped:
		f = finding.Binary.Error("no kubelet runs: kubelet.service is stopped").Plain().WithHint("run: systemctl start kubelet" + orLastGood(n))
	case n.Runs(n.Selected):
		return nil
	case process.Minor != n.Selected || !process.Replaced:
		f = finding.Binary.Error(fmt.Sprintf("kubelet %s runs, but %s is selected", cmp.Or(process.Build().String(), "of an unknown version"), n.Selection())).Plain().WithHint(use)
	case n.Kubelets.Usable(n.Selected):
		k, _ := n.Kubelets.Find(n.Selected)
		f = finding.Binary.Error(fmt.Sprintf("%s was updated to %s, and the old binary still runs", k.Path, plain(k.Version))).Plain().WithHint(use)
	default:
		return nil
	}
	return []finding.Finding{f}
}

func dying(n facts.Node, f finding.Finding, said string) finding.Finding {
	if said != "" {
		f.Message += "; its last error: " + said
	}
	if back := n.VerifiedBuild(); back != n.Selection() && n.Kubelets.Has(back) && !forbidden(n, back.Minor) {
		return f.WithHint("return to the last healthy kubelet: kubelet-switch use " + back.String() + orLastGood(n))
	}
	return f.WithHint("see why: kubelet-switch check, and journalctl -u kubelet" + orLastGood(n))
}

// orLastGood continues a hint, if the files were edited since a kubelet was last healthy.
func orLastGood(n facts.Node) string {
	if plan.LastGoodChanges(n) == nil {
		return ""
	}
	return "; or " + plan.LastGoodHint
}

// recentDeaths returns the kubelet's last few exits since the unit was last started explicitly.
func recentDeaths(n facts.Node, systemd facts.Systemd) []service.Death {
	const most = 6
	if n.Unit.Restarts == 0 {
		return nil
	}
	return systemd.Deaths(min(n.Unit.Restarts, most))
}

// lastError returns the last error of the most recent process that exited, not of the one that runs now.
func lastError(n facts.Node, systemd facts.Systemd, deaths []service.Death) string {
	if n.Unit.Exit != "" {
		return systemd.LastError(n.Unit.Invocation, "")
	}
	if len(deaths) == 0 {
		return ""
	}
	return systemd.LastError(deaths[len(deaths)-1].Invocation, "")
}

// unstable reports whether a kubelet has exited twice within half an hour, and has not yet run three
// times as long as the longest of those runs.
func unstable(n facts.Node, deaths []service.Death) bool {
	const rare, factor, guess = 30 * time.Minute, 3, time.Minute
	if n.Unit.Restarts < 2 {
		return false
	}
	if len(deaths) < 2 { // the journal can't be read
		return n.Now.Sub(n.Unit.Process.Started) < factor*guess
	}
	var longest time.Duration
	for i := len(deaths) - 1; i > 0 && deaths[i].Time.Sub(deaths[i-1].Time) < rare; i-- {
		longest = max(longest, deaths[i].Time.Sub(deaths[i-1].Time))
	}
	return n.Now.Sub(deaths[len(deaths)-1].Time) < factor*longest
}
