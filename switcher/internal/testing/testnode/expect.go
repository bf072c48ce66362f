package testnode

import (
	"encoding/json"
	"fmt"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// Says fails the test unless text holds each of the words, and none of those that begin with "!".
func (m *Machine) Says(text string, words ...string) {
	m.T.Helper()
	for _, word := range words {
		unwanted, negated := strings.CutPrefix(word, "!")
		if strings.Contains(text, unwanted) == negated {
			m.T.Errorf("want %q in: %s", word, text)
		}
	}
}

// Equal fails the test unless two texts are the same.
func (m *Machine) Equal(got, want string) {
	m.T.Helper()
	if got != want {
		m.T.Errorf("got %q, want %q", got, want)
	}
}

// Findings has a line "severity[id]: message; hint" for each.
func Findings(found []finding.Finding) string {
	var text strings.Builder
	for _, f := range found {
		fmt.Fprintf(&text, "%s[%s]: %s; %s\n", f.Severity, f.ID, f.Summary(), f.Hint)
	}
	return text.String()
}

// JSON is a value as a script sees it.
func JSON[T any](m *Machine, value T) string {
	data, err := json.Marshal(value)
	testtree.Must(m.T, err)
	return string(data)
}
