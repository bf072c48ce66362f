package launch

import (
	"bytes"
	"strconv"
	"strings"

	"kubelet-switch/switcher/internal/finding"
)

// text is a string that remembers where each of its bytes is written.
type text struct {
	s []byte
	// at holds each byte's offset in file. It is nil where only the line is known.
	at     []int
	file   []byte
	source finding.Source
}

func plain(s string, source finding.Source) text { return text{s: []byte(s), source: source} }

// push appends byte i of from.
func (t *text) push(from text, i int) {
	t.s = append(t.s, from.s[i])
	if from.at != nil {
		t.at = append(t.at, from.at[i])
	}
}

func (t text) arg() Arg {
	a := Arg{Text: string(t.s), Source: t.source, Offsets: t.at}
	if len(t.at) > 0 {
		a.Source.Line = 1 + bytes.Count(t.file[:t.at[0]], []byte("\n"))
	}
	return a
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }

// split cuts words as systemd does: quotes group anywhere in a word, and a backslash protects the next
// byte. In a unit file, C escapes count too.
func (t text) split(cEscapes bool) []text {
	var words []text
	for i := 0; i < len(t.s); i++ {
		if isSpace(t.s[i]) {
			continue
		}
		word := text{file: t.file, source: t.source}
		for quote := byte(0); i < len(t.s) && (quote != 0 || !isSpace(t.s[i])); i++ {
			switch c := t.s[i]; {
			case c == '\\' && cEscapes:
				value, n := cEscape(string(t.s[i:min(i+10, len(t.s))]))
				word.s, i = append(word.s, value...), i+n-1
			case c == '\\':
				if i++; i < len(t.s) {
					word.push(t, i)
				}
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				word.push(t, i)
			}
		}
		words = append(words, word)
	}
	return words
}

// cEscape decodes the escape at the start of s, and returns its length.
func cEscape(s string) (value string, length int) {
	if len(s) < 2 {
		return s, 1
	}
	switch s[1] {
	case 's':
		return " ", 2
	case '"', '\'':
		return s[1:2], 2
	}
	r, wide, rest, err := strconv.UnquoteChar(s, 0)
	switch {
	case err != nil:
		return s[:2], 2
	case wide:
		return string(r), len(s) - len(rest)
	}
	return string([]byte{byte(r)}), len(s) - len(rest)
}

// expand replaces variables as systemd does in ExecStart: a word $A becomes the words of A's value,
// ${A} becomes its value unsplit, and $$ is a dollar sign.
func expand(words []Arg, env map[string]text) []Arg {
	var args []Arg
	for _, w := range words {
		if name, ok := strings.CutPrefix(w.Text, "$"); ok && !strings.HasPrefix(name, "{") && !strings.HasPrefix(name, "$") {
			for _, part := range env[name].split(false) {
				args = append(args, part.arg())
			}
			continue
		}
		var out strings.Builder
		for rest := w.Text; rest != ""; {
			name, after, closed := strings.Cut(strings.TrimPrefix(rest, "${"), "}")
			switch {
			case strings.HasPrefix(rest, "$$"):
				out.WriteByte('$')
				rest = rest[2:]
			case strings.HasPrefix(rest, "${") && closed:
				out.Write(env[name].s)
				if value, ok := env[name]; ok && "${"+name+"}" == w.Text {
					w.Source = value.source
				}
				rest = after
			default:
				out.WriteByte(rest[0])
				rest = rest[1:]
			}
		}
		args = append(args, Arg{Text: out.String(), Source: w.Source})
	}
	return args
}
