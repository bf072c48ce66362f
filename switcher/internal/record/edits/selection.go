package edits

import (
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/version"
)

// selected returns the minor version that a file selects, or zero if it selects none.
func selected(data []byte) version.Minor {
	minor, err := sysconfig.Selected(data, sysconfig.NoEnv)
	if err != nil {
		return version.Minor{}
	}
	return minor
}

func (f *file) revertSelection(undo, after []byte) {
	want, ours, now := selected(undo), selected(after), selected(f.data)
	if want == ours || now == want {
		return
	}
	if now != ours {
		f.leave(sysconfig.Key, changed)
		return
	}
	// Prefer the old line to its value, because the line may take the version from the unit's environment.
	old := lineOnlyIn(undo, after)
	candidates := [][]byte{replaceLine(f.data, regexp.QuoteMeta(lineOnlyIn(after, undo)), old)}
	if want.IsZero() {
		candidates = append(candidates, replaceLine(f.data, `[ \t]*(?:export +)?`+sysconfig.Key+` *= *["']?[\w.]+["']?[ \t]*`, old))
	} else if set, err := sysconfig.Set(f.data, want); err == nil {
		candidates = append(candidates, set)
	}
	variables := launch.Variables(f.data)
	result, ok := firstValid(candidates, func(data []byte) bool {
		return selected(data) == want && sameExcept(sysconfig.Key, variables, launch.Variables(data))
	})
	if !ok {
		f.leave(sysconfig.Key, unsafeEdit)
		return
	}
	f.data = result
}

// revertPin reverts the pin, unless someone else has changed the pin or the selection.
func (f *file) revertPin(undo, after []byte) {
	want, ours, now := sysconfig.Pin(undo), sysconfig.Pin(after), sysconfig.Pin(f.data)
	if want == ours || now == want {
		return
	}
	if now != ours || selected(f.data) != selected(undo) {
		f.leave(sysconfig.PinKey, changed)
		return
	}
	result, err := sysconfig.SetPin(f.data, want.Pin)
	if err != nil || !sameExcept(sysconfig.PinKey, launch.Variables(f.data), launch.Variables(result)) {
		f.leave(sysconfig.PinKey, unsafeEdit)
		return
	}
	f.data = result
}

// lineOnlyIn returns the last line that names the selection in a and is not in b, or "".
func lineOnlyIn(a, b []byte) string {
	lines := func(data []byte) []string {
		return strings.FieldsFunc(strings.TrimPrefix(string(data), bom), func(r rune) bool { return r == '\n' || r == '\r' })
	}
	others := lines(b)
	for _, line := range slices.Backward(lines(a)) {
		if strings.Contains(line, sysconfig.Key) && !slices.Contains(others, line) {
			return line
		}
	}
	return ""
}

// replaceLine replaces the last matching line with text, or removes it if text is empty. It returns nil if none matches.
func replaceLine(data []byte, pattern, text string) []byte {
	line, err := regexp.Compile(`(?m)^` + bom + `?(` + pattern + `)\r?(?:\n|\z)`)
	if err != nil || pattern == "" {
		return nil
	}
	matches := line.FindAllSubmatchIndex(data, -1)
	if matches == nil {
		return nil
	}
	last := matches[len(matches)-1]
	if text == "" {
		return splice(data, last[2], last[1], "")
	}
	return splice(data, last[2], last[3], text)
}
