package launch

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/secret"
)

// Difference is a setting that has changed. From or To is nil if the setting is not set on that side.
type Difference struct {
	// Setting is a field such as evictionHard.memory.available, a flag such as --max-pods, or a variable.
	Setting string  `json:"setting"`
	From    *string `json:"from"`
	To      *string `json:"to"`
	// Source is where it is set now or, if it was removed, the file that used to set it.
	finding.Source
}

// IsFlag reports whether the setting is among the kubelet's arguments.
func (d Difference) IsFlag() bool { return strings.HasPrefix(d.Setting, "--") }

// HideDifferences returns a copy without credentials.
func HideDifferences(all []Difference, hide func(string) string) []Difference {
	all = slices.Clone(all)
	for i := range all {
		d := &all[i]
		d.Setting = hide(d.Setting)
		for _, side := range []**string{&d.From, &d.To} {
			if *side != nil {
				*side = new(hide(**side))
			}
		}
	}
	return all
}

// key identifies a setting. For a flag or a variable file is empty, so moving one to another file is not a difference.
type key struct{ file, name string }

func (k key) isFlag() bool { return strings.HasPrefix(k.name, "--") }

type value struct {
	text   string
	secret bool
	finding.Source
}

func (v value) shown() *string {
	if v.secret {
		return new(secret.Hidden)
	}
	return new(v.text)
}

// Compare lists the differences between two launches of one unit: first removed settings, then changed ones, then new
// ones. The variables in skip are ignored.
func Compare(unit Unit, then, now Launch, skip ...string) []Difference {
	before, after := then.values(unit, skip), now.values(unit, skip)
	var gone, changed, added []Difference
	for _, c := range now.Configs {
		if len(c.Fields()) == 0 { // otherwise each of its settings would be reported as removed
			maps.DeleteFunc(before, func(k key, _ value) bool { return k.file == c.Path })
			changed = append(changed, Difference{Setting: "the whole file", From: new("readable"), To: new("empty, or not YAML"), Source: finding.Source{File: c.Path}})
		}
	}
	for k, was := range before {
		is, stays := after[k]
		if !stays {
			gone = append(gone, Difference{Setting: k.name, From: was.shown(), Source: finding.Source{File: was.File}})
		} else if is.text != was.text {
			changed = append(changed, Difference{k.name, was.shown(), is.shown(), is.Source})
		}
	}
	for k, is := range after {
		if _, was := before[k]; !was {
			added = append(added, Difference{Setting: k.name, To: is.shown(), Source: is.Source})
		}
	}
	for _, group := range [][]Difference{gone, changed, added} {
		slices.SortFunc(group, func(a, b Difference) int {
			return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Setting, b.Setting))
		})
	}
	return slices.Concat(gone, changed, added)
}

func (l Launch) values(unit Unit, skip []string) map[key]value {
	all := map[key]value{}
	for _, f := range l.Flags() {
		k := key{name: "--" + strings.TrimPrefix(f.Name, "-")}
		text := cmp.Or(f.Value, map[bool]string{true: `""`, false: "true"}[f.HasValue])
		all[k] = value{strings.TrimPrefix(all[k].text+", "+text, ", "), secret.IsName(k.name), f.Source}
	}
	for _, c := range l.Configs {
		if c.root != nil {
			addLeaves(all, Field{Value: c.root, Source: finding.Source{File: c.Path}})
		}
	}
	// Skip the variables that ExecStart uses: their changes already show as changed flags.
	arguments := regexp.MustCompile(`\w+`).FindAllString(strings.Join(Texts(unit.command().Words), " "), -1)
	for name, v := range l.env {
		if !slices.Contains(arguments, name) && !slices.Contains(skip, name) {
			all[key{name: name}] = value{v.Text, true, v.Source}
		}
	}
	return all
}

func addLeaves(all map[key]value, parent Field) {
	for _, f := range parent.Entries() {
		name := strings.TrimPrefix(f.Path, ".")
		if f.Value.Kind == yaml.MappingNode {
			addLeaves(all, f)
		} else {
			all[key{f.Source.File, name}] = value{flow(f.Value), secret.IsName(name), f.Source}
		}
	}
}

// Text returns a field's value on one line, as a Difference shows it.
func (f Field) Text() string { return flow(f.Value) }

// flow formats a value on one line. The result doesn't depend on the file's quoting or key order.
func flow(node *yaml.Node) string {
	var items []string
	switch node.Kind {
	case yaml.SequenceNode:
		for _, item := range node.Content {
			items = append(items, flow(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			items = append(items, pair[0].Value+": "+flow(pair[1]))
		}
		slices.Sort(items)
		return "{" + strings.Join(items, ", ") + "}"
	}
	return cmp.Or(node.Value, `""`)
}
