package state

import (
	"slices"

	"kubelet-switch/switcher/internal/finding"
)

// Hidden returns the entry without credentials.
func (e Entry) Hidden(hide func(string) string) Entry {
	e.Details, e.Error, e.Cause, e.Fixes = hide(e.Details), hide(e.Error), hide(e.Cause), slices.Clone(e.Fixes)
	for i, fix := range e.Fixes {
		e.Fixes[i] = hide(fix)
	}
	e.Scripts = slices.Clone(e.Scripts)
	for i, s := range e.Scripts {
		e.Scripts[i].Error = hide(s.Error)
	}
	e.Pods = e.Pods.Hidden(hide)
	return e
}

// Hide removes credentials from every part of a record that is shown. The saved file contents are not changed.
func (r *Record) Hide(hide func(string) string) {
	r.Entry, r.Findings = r.Hidden(hide), finding.Hide(r.Findings, hide)
	for i, w := range r.Wordings {
		both := finding.Hide([]finding.Finding{w.Planned, w.Done}, hide)
		r.Wordings[i] = Wording{both[0], both[1]}
	}
}

// Hidden returns the pods without credentials in their messages.
func (p *Pods) Hidden(hide func(string) string) *Pods {
	return p.Rewritten(func(h Harmed) Harmed {
		h.Message = hide(h.Message)
		return h
	})
}
