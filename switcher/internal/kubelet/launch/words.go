package launch

import (
	"slices"
	"strconv"
	"strings"
)

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }

// word is an Arg that was split from a longer text.
type word struct {
	Arg
	// bare means that it had no quote or escape, and open that its last quote never closes.
	bare, open bool
}

// split splits text into words as systemd does: quotes may start anywhere in a word, and a backslash escapes the next
// byte. With cEscapes, as in a unit file, C escapes are decoded too.
func (a Arg) split(cEscapes bool) []word {
	words := make([]word, 0, strings.Count(a.Text, " ")+1)
	for i := 0; i < len(a.Text); i++ {
		if isSpace(a.Text[i]) {
			continue
		}
		var b builder
		start, quote := i, byte(0)
		for ; i < len(a.Text) && (quote != 0 || !isSpace(a.Text[i])); i++ {
			switch c := a.Text[i]; {
			case c == '\\' && cEscapes:
				value, n := cEscape(a.Text[i:])
				b.put(value, a.Place(i))
				i += n - 1
			case c == '\\':
				i++
				if i < len(a.Text) {
					b.copyByte(a, i)
				}
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				b.copyByte(a, i)
			}
		}
		words = append(words, word{b.arg(a.sourceOf(start)), len(b.text) == i-start, quote != 0})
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
	case '"', '\'', ';':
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
// ${A} becomes its value unsplit, and $$ is a dollar sign. It stops once it has more than maxCommand bytes.
func expand(words []Arg, env map[string]Arg) []Arg {
	args := make([]Arg, 0, len(words))
	size := 0
	for _, w := range words {
		if size > maxCommand {
			break
		}
		if name, ok := strings.CutPrefix(w.Text, "$"); ok && !strings.HasPrefix(name, "{") && !strings.HasPrefix(name, "$") {
			parts := env[name].split(false)
			args = slices.Grow(args, len(parts))
			for _, part := range parts {
				args = append(args, part.Arg)
			}
			size += len(env[name].Text)
			continue
		}
		a := expandInside(w, env)
		args, size = append(args, a), size+len(a.Text)
	}
	return args
}

func expandInside(w Arg, env map[string]Arg) Arg {
	if !strings.Contains(w.Text, "$") {
		return w
	}
	var b builder
	lastBrace := strings.LastIndexByte(w.Text, '}')
	for i := 0; i < len(w.Text) && len(b.text) <= maxWord; i++ {
		switch rest := w.Text[i:]; {
		case strings.HasPrefix(rest, "$$"):
			b.copyByte(w, i)
			i++
		case strings.HasPrefix(rest, "${") && i < lastBrace:
			end := strings.IndexByte(rest, '}')
			b.copyAll(env[rest[2:end]])
			i += end
		default:
			b.copyByte(w, i)
		}
	}
	return b.arg(w.Source)
}
