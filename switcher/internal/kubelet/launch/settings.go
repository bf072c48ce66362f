package launch

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/finding"
)

// Setting is a value that the kubelet is given. Key is set for an entry of a map.
type Setting struct {
	Key, Value string
	Set        bool
	Source     finding.Source
}

// Or returns the value if it is set, and otherwise fallback, which is the kubelet's default.
func (s Setting) Or(fallback string) string {
	if !s.Set {
		return fallback
	}
	return s.Value
}

// Bool accepts the boolean spellings of flags and of YAML 1.1. In a map of booleans, null is false.
func (s Setting) Bool(fallback bool) bool {
	if !s.Set {
		return fallback
	}
	return !slices.Contains([]string{"false", "f", "0", "no", "n", "off", "null", "~"}, strings.ToLower(s.Value))
}

// counting returns the files that can affect a field, lowest precedence first.
func (l Launch) counting(field string) []Config {
	for i, c := range slices.Backward(l.Configs) {
		if c.erases(field) {
			return l.Configs[i:]
		}
	}
	return l.Configs
}

// Get returns a setting that a flag or a field can give; either name may be empty. The flag wins.
// The items of a list are joined with commas.
func (l Launch) Get(flag, field string) Setting {
	if f, ok := l.Flag(flag); ok {
		return Setting{Value: f.Value, Set: true, Source: f.ValueSource}
	}
	for _, c := range slices.Backward(l.counting(field)) {
		if f, ok := c.Field(field); ok && field != "" && !f.null() {
			return Setting{Value: joined(f.Value), Set: true, Source: f.Source}
		}
	}
	return Setting{}
}

func joined(value *yaml.Node) string {
	if value.Kind != yaml.SequenceNode {
		return value.Value
	}
	var items []string
	for _, item := range value.Content {
		items = append(items, item.Value)
	}
	return strings.Join(items, ",")
}

// FlagEntries returns the entries of every occurrence of a flag such as --node-labels=a=b,c=d.
func (l Launch) FlagEntries(flag, separator string) []Setting {
	var entries []Setting
	for _, f := range l.Named(flag) {
		entries = slices.Grow(entries, strings.Count(f.Value, ",")+1)
		for _, e := range l.Entries(f) {
			key, value, _ := strings.Cut(e.Text, separator)
			if e.Text != "" {
				entries = append(entries, Setting{strings.TrimSpace(key), strings.TrimSpace(value), true, e.Source})
			}
		}
	}
	return entries
}

// fieldEntries returns the entries of a map in some files. A null in a drop-in is an entry that is not Set.
func fieldEntries(configs []Config, field string) []Setting {
	var entries []Setting
	for _, c := range configs {
		if f, ok := c.Field(field); ok {
			for _, e := range f.Entries() {
				entries = append(entries, Setting{e.Key.Value, e.Value.Value, !c.DropIn || !e.null(), e.Source})
			}
		}
	}
	return entries
}

// Map returns the effective entries of a map such as kubeReserved. The flag replaces the whole field.
func (l Launch) Map(flag, separator, field string) []Setting {
	entries := l.FlagEntries(flag, separator)
	if _, given := l.Flag(flag); !given {
		entries = fieldEntries(l.counting(field), field)
	}
	last := make(map[string]int, len(entries))
	for i, e := range entries {
		last[e.Key] = i
	}
	counts := make([]Setting, 0, len(last))
	for i, e := range entries {
		if last[e.Key] == i && e.Set {
			counts = append(counts, e)
		}
	}
	return counts
}

// Gates returns, for each feature gate, every place that sets it, lowest precedence first. A kubelet rejects an invalid
// gate in its main configuration file even if a drop-in deletes it.
func (l Launch) Gates() map[string][]Setting {
	gates := map[string][]Setting{}
	for _, s := range append(fieldEntries(l.Configs, "featureGates"), l.FlagEntries("feature-gates", "=")...) {
		if s.Set {
			gates[s.Key] = append(gates[s.Key], s)
		}
	}
	return gates
}

// Gate returns the effective setting of a feature gate. The flag's entries are merged into the field's.
func (l Launch) Gate(name string) Setting {
	for _, s := range slices.Backward(append(l.Map("", "", "featureGates"), l.FlagEntries("feature-gates", "=")...)) {
		if s.Key == name {
			return s
		}
	}
	return Setting{}
}
