package config

import (
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

// names finds a flag or a field by what a kubelet calls it, however many there are.
type names struct {
	flags, flagsByValue map[string]launch.Flag
	// paths and ends hold the fields in lower case, those of the strongest file first.
	paths, ends map[string][]launch.Field
}

func namesOf(l launch.Launch) names {
	n := names{map[string]launch.Flag{}, map[string]launch.Flag{}, map[string][]launch.Field{}, map[string][]launch.Field{}}
	for _, f := range l.Flags() {
		n.flags[f.Name] = f
		if f.Value != "" {
			n.flagsByValue[f.Value] = f
		}
	}
	for _, c := range slices.Backward(l.Configs) {
		for _, f := range c.Fields() {
			path := strings.ToLower(f.Path)
			n.paths[path] = append(n.paths[path], f)
			for _, end, ok := strings.Cut(path, "."); ok; _, end, ok = strings.Cut(end, ".") {
				n.ends[end] = append(n.ends[end], f)
			}
		}
	}
	return n
}

// fields returns those with this path, or else with this end of a path, in any case.
func (n names) fields(name string) []launch.Field {
	name = strings.ToLower(name)
	if found := n.paths[name]; found != nil {
		return found
	}
	return n.ends[name]
}

func (n names) field(name string) (launch.Field, bool) {
	found := n.fields(name)
	if len(found) == 0 {
		return launch.Field{}, false
	}
	return found[0], true
}
