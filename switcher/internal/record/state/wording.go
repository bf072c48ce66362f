package state

import (
	"slices"

	"kubelet-switch/switcher/internal/finding"
)

// Wording is one finding before and after the change that it tells of.
type Wording struct {
	Planned finding.Finding `json:"planned"`
	Done    finding.Finding `json:"done"`
}

// FinalFindings returns the findings, in the past tense if the switch's changes stand.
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
