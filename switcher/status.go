package switcher

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/snapshot"
	"kubelet-switch/switcher/internal/state"
)

// Report is the state of a node.
type Report struct {
	Selected Minor `json:"selected"`
	// Running is nil when unknown, and the zero Minor when no kubelet runs well.
	Running *Minor `json:"running"`
	// Reported is the version that the Node shows.
	Reported   string   `json:"reported"`
	Installed  []Minor  `json:"installed"`
	APIServers []Server `json:"apiServers"`
	// Headroom is how many minors the control plane can still move up; nil when unknown.
	Headroom *int `json:"headroom"`
	// Waiting means that the node has not joined a cluster.
	Waiting  bool      `json:"waiting"`
	Last     *Entry    `json:"lastSwitch"`
	UnderWay *UnderWay `json:"underWay"`
	// OK is false if the selected kubelet is missing, outside the skew, or not what runs.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`

	replaced bool
}

// UnderWay is a switch that has not ended.
type UnderWay struct {
	Entry
	Phase string `json:"phase"`
}

// SelectedRuns is false too after a patch update of the running kubelet.
func (r Report) SelectedRuns() bool {
	return r.Running != nil && !r.Selected.IsZero() && *r.Running == r.Selected && !r.replaced
}

// Status says what needs attention. It takes away a login notice that is no longer true.
func Status(ctx context.Context, o Options) (Report, error) {
	m, err := open(o)
	if err != nil {
		return Report{}, err
	}
	defer m.close()
	r, err := m.status(ctx)
	if err == nil && m.live && len(m.APIVersions) == 0 && m.roots.Exists(paths.Notice) {
		m.writeNotice(r)
	}
	return r, err
}

func (m *machine) status(ctx context.Context) (Report, error) {
	st := m.peek()
	n, err := m.survey(ctx, st, questions{node: len(m.APIVersions) == 0})
	if err != nil {
		return Report{}, err
	}
	r := Report{
		Selected: n.Selected, Installed: n.Kubelets.Minors(), APIServers: append([]Server{}, n.Cluster.Servers...),
		Waiting: !n.Joined, replaced: n.Unit.Process.Replaced,
	}
	if n.Unit.State != service.Unknown {
		r.Running = new(running(n))
	}
	if n.Cluster.Node != nil {
		r.Reported = n.Cluster.Node.Version
	}
	if len(n.Cluster.Servers) > 0 && !n.Selected.IsZero() {
		r.Headroom = new(kubever.Headroom(n.Selected, n.Cluster.Servers))
	}
	if st.Last != nil {
		r.Last = &st.Last.Entry
	}
	found := slices.Concat(selectedFindings(n), unjudged(n), newerFindings(n), leftovers(st))
	if st.Current != nil {
		r.UnderWay = &UnderWay{st.Current.Entry, string(st.Current.Phase)}
	}
	if m.store.Held() == nil || st.Current == nil {
		found = append(found, unitFindings(n)...)
		if st.Current != nil {
			found = append(found, finding.Rollback.Warning("a switch to "+st.Current.To.String()+" was cut short").WithHint("the next use, rollback or boot ends it"))
		}
	}
	if m.live {
		if n.Pending = snapshot.Next(); !n.Selected.IsZero() {
			found = append(found, asWarnings(checks.Pending(n.Node, n.Selected))...)
		}
		found = append(found, m.missingHooks()...)
	}
	r.Findings = finding.Waive(found, nil)
	r.OK = finding.OK(found)
	return r, nil
}

func asWarnings(found []Finding) []Finding {
	for i := range found {
		found[i].Severity = finding.Warning
	}
	return found
}

// unjudged says why the skew is not known for sure.
func unjudged(n node) []Finding {
	found := []Finding{}
	for _, why := range append([]string{n.Cluster.Unreachable}, n.Cluster.Unasked...) {
		if why != "" {
			found = append(found, finding.APIUnreachable.Warning(why).WithHint("to judge the skew without it, add --api-version 1.X[,1.Y]"))
		}
	}
	return found
}

// remedy names the kubelet to move to, if one is known.
func remedy(n node) string {
	for _, k := range slices.Backward(n.Kubelets) {
		if k.Problem == "" && len(n.Cluster.Servers) > 0 {
			if verdict, _ := kubever.Judge(k.Minor, n.Cluster.Servers); verdict == kubever.OK {
				return "kubelet-switch use " + k.Minor.String()
			}
		}
	}
	return ""
}

func selectedFindings(n node) []Finding {
	if n.Selected.IsZero() {
		return []Finding{n.Unselected}
	}
	found := checks.Installed(n.Node, kubever.Version{Minor: n.Selected})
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

func newerFindings(n node) []Finding {
	if n.Selected.IsZero() {
		return nil
	}
	var found []Finding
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
func unitFindings(n node) []Finding {
	use := "to restart it, with all checks: kubelet-switch use " + n.Selected.String()
	var f Finding
	switch process := n.Unit.Process; {
	case !n.Joined || n.Unit.State == service.Unknown:
		return nil
	case n.Unit.State == service.Failing:
		f = finding.Binary.Error("the kubelet is crash-looping").WithHint("see why: kubelet-switch check")
		if said := service.LastError(n.Unit.Invocation); said != "" {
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
	return []Finding{f}
}

// leftovers are what the last switch left for a person to look at.
func leftovers(st *state.State) []Finding {
	var found []Finding
	if last := st.Last; last != nil && (last.Outcome == RolledBack || last.Outcome == Failed) && !last.Blameless {
		found = append(found, finding.FailedBefore.Warning(fmt.Sprintf("the last switch, to %s at %s, ended as %s: %s", last.To, last.Time.Format(time.RFC3339), last.Outcome, last.Error)).
			WithHint("mend the cause, and switch again"))
	}
	if st.Cordoned {
		found = append(found, finding.Drain.Warning("the node may still be cordoned from a drain").WithHint("the next switch or boot tries again; or run kubectl uncordon"))
	}
	return found
}

func (m *machine) missingHooks() []Finding {
	var missing []string
	for _, h := range hooks {
		if m.roots.Exists(h.caller) && !m.roots.Exists(h.path) {
			missing = append(missing, h.path)
		}
	}
	if !m.enabled(bootUnit) {
		missing = append(missing, bootUnit)
	}
	if len(missing) == 0 {
		return nil
	}
	return []Finding{finding.Config.Warning("updates and boots are not guarded, since these hooks are not installed: " + strings.Join(missing, ", ")).
		WithHint("install the package kubelet-switch, or run: kubelet-switch install")}
}
