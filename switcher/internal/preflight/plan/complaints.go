package plan

import (
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
)

// addPlanned adds a finding whose wording changes once the switch is done.
func (d *draft) addPlanned(planned, done finding.Finding) {
	d.add(planned)
	d.wordings = append(d.wordings, state.Wording{Planned: planned, Done: done})
}

// addComplaints adds the findings of the target's rehearsal: what --fix removes, and what remains.
func (d *draft) addComplaints() {
	for _, f := range d.target.Result.Fixes {
		d.addPlanned(f.Planned(), f.Done())
	}
	d.add(complaints(d.target)...)
}

func complaints(r facts.Rehearsed) []finding.Finding {
	return r.Result.Remaining(fmt.Sprintf("kubelet-switch use %s --fix", r.Build()))
}

func fixes(r facts.Rehearsed) []string {
	var all []string
	for _, f := range r.Result.Fixes {
		all = append(all, f.String())
	}
	return all
}

// unreportedFaults runs kubelet-switch's own checks of a start. It drops a fault that disappears without the rejected settings,
// since the kubelet has already reported that one.
func unreportedFaults(n facts.Node, r facts.Rehearsed) []finding.Finding {
	stays := map[finding.Finding]bool{}
	for _, f := range Start(n, r.Minor, r.Result.Accepted) {
		stays[f] = true
	}
	for _, c := range r.Result.Causes {
		delete(stays, c.Finding)
	}
	found := SELinux(n, r.Build())
	for _, f := range Start(n, r.Minor, r.Launch) {
		saidOfSelection := n.SelectionErr != nil && f.File == n.Layout.SelectionFile()
		if stays[f] && !saidOfSelection {
			found = append(found, f.At(r.Result.OnDisk(f.Source)))
		}
	}
	return found
}

// faultsOfTheRollbackTarget leaves out the faults that already refuse the switch.
func (d *draft) faultsOfTheRollbackTarget() []finding.Finding {
	type fault struct {
		id finding.ID
		at finding.Source
	}
	refuses := map[fault]bool{}
	for _, f := range finding.Waive(d.Findings, d.rules.Waived) {
		if f.Severity == finding.Error {
			refuses[fault{f.ID, f.Source}] = true
		}
	}
	return slices.DeleteFunc(append(complaints(d.back), unreportedFaults(d.node, d.back)...), func(f finding.Finding) bool { return refuses[fault{f.ID, f.Source}] })
}

// refuseUnverified turns warnings about unknown facts into errors in an unattended run, where nobody can review them.
// It never blocks a repair.
func (d *draft) refuseUnverified() {
	if !d.rules.Unattended || d.node.Repair() {
		return
	}
	for i, f := range d.Findings {
		if f.Severity == finding.Warning && (f.ID == finding.Rehearsal || f.ID == finding.Unverified) && !d.saysDenied(f) {
			d.Findings[i].Severity = finding.Error
		}
	}
}

// saysDenied reports whether a finding says that the node forbids a sandbox. That is as lasting as a lack of cgroup v2,
// and says nothing against the kubelet.
func (d *draft) saysDenied(f finding.Finding) bool {
	if denied := d.target.Result.Denied; denied != nil {
		return f == *denied
	}
	return d.target.Full != nil && d.target.Full.Denied && f == fullDenied(d.target.Full)
}

// NextStart returns what would keep a kubelet that runs now from starting again.
func NextStart(n facts.Node, r facts.Rehearsed) []finding.Finding {
	unit, _ := Unit(n)
	var found []finding.Finding
	for _, f := range slices.Concat(unit, complaints(r), unreportedFaults(n, r), StaleCheckpoints(n, r.Launch)) {
		if f.Severity == finding.Error {
			const lead = "the kubelet could not start again: "
			f.Message = lead + f.Message
			found = append(found, f.Publicly(lead+f.Public()))
		} else if r.Result.Skipped && f.ID == finding.Rehearsal {
			found = append(found, f)
		}
	}
	return found
}
