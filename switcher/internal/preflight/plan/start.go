package plan

import (
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// expectAtStart adapts the record of a switch that someone else's start of the unit makes. No process shows which files
// the previous kubelet had, and after a boot the Node's status is from before it.
func expectAtStart(n facts.Node, r *state.Record) {
	r.Edited, r.Original = len(n.Differences) > 0, ""
	if n.Booting() {
		r.Expect = AtBoot(n)
	}
	if n.Booting() || n.Cluster.Node == nil {
		r.Expect.Kubeconfig, r.Expect.NodeUnknown = n.Cluster.Kubeconfig, true
	}
}

func (d *draft) excuse() {
	for i, f := range d.Findings {
		if f.Severity == finding.Error && slices.ContainsFunc(d.rules.Excused, func(e finding.Finding) bool { return e == f || e == finding.Finding{ID: f.ID} }) {
			d.Findings[i].Severity, d.excused = finding.Warning, append(d.excused, f.ID)
		}
	}
}

// OwnFault returns the first error of a plan that the previous kubelet does not share, going by its own plan. Staying on
// the previous kubelet is no cure for the other errors.
func OwnFault(n facts.Node, target, previous Plan) (finding.Finding, bool) {
	for _, f := range target.Findings {
		same := func(o finding.Finding) bool {
			return o.Severity == finding.Error && o.ID == f.ID && o.Source == f.Source && alike(n, f, o, target, previous)
		}
		if f.Severity == finding.Error && !slices.ContainsFunc(previous.Findings, same) {
			return f, true
		}
	}
	return finding.Finding{}, false
}

// alike reports whether an error of each of two plans, with the same id and source, is the same fault.
func alike(n facts.Node, f, other finding.Finding, target, previous Plan) bool {
	switch f.ID {
	case finding.APIUnreachable, finding.FailedBefore:
		return false
	case finding.Skew:
		ours, _ := version.Judge(target.Target, n.Cluster.Servers)
		theirs, _ := version.Judge(previous.Target, n.Cluster.Servers)
		return ours == theirs
	case finding.PodRejected, finding.PodRestart:
		return target.Pods != nil && previous.Pods != nil && !slices.ContainsFunc(target.Pods.Harmed, func(h state.Harmed) bool {
			return !slices.ContainsFunc(previous.Pods.Harmed, func(o state.Harmed) bool { return o.Pod == h.Pod })
		})
	}
	// Each message names its own kubelet, and the target's may go on about the previous one.
	versions := regexp.MustCompile(`v?1\.\d+\S*`)
	return f.ID.Ignorable() && strings.HasPrefix(versions.ReplaceAllString(f.Message, ""), versions.ReplaceAllString(strings.Split(other.Message, currentToo)[0], ""))
}

// HasError reports whether a plan has an error of this id.
func HasError(p Plan, id finding.ID) bool {
	return slices.ContainsFunc(p.Findings, func(f finding.Finding) bool { return f.ID == id && f.Severity == finding.Error })
}
