package fix

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

// plainPunctuation replaces the typographic quotes and dashes in a line pasted from a web page. A trailing comment is kept.
func plainPunctuation(text []byte) []byte {
	if !slices.ContainsFunc(text, func(c byte) bool { return c >= utf8.RuneSelf }) {
		return text
	}
	line, comment, hasComment := strings.Cut(string(text), " #")
	line = strings.NewReplacer("“", `"`, "”", `"`, "„", `"`, "‟", `"`, "‘", "'", "’", "'", "\u00a0", " ").Replace(line)
	line = regexp.MustCompile(`(^|[\s"'=])(?:-?[–—−‐‑]+-?)([a-z])`).ReplaceAllString(line, "$1--$2")
	line = regexp.MustCompile(`([a-z])[‐‑]([a-z])`).ReplaceAllString(line, "$1-$2")
	if hasComment {
		line += " #" + comment
	}
	return []byte(line)
}

// span is a range of bytes in a file.
type span struct{ start, end int }

// flagSpan covers a flag, its value and one adjacent space. It returns false unless the whole flag is in this file.
func flagSpan(file string, data []byte, l launch.Launch, f launch.Flag) (span, bool) {
	first, last := l.Args[f.First].Place(0), l.Args[f.Last].Place(max(0, len(l.Args[f.Last].Text)-1))
	start, end := first.Offset, last.Offset+1
	if first.EnvFile() != file || last.EnvFile() != file || start >= end {
		return span{}, false
	}
	// Include the closing quote of a quoted value, and any quotes around the whole flag.
	for _, quote := range []string{`\"`, `"`, `'`} {
		if bytes.Count(data[start:end], []byte(quote))%2 == 1 && bytes.HasPrefix(data[end:], []byte(quote)) {
			end += len(quote)
		} else if f.HasValue && f.Value == "" && bytes.HasPrefix(data[end:], []byte(quote+quote)) {
			end += 2 * len(quote)
		}
		if outer := bytes.TrimSuffix(data[:start], []byte(quote)); len(outer) < start && !bytes.HasSuffix(outer, []byte("=")) && bytes.HasPrefix(data[end:], []byte(quote)) {
			start, end = len(outer), end+len(quote)
		}
	}
	if end < len(data) && data[end] == ' ' {
		end++
	} else if data[start-1] == ' ' {
		start--
	}
	return span{start, end}, true
}

// entrySpans covers the given keys of a flag such as --feature-gates=A=true,B=true, or the whole flag if no key remains. It
// works byte by byte, so that quotes between the entries stay, and it skips text that comes from another file.
func entrySpans(file string, data []byte, l launch.Launch, f launch.Flag, keys map[string]bool) []span {
	entries := l.Entries(f)
	lastKept := -1
	for i, e := range entries {
		if !keys[e.Key()] {
			lastKept = i
		}
	}
	if whole, ok := flagSpan(file, data, l, f); ok && lastKept < 0 {
		return []span{whole}
	}
	var spans []span
	cut := func(p launch.Place) {
		if p.EnvFile() == file {
			spans = append(spans, span{p.Offset, p.Offset + 1})
		}
	}
	for i, e := range entries {
		if !keys[e.Key()] || e.Source.File != file {
			continue
		}
		for j := range len(e.Text) {
			cut(e.Place(j))
		}
		if i < lastKept || i == 0 {
			cut(e.Comma)
		} else {
			cut(entries[i-1].Comma)
		}
	}
	return spans
}

// without returns data with the spans removed, and the original line number of each remaining line.
func without(data []byte, spans []span) (rest []byte, lines []int) {
	gone := make([]bool, len(data))
	for _, s := range spans {
		for i := s.start; i < s.end; i++ {
			gone[i] = true
		}
	}
	rest, lines = []byte{}, []int{1}
	line := 1
	for i, c := range data {
		if c == '\n' {
			line++
		}
		if !gone[i] {
			rest = append(rest, c)
		}
		if !gone[i] && c == '\n' {
			lines = append(lines, line)
		}
	}
	return rest, lines
}

// meaning lists a launch's arguments in a form that can be compared, with one item for each gate and label.
func meaning(l launch.Launch) []string {
	return meaningWithout(l, func(string, launch.Setting) bool { return false })
}

func meaningWithout(l launch.Launch, goes func(flag string, entry launch.Setting) bool) []string {
	var lists []launch.Flag
	var said []string
	for _, name := range []string{"feature-gates", "node-labels"} {
		lists = append(lists, l.Named(name)...)
		for _, s := range l.FlagEntries(name, "=") {
			if !goes(name, s) {
				said = append(said, name+" "+s.Key+"="+s.Value)
			}
		}
	}
	return append(said, launch.Texts(l.WithoutFlags(lists).Args)...)
}
