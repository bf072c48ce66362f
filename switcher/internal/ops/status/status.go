package status

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Report is the state of a node.
type Report struct {
	Selected version.Minor `json:"selected"`
	// Pin is the selected kubelet's full version, if it is a specific build and not the package of its minor.
	Pin string `json:"pin,omitempty"`
	// Running is nil when unknown, and the zero version.Minor when the unit is stopped or failing.
	Running *version.Minor `json:"running"`
	// SelectedVersion and RunningVersion are the full versions of the two, such as 1.33.4, if those are known.
	SelectedVersion string `json:"selectedVersion"`
	RunningVersion  string `json:"runningVersion"`
	// Reported is the version that the Node shows.
	Reported   string           `json:"reported"`
	Installed  []version.Minor  `json:"installed"`
	APIServers []version.Server `json:"apiServers"`
	// Headroom is how many minors the control plane can still move up; nil when unknown.
	Headroom *int `json:"headroom"`
	// Starting means that systemd is starting the unit, and no kubelet runs yet.
	Starting bool `json:"starting,omitempty"`
	// Waiting means that the node has not joined a cluster.
	Waiting  bool         `json:"waiting"`
	Last     *state.Entry `json:"lastSwitch"`
	UnderWay *UnderWay    `json:"underWay"`
	// LastFrom and LastTo name the kubelets of Last by their full versions.
	LastFrom, LastTo string `json:"-"`
	// Vetoed means that the last OS update was vetoed; nil when unknown.
	Vetoed *bool `json:"vetoed"`
	// Differences are the settings that have changed since the last good configuration.
	Differences []launch.Difference `json:"differences,omitempty"`
	// OK is false if the selected kubelet is missing, outside the skew, not running, unstable, or could not start again.
	OK       bool              `json:"ok"`
	Findings []finding.Finding `json:"findings"`

	// doubtful means that the running kubelet is an old binary, or keeps exiting.
	doubtful bool
	// annotations are kubelet-switch's annotations on the Node, or nil if the Node was not read.
	annotations map[string]string
}

// plain spells a version as status does everywhere: 1.33.4.
func plain(reported string) string { return strings.TrimPrefix(reported, "v") }

func fullVersion(n facts.Node, b version.Build) string {
	k, _ := n.Kubelets.Get(b)
	return plain(cmp.Or(b.Pin, k.Version))
}

// UnderWay is a switch that has not ended.
type UnderWay struct {
	state.Entry
	Phase string `json:"phase"`
}

// SelectedRuns reports whether the selected kubelet is running. It is false if an update has replaced the running binary,
// or if the kubelet keeps exiting.
func (r Report) SelectedRuns() bool {
	return r.Running != nil && !r.Selected.IsZero() && *r.Running == r.Selected && !r.doubtful
}

// Read reports the node's state and what needs attention. servers, if set, are used instead of querying the API servers.
func Read(ctx context.Context, o *facts.Observer, servers []version.Server) (Report, error) {
	store := state.Store{Roots: o.Roots}
	st, stateErr := store.Load()
	n, err := lookOver(ctx, o, st, facts.Questions{Servers: servers, Node: servers == nil})
	if err != nil {
		return Report{}, err
	}
	r := Report{
		Selected: n.Selected, Pin: n.Pin, Installed: n.Kubelets.Minors(), APIServers: append([]version.Server{}, n.Cluster.Servers...),
		Waiting: !n.Joined, Starting: n.Unit.Starting, doubtful: n.Unit.Process.Replaced && !n.Runs(n.Selected),
	}
	if n.Unit.State != service.Unknown {
		r.Running = new(n.Running())
	}
	r.SelectedVersion = fullVersion(n, n.Selection())
	if !n.Running().IsZero() && !r.doubtful {
		r.RunningVersion = fullVersion(n, n.CurrentBuild())
	}
	if n.Cluster.Node != nil {
		r.Reported, r.annotations = n.Cluster.Node.Version, n.Cluster.Node.Annotations
	}
	if len(n.Cluster.Servers) > 0 && !n.Selected.IsZero() {
		r.Headroom = new(version.Headroom(n.Selected, n.Cluster.Servers))
	}
	if st.Last != nil {
		r.Last = new(st.Last.Hidden(o.Hide))
		r.LastFrom, r.LastTo = plain(cmp.Or(r.Last.FromPin, st.Last.FromVersion)), plain(cmp.Or(r.Last.Pin, st.Last.Version))
	}
	found := slices.Concat(selectedFindings(n), unjudged(n), controlFindings(n), wantedFindings(n), otherThanPackaged(n), oldPatch(n), unasked(n), newerFindings(n), lastSwitchFindings(n, store.Locked() == nil), unreadable(stateErr))
	if st.Current != nil {
		r.UnderWay = &UnderWay{st.Current.Hidden(o.Hide), string(st.Current.Phase.Stored())}
	}
	if store.Locked() == nil || st.Current == nil {
		o.ReadGood(&n)
		unit := unitFindings(n, o.Systemd)
		r.doubtful = r.doubtful || len(unit) > 0
		r.Differences = launch.HideDifferences(n.Differences, o.Hide)
		found = slices.Concat(found, unit, plan.Unapplied(n), goodUnknown(n))
		if next := o.Drift(ctx, &n); next != nil {
			found = append(found, plan.NextStart(n, *next)...)
		}
		if st.Current != nil {
			found = append(found, finding.Rollback.Warning("a switch to "+st.Current.To.String()+" was interrupted").Plain().WithHint("the next use, rollback or boot finishes it"))
		}
	}
	if servers == nil && st.Current == nil {
		found = append(found, ownServerFindings(ctx, o, n)...)
	}
	n.Pending = o.Host.PendingSnapshot()
	if !n.Selected.IsZero() {
		found = append(found, asWarnings(plan.Pending(n, n.Selection()))...)
	}
	if !n.Control.Own {
		found = append(found, unguarded(o.Host.MissingHooks())...)
	}
	var veto []finding.Finding
	r.Vetoed, veto = vetoed(o.Roots)
	found = append(found, veto...)
	r.Findings = finding.Hide(finding.Waive(found, nil), o.Hide)
	r.OK = finding.OK(found)
	return r, nil
}
