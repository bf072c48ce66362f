package log

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// LastError returns the last of the most severe errors in a kubelet's log, or "". Info and warning lines are ignored. A
// line with no severity counts, since it may come from the loader. If about is set, only lines that contain it count,
// except back-off messages, which are only a result of an earlier error.
func LastError(log, about string) string {
	var kept strings.Builder
	keep := true
	for line := range strings.Lines(log) {
		if line[0] != '\t' && line[0] != ' ' { // an indented line continues the previous one
			keep = !routine(line) && (about == "" && !aboutOnePod(line) || about != "" && strings.Contains(line, about) && !strings.Contains(line, "BackOff"))
		}
		if keep {
			kept.WriteString(line)
		}
	}
	return Short(patchBody().ReplaceAllString(Cause(Parse(kept.String())).Text, "$1"))
}

// patchBody is the JSON that a kubelet quotes before it says why a patch failed.
var patchBody = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(failed to patch status) "\{.*\}"`) })

// aboutOnePod is true for the errors that any kubelet logs about a failing pod. They never explain the kubelet's own failure.
func aboutOnePod(line string) bool {
	return slices.ContainsFunc([]string{"Error syncing pod", "status for pod", "ExecSync ", "ContainerStatus from runtime", "MountVolume."}, func(text string) bool {
		return strings.Contains(line, text)
	})
}

func routine(line string) bool {
	if m := header().FindStringSubmatch(line); m != nil {
		return m[1] == "I" || m[1] == "W"
	}
	var structured struct{ V *int }
	return strings.HasPrefix(line, "Flag --") || json.Unmarshal([]byte(line), &structured) == nil && structured.V != nil
}
