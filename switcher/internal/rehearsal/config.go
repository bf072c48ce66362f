package rehearsal

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/launch"
)

// idOf sorts a complaint by its subject.
func idOf(text string, fallback finding.ID) finding.ID {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(text), w) })
	}
	switch {
	case has("kube-reserved", "system-reserved", "node-allocatable", "eviction-hard", "eviction-soft"):
		return finding.Reserved
	case strings.HasPrefix(text, "--feature-gates"):
		return finding.FeatureGate
	case strings.HasPrefix(text, "--node-labels"):
		return finding.Label
	}
	return fallback
}

// undecodable handles a configuration file that the kubelet can't load.
func (r *reader) undecodable(m []string) bool {
	detail := m[0]
	if i := strings.LastIndex(detail, "failed to decode: "); i >= 0 {
		detail = detail[i+len("failed to decode: "):]
	}
	detail, _, _ = strings.Cut(detail, ", error found in #")
	f := finding.Config.Error(r.name + " can't load its configuration: " + detail).WithHint("correct the file")
	if field, ok := r.undecodableField(detail); ok {
		f.Message = r.name + " can't read the field " + field.Path + ": " + detail
		r.report(f.At(field.Source).WithHint("correct the value, or remove the field"))
		r.dropField(field.Path)
		return true
	}
	for _, c := range r.left.Configs {
		if strings.Contains(m[0], c.Path) {
			f.File = c.Path
		}
	}
	if line := regexp.MustCompile(`yaml: line (\d+)`).FindStringSubmatch(detail); line != nil {
		f.Line, _ = strconv.Atoi(line[1])
	}
	r.report(f)
	return false
}

func (r *reader) undecodableField(detail string) (launch.Field, bool) {
	// encoding/json gives the field's path; the decoder before 1.23 gives a Go name for each step of it.
	if m := regexp.MustCompile(`Go struct field \w*\.(\S+) of type`).FindStringSubmatch(detail); m != nil {
		return r.field(m[1])
	}
	if m := regexp.MustCompile(`v1\w*\.\w+\.(\w+): `).FindAllStringSubmatch(detail, -1); m != nil {
		var names []string
		for _, step := range m {
			names = append(names, step[1])
		}
		if f, ok := r.field(strings.Join(names, ".")); ok {
			return f, true
		}
	}
	// A bad duration is known only by its value.
	if m := regexp.MustCompile(`duration "?([^"\s]+)`).FindStringSubmatch(detail); m != nil {
		for _, c := range r.left.Configs {
			for _, f := range c.Fields() {
				if f.Value.Value == m[1] {
					return f, true
				}
			}
		}
	}
	return launch.Field{}, false
}

// validation handles the end of a rehearsal: the complaint about the stop, and any others in one list.
func (r *reader) validation(m []string) bool {
	list, _, _ := strings.Cut(m[0], ", path: &TypeMeta")
	if i := strings.Index(list, "[invalid configuration"); i >= 0 {
		list = strings.TrimSuffix(list[i+1:], "]")
	} else if _, rest, ok := strings.Cut(list, "error: ["); ok {
		list = strings.TrimSuffix(rest, "]")
	} else {
		list = list[max(0, strings.Index(list, "invalid configuration")):]
	}
	// Most items begin alike. Those that don't are left joined to the one before.
	stop := regexp.MustCompile(`(?i)healthzPort \(--healthz-port\) ` + stopPort + ` must be between \d+ and 65535(, inclusive)?`)
	for item := range strings.SplitSeq(stop.ReplaceAllString(list, ""), "invalid configuration: ") {
		if item = strings.Trim(item, ", "); item != "" {
			r.other([]string{item, item})
		}
	}
	return false
}

// other handles a complaint that is known only to be fatal. It is placed at the first flag or field
// that it names and the node sets.
func (r *reader) other(m []string) bool {
	f := idOf(m[1], finding.Config).Error(r.name + " rejects its settings: " + m[1]).WithHint("correct the setting")
	if strings.Contains(strings.ToLower(m[0]), "feature gates") || strings.Contains(m[0], "merge global") {
		f.ID = finding.FeatureGate
	}
	words := regexp.MustCompile(`--[a-z-]+|[A-Za-z][\w.]*\w`).FindAllString(m[1], -1)
	for _, word := range words {
		if flag, ok := r.left.Flag(launch.FlagName(word)); ok && strings.HasPrefix(word, "--") {
			f.ID = idOf(m[1], finding.Flag)
			r.report(f.At(flag.Source))
			return false
		}
	}
	for _, word := range words {
		if field, ok := r.field(word); ok && (strings.ToLower(word[1:]) != word[1:] || strings.Contains(word, ".")) {
			r.report(f.At(field.Source))
			return false
		}
	}
	if strings.Contains(m[0], "kubelet flag") {
		f.ID = finding.Flag
	}
	// Last, by a quoted value, as in: unsupported CRI runtime: "docker".
	for _, flag := range r.left.Flags() {
		if flag.Value != "" && strings.Contains(m[1], strconv.Quote(flag.Value)) && f.File == "" {
			f = f.At(flag.Source)
		}
	}
	r.report(f)
	return false
}
