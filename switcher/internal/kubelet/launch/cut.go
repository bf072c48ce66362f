package launch

import (
	"bytes"
	"regexp"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Cut returns the YAML or JSON text without one field, which must have a one-word value. It keeps all comments. It
// returns nil if it can't remove exactly that field.
func (c Config) Cut(path string) []byte {
	f, ok := c.Field(path)
	if !ok {
		return nil
	}
	start := Offset(c.Data, f.Key)
	entry := regexp.MustCompile(`^["']?` + regexp.QuoteMeta(f.Key.Value) + `["']?\s*:\s*["']?\w+["']?[ \t]*(\s*,[ \t]*)?`)
	m := entry.FindSubmatch(c.Data[start:])
	if m == nil {
		return nil
	}
	head, tail := c.Data[:start], c.Data[start+len(m[0]):]
	lineStart := bytes.LastIndexByte(head, '\n') + 1
	if rest, _, _ := bytes.Cut(tail, []byte("\n")); len(bytes.TrimSpace(rest))+len(bytes.TrimSpace(head[lineStart:])) == 0 {
		head, tail = head[:lineStart], tail[min(len(rest)+1, len(tail)):]
	}
	// JSON allows no comma after the last entry.
	if before := bytes.TrimRight(head, " \t\r\n"); f.Parent.Style&yaml.FlowStyle != 0 && m[1] == nil && bytes.HasSuffix(before, []byte(",")) {
		head = slices.Concat(before[:len(before)-1], bytes.TrimLeft(head[len(before):], " "))
	}
	fixed := slices.Concat(head, tail)
	sameField := func(a, b Field) bool { return a.Path == b.Path && a.Value.Value == b.Value.Value }
	if !slices.EqualFunc(ParseConfig(c.Path, fixed, c.DropIn).Fields(), c.Without(path).Fields(), sameField) {
		return nil
	}
	return fixed
}

// Offset returns where a node begins. The parser counts columns in characters, and not the byte order mark.
func Offset(data []byte, n *yaml.Node) int {
	rest := bytes.TrimPrefix(data, []byte("\ufeff"))
	for range n.Line - 1 {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(rest)
		rest = rest[size:]
	}
	return len(data) - len(rest)
}
