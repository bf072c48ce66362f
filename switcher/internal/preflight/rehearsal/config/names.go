package config

import (
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

// names indexes the flags and fields by the names that a kubelet uses, so lookups stay fast however many there are.
type names struct {
	flags, flagsByValue map[string]launch.Flag
	// paths and ends index the fields by lower-case path and path suffix. The file with the highest precedence comes first.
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

// fields returns the fields with this path, or else with this path suffix, ignoring case.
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
