// Package secret hides credentials in text that stays on the node: a command's output, the journal and the history.
// It recognizes a credential by its format, by its name, or because it appears in one of the node's files. This can
// miss some, so text that leaves the node must not rely on this package: see finding.Finding.Public.
package secret

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Hidden replaces a value that may be a secret.
const Hidden = "(hidden)"

// shortest is the minimum length for a known value to be hidden wherever it appears. Shorter ones would match ordinary
// text.
const shortest = 6

const (
	// keyword matches the end of a credential's name.
	keyword = `(?:token|passw(?:or)?d|[_-]pass|[_-]pwd|secret|credentials?|[_-]auth|authorization|cookie|(?:[_-]|api|access|private|secret)key(?:-data)?)`
	quoted  = `\\"[^"\n]*"|"[^"\n]*"|'[^'\n]*'`
	// upToFlag matches the rest of a line up to the next flag, because a header can contain spaces.
	upToFlag = `(?:\S|[ \t][^-\s])+`
)

// forms are patterns whose only group is the credential. They are compiled on first use, since the loader must start fast.
var forms = sync.OnceValue(func() (all []*regexp.Regexp) {
	for _, pattern := range []string{
		`://([^\s"'<>]*)@`,
		`://[^\s"'?]*\?([^\s"']+)`,
		`(?i)proxy["']?[=:]\s*["']?([^\s"'/@]+:[^\s"'/][^\s"']*)@`,
		`url[-_]header=(` + upToFlag + `)`,
		`url[-_]header[ \t]+([^\s:]+:` + upToFlag + `)`,
		`(?i)staticPodURLHeader"?:(\s*\{[^}]*\}| \(hidden\)|.*(?:\n[-+]?[ \t].*)*)`,
		`(?i)` + keyword + `[ \t]*=[ \t]*(` + quoted + `|\S+)`,
		`(?im)(?:^[-+#\t ]*|[{,]\s*)"?[\w.-]*` + keyword + `"?:[ \t]*(` + quoted + `|[^\s{][^,}\n]*)`,
		`\b(?:Bearer|Basic) +([\w.~+/=-]{6,})`,
		`(eyJ[\w-]+\.[\w-]+\.[\w-]*)`,     // a JSON web token
		`\b([a-z0-9]{6}\.[a-z0-9]{16})\b`, // a bootstrap token
		`PRIVATE KEY-----([^-]+)`,
		`,Value:(.*?),ValueFrom:`, // a container's environment, as a kubelet logs it
	} {
		all = append(all, regexp.MustCompile(pattern))
	}
	return all
})

var names = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)` + keyword + `$|url[-_]header$|^staticPodURLHeader\.`)
})

// IsName reports whether a flag, a field or a variable of this name holds a credential.
func IsName(setting string) bool { return hasStem(setting) && names().MatchString(setting) }

// hasStem is true for any text in which keyword or the name of a header matches. It is much quicker than those patterns.
func hasStem(text string) bool {
	lower := strings.ToLower(text)
	return slices.ContainsFunc([]string{"token", "pass", "pwd", "secret", "credential", "auth", "cookie", "key", "header"}, func(stem string) bool { return strings.Contains(lower, stem) })
}

// harmless reports whether a value is a boolean, a variable or a path, and so not the credential itself.
func harmless(value string) bool {
	return slices.ContainsFunc([]string{"true", "false", "$", "/etc/", "/var/", "/run/", "/opt/", "/usr/", "/root/", "/home/"}, func(prefix string) bool {
		return strings.HasPrefix(value, prefix)
	})
}

type span struct{ start, end int }

// spans finds the credentials that are recognizable by their format or their name.
func spans(text string) (found []span) {
	mayName := hasStem(text)
	for _, form := range forms() {
		if !mayName && strings.Contains(form.String(), keyword) {
			continue
		}
		for _, match := range form.FindAllStringSubmatchIndex(text, -1) {
			s := span{match[2], match[3]}
			s.start = s.end - len(strings.TrimLeft(text[s.start:s.end], " \t\\\"'"))
			s.end = s.start + len(strings.TrimRight(text[s.start:s.end], " \t\r\\\"'"))
			if s.start < s.end && !harmless(text[s.start:s.end]) && !strings.HasPrefix(text[s.end:], "@sha256:") {
				found = append(found, s)
			}
		}
	}
	return found
}

// Hide hides the credentials that are recognizable by their format or their name.
func Hide(text string) string { return new(Set).Hide(text) }

// Set holds the known credentials of one node. The zero value is an empty set.
type Set struct {
	mu sync.Mutex
	// sources maps each text to whether its credentials have been added to values yet.
	sources map[string]bool
	values  map[string]bool
}

// Read registers texts that may contain credentials, such as files. They are not searched until Hide needs them.
func (s *Set) Read(texts ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sources == nil {
		s.sources, s.values = map[string]bool{}, map[string]bool{}
	}
	for _, text := range texts {
		if !s.sources[text] {
			s.sources[text] = false
		}
	}
}

// Add registers values that are known to be credentials.
func (s *Set) Add(values ...string) {
	s.Read()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range values {
		s.add(value)
	}
}

// add registers a value, and each part of it that a kubelet may quote alone. These parts are suffixes, because the
// start is the name of a user, a header or a scheme.
func (s *Set) add(value string) {
	for _, item := range strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(",;&[]{}\r\n", r) }) {
		for item != "" {
			item = strings.Trim(item, " \t\"'")
			if len(item) >= shortest && !harmless(item) && !strings.HasSuffix(item, ":") && item != "Bearer" {
				s.values[item] = true
			}
			next := strings.IndexAny(item, ":= ")
			if next < 0 {
				break
			}
			item = item[next+1:]
		}
	}
}

// Hide hides each known credential in a text, and those that are recognizable by their format or their name.
func (s *Set) Hide(text string) string {
	if text == "" {
		return ""
	}
	found := spans(text)
	s.mu.Lock()
	defer s.mu.Unlock()
	for source, searched := range s.sources {
		if searched {
			continue
		}
		s.sources[source] = true
		for _, at := range spans(source) {
			s.add(source[at.start:at.end])
		}
	}
	for value := range s.values {
		found = append(found, occurrences(text, value)...)
	}
	return blot(text, found)
}

// occurrences finds a value, and also its beginning or its end where the text was truncated.
func occurrences(text, value string) (found []span) {
	head, tail := value[:shortest], value[len(value)-shortest:]
	for at := range indexes(text, head) {
		n := shortest
		for n < len(value) && at+n < len(text) && text[at+n] == value[n] {
			n++
		}
		rest := text[at+n:]
		if n == len(value) || rest == "" || strings.ContainsAny(rest[:1], `"|\`) || strings.HasPrefix(rest, "…") || strings.HasPrefix(rest, "...") {
			found = append(found, span{at, at + n})
		}
	}
	// The JSON decoder of old kubelets quotes the bytes around an error, between bars.
	for at := range indexes(text, tail) {
		if start := strings.LastIndexByte(text[:at], '|') + 1; start > 0 && strings.HasSuffix(value, text[start:at+shortest]) {
			found = append(found, span{start, at + shortest})
		}
	}
	return found
}

func indexes(text, part string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for from := 0; ; from++ {
			next := strings.Index(text[from:], part)
			if next < 0 || !yield(from+next) {
				return
			}
			from += next
		}
	}
}

// blot replaces the spans with Hidden. It keeps the line breaks, and the + or - that starts a line of a diff.
func blot(text string, found []span) string {
	slices.SortFunc(found, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for i := 0; i < len(found); {
		s := found[i]
		for ; i < len(found) && found[i].start <= s.end; i++ {
			s.end = max(s.end, found[i].end)
		}
		out.WriteString(text[done:s.start])
		for number, line := range strings.Split(text[s.start:s.end], "\n") {
			if number > 0 {
				out.WriteString("\n" + line[:len(line)-len(strings.TrimLeft(line, "+- \t"))])
			}
			if line != "" {
				out.WriteString(Hidden)
			}
		}
		done = s.end
	}
	return out.String() + text[done:]
}
