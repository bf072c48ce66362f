package testnode

import (
	"encoding/json"
	"fmt"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// Says fails the test unless text contains each of the words. A word that begins with "!" must be absent instead.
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

// Findings formats each finding as a line "severity[id]: message; hint".
func Findings(found []finding.Finding) string {
	var text strings.Builder
	for _, f := range found {
		fmt.Fprintf(&text, "%s[%s]: %s; %s\n", f.Severity, f.ID, f.Summary(), f.Hint)
	}
	return text.String()
}

// JSON returns a value encoded as JSON, as a script would see it.
func JSON[T any](m *Machine, value T) string {
	data, err := json.Marshal(value)
	testtree.Must(m.T, err)
	return string(data)
}
