package launch

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/finding"
)

// Flag is one flag among the arguments. Its value is in Args[Last], which may be Args[First].
type Flag struct {
	Name, Value string
	HasValue    bool
	First, Last int
	Source      finding.Source
}

// Flags groups the arguments. The kubelet takes no others, so a bare word after a flag is its value.
func (l Launch) Flags() []Flag {
	var flags []Flag
	for i, a := range l.Args {
		if !strings.HasPrefix(a.Text, "-") {
			continue
		}
		f := Flag{First: i, Last: i, Source: a.Source}
		f.Name, f.Value, f.HasValue = strings.Cut(strings.TrimPrefix(a.Text, "--"), "=")
		f.Name = FlagName(f.Name)
		if !f.HasValue && i+1 < len(l.Args) && !strings.HasPrefix(l.Args[i+1].Text, "-") {
			f.Value, f.HasValue, f.Last = l.Args[i+1].Text, true, i+1
		}
		flags = append(flags, f)
	}
	return flags
}

// FlagName normalises a name as the kubelet does. A shorthand keeps its dash.
func FlagName(name string) string {
	return strings.ReplaceAll(strings.TrimPrefix(name, "--"), "_", "-")
}

// Flag returns the occurrence that counts: the last.
func (l Launch) Flag(name string) (Flag, bool) {
	for _, f := range slices.Backward(l.Flags()) {
		if f.Name == name {
			return f, true
		}
	}
	return Flag{}, false
}

// Setting is a value that the kubelet is given. Key is set for an entry of a map.
type Setting struct {
	Key, Value string
	Set        bool
	Source     finding.Source
}

// Or returns the value, or the kubelet's default.
func (s Setting) Or(fallback string) string {
	if !s.Set {
		return fallback
	}
	return s.Value
}

// Bool reads a flag's spellings and those of YAML 1.1.
func (s Setting) Bool(fallback bool) bool {
	if !s.Set {
		return fallback
	}
	return !slices.Contains([]string{"false", "f", "0", "no", "n", "off"}, strings.ToLower(s.Value))
}

// fields returns a field from each file that sets it, the weakest first.
func (l Launch) fields(path string) []Field {
	var fields []Field
	for _, c := range l.Configs {
		if f, ok := c.Field(path); ok && f.Value.Tag != "!!null" {
			fields = append(fields, f)
		}
	}
	return fields
}

// Get returns a setting that a flag or a field can give; either name may be empty. The flag wins.
// A list comes joined by commas.
func (l Launch) Get(flag, field string) Setting {
	if f, ok := l.Flag(flag); ok && flag != "" {
		return Setting{Value: f.Value, Set: true, Source: f.Source}
	}
	fields := l.fields(field)
	if len(fields) == 0 {
		return Setting{}
	}
	f := fields[len(fields)-1]
	s := Setting{Value: f.Value.Value, Set: true, Source: f.Source}
	if f.Value.Kind == yaml.SequenceNode {
		var items []string
		for _, item := range f.Value.Content {
			items = append(items, item.Value)
		}
		s.Value = strings.Join(items, ",")
	}
	return s
}

// FlagEntries returns the entries of every occurrence of a flag such as --node-labels=a=b,c=d.
func (l Launch) FlagEntries(flag, separator string) []Setting {
	var entries []Setting
	for _, f := range l.Flags() {
		for entry := range strings.SplitSeq(f.Value, ",") {
			if key, value, _ := strings.Cut(entry, separator); f.Name == flag && entry != "" {
				entries = append(entries, Setting{strings.TrimSpace(key), strings.TrimSpace(value), true, f.Source})
			}
		}
	}
	return entries
}

// FieldEntries returns the entries of a map in every file, the weakest first.
func (l Launch) FieldEntries(field string) []Setting {
	var entries []Setting
	for _, f := range l.fields(field) {
		for i := 0; f.Value.Kind == yaml.MappingNode && i+1 < len(f.Value.Content); i += 2 {
			key, value := f.Value.Content[i], f.Value.Content[i+1]
			if value.Alias != nil {
				value = value.Alias
			}
			entries = append(entries, Setting{key.Value, value.Value, true, finding.Source{File: f.Source.File, Line: key.Line}})
		}
	}
	return entries
}

// Map returns the entries that count of a map such as kubeReserved. The flag replaces the whole field.
func (l Launch) Map(flag, separator, field string) []Setting {
	entries := l.FlagEntries(flag, separator)
	if _, given := l.Flag(flag); !given {
		entries = l.FieldEntries(field)
	}
	var last []Setting
	for _, e := range entries {
		last = append(slices.DeleteFunc(last, func(s Setting) bool { return s.Key == e.Key }), e)
	}
	return last
}

// Gate returns every place that sets a feature gate, the weakest first.
func (l Launch) Gate(name string) []Setting {
	all := append(l.FieldEntries("featureGates"), l.FlagEntries("feature-gates", "=")...)
	return slices.DeleteFunc(all, func(s Setting) bool { return s.Key != name })
}
