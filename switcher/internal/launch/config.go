package launch

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/finding"
)

// Config is one KubeletConfiguration file. One that doesn't parse has no fields: the kubelet will say why.
type Config struct {
	Path   string
	Data   []byte
	DropIn bool
	root   *yaml.Node
}

// Field is a key in a Config, and its value.
type Field struct {
	Path       string // such as authentication.x509.clientCAFile
	Key, Value *yaml.Node
	Parent     *yaml.Node
	Source     finding.Source
}

func ParseConfig(path string, data []byte, dropIn bool) Config {
	c := Config{Path: path, Data: data, DropIn: dropIn}
	var doc yaml.Node
	if yaml.Unmarshal(data, &doc) == nil && len(doc.Content) > 0 {
		c.root = doc.Content[0]
	}
	return c
}

// Fields lists the keys at every depth, in the order they are written.
func (c Config) Fields() []Field {
	var fields []Field
	var walk func(node *yaml.Node, prefix string)
	walk = func(node *yaml.Node, prefix string) {
		for i := 0; node != nil && node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
			key, value := node.Content[i], node.Content[i+1]
			f := Field{prefix + key.Value, key, value, node, finding.Source{File: c.Path, Line: key.Line}}
			if value.Alias != nil {
				f.Value = value.Alias
			}
			fields = append(fields, f)
			walk(value, f.Path+".") // not through an alias, which may contain itself
		}
	}
	walk(c.root, "")
	return fields
}

// Field returns the last key with this path.
func (c Config) Field(path string) (Field, bool) {
	for _, f := range slices.Backward(c.Fields()) {
		if f.Path == path {
			return f, true
		}
	}
	return Field{}, false
}

// Without returns the configuration less one field. Its Data is for a kubelet, not a person: the layout
// is lost. Fields keep the lines of the original.
func (c Config) Without(path string) Config {
	var prune func(node *yaml.Node, prefix string) *yaml.Node
	prune = func(node *yaml.Node, prefix string) *yaml.Node {
		if node.Kind != yaml.MappingNode || !strings.HasPrefix(path, prefix) {
			return node
		}
		pruned := *node
		pruned.Content = nil
		for pair := range slices.Chunk(node.Content, 2) {
			if prefix+pair[0].Value != path {
				pruned.Content = append(pruned.Content, pair[0], prune(pair[1], prefix+pair[0].Value+"."))
			}
		}
		return &pruned
	}
	if _, ok := c.Field(path); ok {
		c.root = prune(c.root, "")
		if data, err := yaml.Marshal(c.root); err == nil {
			c.Data = data
		}
	}
	return c
}
