package config

import (
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
)

// deprecations are the same on every run, so each kind ends up as one finding.
type deprecations struct {
	flags map[string]string // why, by name
	gates map[string]bool
}

// notice records a kubelet's warnings, which do not stop it.
func (r *reader) notice(e log.Entry) {
	if rest, ok := strings.CutPrefix(e.Text, "Flag --"); ok {
		if name, why, deprecated := strings.Cut(rest, " has been deprecated, "); deprecated {
			r.deprecated.flags[name] = why
		}
		return
	}
	if strings.Contains(e.Text, " feature gate") && strings.Contains(e.Text, "It will be removed in a future release") {
		name := e.Gate // from 1.36
		if _, rest, ok := strings.Cut(e.Text, " feature gate "); ok {
			name, _, _ = strings.Cut(rest, "=")
		}
		r.deprecated.gates[name] = true
		return
	}
	if strings.Contains(e.Text, "lenient decoding") || strings.Contains(e.Text, "found unknown field") {
		for _, m := range regexp.MustCompile(`unknown field(?: "([^"]+)"|: ([^\s,]+))`).FindAllStringSubmatch(e.Text, -1) {
			field, _ := r.names.field(m[1] + m[2])
			r.report(finding.Config.Warning(r.name + " does not know the field " + m[1] + m[2] + ", and ignores it").
				At(field.Source).WithHint("check its spelling, or remove it"))
		}
	}
}

func (r *reader) reportDeprecatedFlags() {
	const inConfig = "should be set via the config file"
	var names, hints []string
	var first finding.Source
	for _, f := range r.original.Flags() {
		why, deprecated := r.deprecated.flags[f.Name]
		if !deprecated {
			continue
		}
		delete(r.deprecated.flags, f.Name)
		if len(names) == 0 {
			first = f.Source
		}
		names = append(names, "--"+f.Name)
		if strings.Contains(why, inConfig) {
			why = "set it in the kubelet's configuration file instead"
		}
		hints = append(hints, why)
	}
	switch {
	case len(names) == 1:
		r.report(finding.Flag.Warning(r.name + " still accepts " + names[0] + ", but it is deprecated").Plain().At(first).WithHint(hints[0]))
	case len(names) > 1:
		r.report(finding.Flag.Warning(r.name + " still accepts " + list(names) + ", but they are deprecated").Plain().At(first).
			WithHint("most belong in the kubelet's configuration file; kubelet --help says what replaces each"))
	}
}

func (r *reader) reportDeprecatedGates() {
	gates := r.original.Gates()
	var names []string
	for name := range r.deprecated.gates {
		if len(gates[name]) > 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return
	}
	slices.Sort(names)
	noun, hint := "gate ", "remove it"
	if len(names) > 1 {
		noun, hint = "gates ", "remove them"
	}
	r.report(finding.FeatureGate.Warning(r.name + " still accepts the feature " + noun + list(names) + ", but a later one will not").Plain().
		At(gates[names[0]][0].Source).WithHint(hint))
}

func list(names []string) string {
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " and " + names[last]
}
