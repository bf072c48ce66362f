package state

import (
	"slices"

	"kubelet-switch/switcher/internal/finding"
)

// Wording holds the two forms of a finding that describes a change: before the change, and after it.
type Wording struct {
	Planned finding.Finding `json:"planned"`
	Done    finding.Finding `json:"done"`
}

// FinalFindings returns the findings, in the past tense if the switch's changes were kept.
func (r *Record) FinalFindings() []finding.Finding {
	if r.Outcome != Switched && r.Outcome != Selected {
		return r.Findings
	}
	done := map[finding.Finding]finding.Finding{}
	for _, w := range r.Wordings {
		done[w.Planned] = w.Done
	}
	told := slices.Clone(r.Findings)
	for i, f := range told {
		if past, ok := done[f]; ok {
			told[i] = past
		}
	}
	return told
}
