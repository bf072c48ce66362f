package launch

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/sys/paths"
)

// The limits for a configuration file. The deepest real setting is at level 5. Without them, a small file could make
// kubelet-switch or the rehearsed kubelet use gigabytes of memory.
const (
	maxDepth   = 32
	maxName    = 512   // bytes in a field's path
	maxRepeats = 10000 // values that aliases expand to
)

// excess describes a limit that a configuration exceeds.
type excess struct {
	line int
	what string
}

func tooDeep(line int) *excess {
	return &excess{line, fmt.Sprintf("is nested more than %d levels deep", maxDepth)}
}

// plainer normalizes a YAML document to what the kubelet sees: no aliases, merge keys or repeated keys.
type plainer struct {
	excess *excess
	// aliasLine is the line of the outermost alias that is being followed.
	aliasLine             int
	repeats, repeatedSize int
}

// plain returns a normalized copy of node. depth is its nesting level, and name is the length of its field path.
func (p *plainer) plain(node *yaml.Node, depth, name int) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return p.follow(node, depth, name)
	}
	p.check(node, depth, name)
	out := *node
	out.Anchor, out.Content = "", nil
	if p.excess != nil {
		return &out
	}
	if node.Kind != yaml.MappingNode {
		for _, item := range node.Content {
			out.Content = append(out.Content, p.plain(item, depth+1, name))
		}
		return &out
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key := p.plain(pair[0], depth+1, name)
		if key.Tag == "!!merge" {
			out.Content = append(out.Content, merged(p.plain(pair[1], depth+1, name))...)
		} else {
			out.Content = append(out.Content, key, p.plain(pair[1], depth+1, name+len(key.Value)+1))
		}
	}
	out.Content = lastOfEachKey(out.Content)
	return &out
}

func (p *plainer) follow(alias *yaml.Node, depth, name int) *yaml.Node {
	if p.aliasLine == 0 {
		p.aliasLine = alias.Line
		defer func() { p.aliasLine = 0 }()
	}
	return p.plain(alias.Alias, depth, name)
}

func (p *plainer) check(node *yaml.Node, depth, name int) {
	line := node.Line
	if p.aliasLine != 0 {
		line = p.aliasLine
		p.repeats++
		p.repeatedSize += len(node.Value)
	}
	switch {
	case p.excess != nil:
	case depth > maxDepth:
		p.excess = tooDeep(line)
	case name > maxName:
		p.excess = &excess{line, fmt.Sprintf("has a field whose full name is longer than %d bytes", maxName)}
	case p.repeats > maxRepeats || p.repeatedSize > paths.MaxFile:
		p.excess = &excess{line, fmt.Sprintf("has aliases that stand for more than %d values or 1 MiB", maxRepeats)}
	}
}

// merged returns the pairs that a << key adds. In a list of maps the first takes precedence, so its pairs come last.
func merged(value *yaml.Node) (pairs []*yaml.Node) {
	maps := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		maps = value.Content
	}
	for _, m := range slices.Backward(maps) {
		if m.Kind == yaml.MappingNode {
			pairs = append(pairs, m.Content...)
		}
	}
	return pairs
}

func lastOfEachKey(pairs []*yaml.Node) []*yaml.Node {
	last := make(map[string]int, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		last[pairs[i].Value] = i
	}
	kept := pairs[:0]
	for i := 0; i < len(pairs); i += 2 {
		if last[pairs[i].Value] == i {
			kept = append(kept, pairs[i], pairs[i+1])
		}
	}
	return kept
}

// deepBrackets looks for too deep nesting in a file that does not parse. The parser gives up on such a file without
// reporting a line.
func deepBrackets(data []byte) *excess {
	depth, line := 0, 1
	for _, c := range data {
		switch c {
		case '\n':
			line++
		case '[', '{':
			depth++
		case ']', '}':
			depth = max(0, depth-1)
		}
		if depth > maxDepth {
			return tooDeep(line)
		}
	}
	return nil
}
