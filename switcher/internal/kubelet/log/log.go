// Package log finds the error that made a kubelet exit, in any of the kubelet's output formats: plain, klog, structured
// klog, JSON or a panic.
package log

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Entry is one log message, with its err value appended.
type Entry struct {
	Level Level
	Text  string
	// Gate is the feature gate that a structured message is about.
	Gate string
}

// Level says how likely an entry is to be the reason why the kubelet exited.
type Level int

const (
	Other Level = iota
	Error
	Fatal
)

// Compiled on first use: the loader is this same binary, and must start fast.
var (
	header    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([IWEF])\d{4} [\d:.]+ +\d+ \S+\] `) })
	attribute = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(` (?:err|command)=("(?:[^"\\]|\\.)*"|<$)`) })
)

// Parse splits output into entries. Usage text and stack traces are left out.
func Parse(output string) []Entry {
	var entries []Entry
	var more []string // the indented lines of the last entry
	continues := false
	finish := func() {
		if len(more) > 0 {
			entries[len(entries)-1].Text += " " + strings.Join(more, " ")
		}
		more = nil
	}
	for line := range strings.Lines(strings.ToValidUTF8(output, "?")) {
		line = strings.TrimRight(line, "\r\n")
		switch {
		case continues && strings.HasPrefix(line, "\t"):
			more = append(more, strings.TrimSpace(line))
		case strings.TrimSpace(line) == "" || line[0] == ' ' || line[0] == '\t':
			continues = false
		default:
			finish()
			var e Entry
			e, continues = parseLine(line)
			entries = append(entries, e)
		}
	}
	finish()
	return entries
}

// parseLine parses one line, and reports whether the entry continues in the indented lines below.
func parseLine(line string) (e Entry, continues bool) {
	var structured struct {
		Msg, Err, FeatureGate string
		V                     *int
	}
	if line[0] == '{' && json.Unmarshal([]byte(line), &structured) == nil {
		e.Text, e.Gate = strings.TrimSuffix(structured.Msg+": "+structured.Err, ": "), structured.FeatureGate
		if structured.V == nil {
			e.Level = Error
		}
	} else if m := header().FindStringSubmatch(line); m != nil {
		e.Level = map[string]Level{"E": Error, "F": Fatal}[m[1]]
		e.Text, continues = unstructure(line[len(m[0]):])
		_, gate, _ := strings.Cut(line, ` featureGate="`)
		e.Gate, _, _ = strings.Cut(gate, `"`)
	} else {
		e.Text = line
	}
	for _, prefix := range []string{"command failed:", "panic:", "Error:"} {
		if rest, ok := strings.CutPrefix(e.Text, prefix); ok {
			return Entry{Level: Fatal, Text: rest}, continues
		}
	}
	// Fatal errors of the Go runtime.
	for _, prefix := range []string{"fatal error: ", "SIGSEGV: ", "SIGILL: ", "SIGBUS: ", "SIGABRT: "} {
		if strings.HasPrefix(line, prefix) {
			e.Level = Fatal
		}
	}
	return e, continues
}

// unstructure turns `"message" err="cause" other="x"` into `message: cause`.
func unstructure(text string) (plain string, continues bool) {
	quoted, err := strconv.QuotedPrefix(text)
	if err != nil {
		return text, false
	}
	plain, _ = strconv.Unquote(quoted)
	m := attribute().FindStringSubmatch(text[len(quoted):])
	if m == nil {
		return plain, false
	}
	if m[1] == "<" {
		return plain + ":", true
	}
	cause, err := strconv.Unquote(m[1])
	if err != nil {
		cause = m[1]
	}
	return plain + ": " + cause, false
}

// Cause returns the last of the most severe entries, on one line. It is empty if there are none.
func Cause(entries []Entry) Entry {
	var cause Entry
	for _, e := range entries {
		if e.Level >= cause.Level {
			cause = e
		}
	}
	cause.Text = strings.Join(strings.Fields(cause.Text), " ")
	return cause
}

// Short truncates a text to a length that fits a message and a record.
func Short(text string) string {
	const limit = 600
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
