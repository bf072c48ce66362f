package log

import (
	"encoding/json"
	"strings"
)

// LastError returns the gravest of the last errors in a kubelet's log, or nothing. What the kubelet itself
// marks as routine never counts; a line with no mark may be the loader's, and does. With about, only a
// line that holds that text counts, and not a back-off, which only follows from the error before it.
func LastError(log, about string) string {
	var kept strings.Builder
	keep := true
	for line := range strings.Lines(log) {
		if line[0] != '\t' && line[0] != ' ' { // else it goes with the line before
			keep = !routine(line) && (about == "" || strings.Contains(line, about) && !strings.Contains(line, "BackOff"))
		}
		if keep {
			kept.WriteString(line)
		}
	}
	return Short(Cause(Parse(kept.String())).Text)
}

func routine(line string) bool {
	if m := header().FindStringSubmatch(line); m != nil {
		return m[1] == "I" || m[1] == "W"
	}
	var structured struct{ V *int }
	return strings.HasPrefix(line, "Flag --") || json.Unmarshal([]byte(line), &structured) == nil && structured.V != nil
}
