package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

// State says whether a node is ready for the target.
type State string

const (
	There        State = "already-there"
	Ready        State = "ready"
	NotReady     State = "not-ready"
	Stale        State = "stale"
	NeverChecked State = "never-checked"
)

// States lists all states, in the order in which they are reported.
var States = []State{There, Ready, NotReady, Stale, NeverChecked}

// Node is the report on one node of the cluster.
type Node struct {
	Name string `json:"name"`
	// Kubelet is the version that the Node shows.
	Kubelet string `json:"kubelet"`
	// Skew is that kubelet's version skew: ok, too-old, too-new or unknown. Behind is in minor versions, and nil if unknown.
	Skew   version.Fit `json:"skew"`
	Behind *int        `json:"behind"`
	State  State       `json:"state"`
	// Reason is the first cause, if the node is neither ready nor already on the target.
	Reason string `json:"reason"`
	// Verdict is the last one that the node published, for any target.
	Verdict *Verdict `json:"verdict"`
	// These are empty for a node that has never run kubelet-switch.
	Selected    string `json:"selected"`
	Installed   string `json:"installed"`
	LastOutcome string `json:"lastOutcome"`

	setup string
	// unready is the status of the Ready condition, if that is not True.
	unready string
	// unchecked says why the survey that has just run got no verdict.
	unchecked string
	// errors are those that the survey adds to the verdict.
	errors []Finding
	// unreadable says why Verdict is nil although the annotation exists.
	unreadable error
}

func nodeOf(listed apiserver.ListedNode, survey *Survey) Node {
	a := listed.Metadata.Annotations
	n := Node{
		Name: listed.Metadata.Name, Kubelet: Clip(listed.Status.NodeInfo.KubeletVersion), setup: Clip(a.Setup), unchecked: Clip(survey.Unchecked[listed.Metadata.Name]),
		Selected: Clip(a.Selected), Installed: Clip(a.Installed), LastOutcome: Clip(a.LastOutcome),
	}
	for _, c := range listed.Status.Conditions {
		if c.Type == "Ready" && c.Status != "True" {
			n.unready = cmp.Or(Clip(c.Status), "Unknown")
		}
	}
	n.errors = survey.Errors[n.Name]
	if a.Verdict == "" {
		return n
	}
	v, err := ParseVerdict(a.Verdict)
	if err == nil {
		n.Verdict = &v
	}
	n.unreadable = err
	if survey.Promote && n.errors == nil {
		n.errors = slices.DeleteFunc(slices.Clone(v.Findings), func(f Finding) bool { return f.ID != finding.DisruptionBudget })
	}
	return n
}

// Satisfies reports whether a version matches the wanted one. The patch is compared only if want has one.
func Satisfies(reported string, want version.Version) bool {
	v, err := version.Parse(reported)
	return err == nil && v.Minor == want.Minor && (!want.HasPatch || v == want)
}

func (n *Node) judgeSkew(servers []version.Server) {
	v, err := version.Parse(n.Kubelet)
	if err != nil || len(servers) == 0 {
		n.Skew = "unknown"
		return
	}
	n.Skew, _ = version.Judge(v.Minor, servers)
	if _, newest := version.Span(servers); newest.Minor.Major == v.Minor.Major {
		n.Behind = new(newest.Minor.Minor - v.Minor.Minor)
	}
}

// judge sets the node's state, and returns the reasons why it is not ready.
func (n *Node) judge(want version.Version, target string) (causes []Finding) {
	because := func(message string) []Finding { return []Finding{{Message: message}} }
	switch v := n.Verdict; {
	case n.unready != "":
		n.State, causes = NotReady, because("its Node is not Ready (Ready="+n.unready+")")
	case Satisfies(n.Kubelet, want):
		n.State = There
	case n.unchecked != "":
		n.State, causes = NotReady, because("it could not be checked: "+n.unchecked)
	case n.unreadable != nil:
		n.State, causes = NeverChecked, because("its verdict "+n.unreadable.Error())
	case v == nil:
		n.State, causes = NeverChecked, because("no verdict was published")
	case !Satisfies(v.Target, want):
		n.State, causes = NeverChecked, because(fmt.Sprintf("checked for %s, not for %s", v.Target, target))
	case v.Kubelet != n.Kubelet:
		n.State, causes = Stale, because("another kubelet has run since the check")
	case v.Setup != n.setup:
		n.State, causes = Stale, because("the configuration or the installed kubelets have changed since the check")
	case v.Ready && len(n.errors) == 0:
		n.State = Ready
	case v.Ready:
		n.State, causes = NotReady, n.errors
	default:
		n.State, causes = NotReady, append(errorsOf(v), n.errors...)
	}
	if len(causes) > 0 {
		n.Reason = causes[0].Message
	}
	return causes
}

func errorsOf(v *Verdict) (found []Finding) {
	for _, f := range v.Findings {
		if f.Severity == finding.Error {
			found = append(found, f)
		}
	}
	if found == nil {
		return []Finding{{Message: "its verdict gives no reason"}}
	}
	return found
}
