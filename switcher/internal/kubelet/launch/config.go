package launch

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/finding"
)

// Config is one KubeletConfiguration file. If it doesn't parse it has no fields, and the kubelet will report the error.
type Config struct {
	Path   string
	Data   []byte
	DropIn bool
	root   *yaml.Node
	fields []Field
	byPath map[string]int
	excess *excess
}

// Field is a key in a Config, and its value.
type Field struct {
	// Path looks like authentication.x509.clientCAFile. It has no list indexes, as in the kubelet's messages.
	Path       string
	Key, Value *yaml.Node
	Parent     *yaml.Node
	Source     finding.Source
}

func (f Field) null() bool { return f.Value.Tag == "!!null" }

func ParseConfig(path string, data []byte, dropIn bool) Config {
	c := Config{Path: path, Data: data, DropIn: dropIn}
	var doc yaml.Node
	if yaml.Unmarshal(data, &doc) != nil {
		c.excess = deepBrackets(data)
		return c
	}
	if len(doc.Content) == 0 {
		return c
	}
	var p plainer
	root := p.plain(doc.Content[0], 0, 0)
	c.excess = p.excess
	if c.excess == nil {
		c.setRoot(root)
	}
	return c
}

func (c *Config) setRoot(root *yaml.Node) {
	c.root, c.fields = root, nil
	c.collect(root, "")
	c.byPath = make(map[string]int, len(c.fields))
	for i, f := range c.fields {
		c.byPath[f.Path] = i
	}
}

func (c *Config) collect(node *yaml.Node, prefix string) {
	if node.Kind != yaml.MappingNode {
		for _, item := range node.Content {
			c.collect(item, prefix)
		}
		return
	}
	for pair := range slices.Chunk(node.Content, 2) {
		f := newField(c.Path, node, prefix, pair)
		c.fields = append(c.fields, f)
		if len(f.Value.Content) > 0 {
			c.collect(f.Value, f.Path+".")
		}
	}
}

func newField(file string, parent *yaml.Node, prefix string, pair []*yaml.Node) Field {
	return Field{prefix + pair[0].Value, pair[0], pair[1], parent, finding.Source{File: file, Line: pair[0].Line}}
}

// Fields lists the keys at every depth, in the order they are written. The caller must not change the list.
func (c Config) Fields() []Field { return c.fields }

// Field returns the last key with this path.
func (c Config) Field(path string) (Field, bool) {
	i, ok := c.byPath[path]
	if !ok {
		return Field{}, false
	}
	return c.fields[i], true
}

// Entries returns the fields directly beneath a map.
func (f Field) Entries() []Field {
	if f.Value.Kind != yaml.MappingNode {
		return nil
	}
	var entries []Field
	for pair := range slices.Chunk(f.Value.Content, 2) {
		entries = append(entries, newField(f.Source.File, f.Value, f.Path+".", pair))
	}
	return entries
}

// Without returns the configuration without the given fields. Its Data loses the formatting, so it is only for a
// kubelet to read. Fields keep their original line numbers.
func (c Config) Without(paths ...string) Config {
	gone := map[string]bool{}
	for _, path := range paths {
		if _, ok := c.Field(path); ok {
			gone[path] = true
		}
	}
	if len(gone) == 0 {
		return c
	}
	c.setRoot(pruned(c.root, "", gone))
	if data, err := yaml.Marshal(c.root); err == nil {
		c.Data = data
	}
	return c
}

func pruned(node *yaml.Node, prefix string, gone map[string]bool) *yaml.Node {
	if len(node.Content) == 0 {
		return node
	}
	out := *node
	out.Content = nil
	if node.Kind != yaml.MappingNode {
		for _, item := range node.Content {
			out.Content = append(out.Content, pruned(item, prefix, gone))
		}
		return &out
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if path := prefix + pair[0].Value; !gone[path] {
			out.Content = append(out.Content, pair[0], pruned(pair[1], path+".", gone))
		}
	}
	return &out
}

// erases reports whether this file discards the value that earlier files gave a field. The kubelet applies a drop-in as
// a JSON merge patch: any value but a map, including null, replaces the field and everything beneath it.
func (c Config) erases(path string) bool {
	for {
		if f, ok := c.Field(path); ok && f.Value.Kind != yaml.MappingNode {
			return true
		}
		dot := strings.LastIndexByte(path, '.')
		if dot < 0 {
			return false
		}
		path = path[:dot]
	}
}
