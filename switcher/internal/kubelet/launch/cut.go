package launch

import (
	"bytes"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Cut returns the YAML or JSON text without one field, which must have a one-word value. It keeps all comments. It
// returns nil if it can't remove exactly that field.
func (c Config) Cut(path string) []byte {
	f, ok := c.Field(path)
	lines := slices.Collect(bytes.Lines(c.Data))
	if !ok || f.Key.Line > len(lines) {
		return nil
	}
	lineStart := len(bytes.Join(lines[:f.Key.Line-1], nil))
	entry := regexp.MustCompile(`(?:^|[\s{,])(["']?` + regexp.QuoteMeta(f.Key.Value) + `["']?[ \t]*:[ \t]*["']?\w+["']?[ \t]*(,[ \t]*)?)`)
	m := entry.FindSubmatchIndex(lines[f.Key.Line-1])
	if m == nil {
		return nil
	}
	head, tail := c.Data[:lineStart+m[2]], c.Data[lineStart+m[3]:]
	if rest, _, _ := bytes.Cut(tail, []byte("\n")); len(bytes.TrimSpace(rest))+len(bytes.TrimSpace(head[lineStart:])) == 0 {
		head, tail = head[:lineStart], tail[min(len(rest)+1, len(tail)):]
	}
	// JSON allows no comma after the last entry.
	if before := bytes.TrimRight(head, " \t\r\n"); f.Parent.Style&yaml.FlowStyle != 0 && m[4] < 0 && bytes.HasSuffix(before, []byte(",")) {
		head = slices.Concat(before[:len(before)-1], bytes.TrimLeft(head[len(before):], " "))
	}
	fixed := slices.Concat(head, tail)
	sameField := func(a, b Field) bool { return a.Path == b.Path && a.Value.Value == b.Value.Value }
	if !slices.EqualFunc(ParseConfig(c.Path, fixed, c.DropIn).Fields(), c.Without(path).Fields(), sameField) {
		return nil
	}
	return fixed
}
