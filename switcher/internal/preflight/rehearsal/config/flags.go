package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

func named(name string) func(launch.Flag) bool {
	return func(f launch.Flag) bool { return f.Name == launch.FlagName(name) }
}

// naming marks a finding as safe to publish if the unknown word looks like the name of a flag or a gate. Anything
// else may be part of a value.
func naming(f finding.Finding, word string) finding.Finding {
	if regexp.MustCompile(`^(--[a-z]+[0-9]?([-_][a-z]+[0-9]?)*|[A-Z][A-Za-z]+[0-9]{0,2}[A-Za-z]*)$`).MatchString(word) {
		return f.Plain()
	}
	return f
}

func (r *reader) unknownFlag(m []string) bool {
	f := naming(finding.Flag.Error(r.name+" has no flag "+m[1]), m[1]).
		WithHint("check its spelling; if it was removed, move the setting to the kubelet's configuration file, or remove it")
	return r.dropFlags(Cause{f, UnknownFlag, launch.FlagName(m[1])}, named(m[1]))
}

func (r *reader) unknownShorthand(m []string) bool {
	f := finding.Flag.Error(r.name + " has no flag " + m[1]).WithHint("a long flag begins with two dashes")
	return r.dropFlags(Cause{Finding: f}, func(f launch.Flag) bool {
		return strings.HasPrefix(f.Name, "-") && strings.HasSuffix(r.left.Args[f.First].Text, m[1][1:])
	})
}

func (r *reader) missingValue(m []string) bool {
	f := finding.Flag.Error(r.name + " needs a value for " + m[1]).Plain().WithHint("give it one, or remove it")
	return r.dropFlags(Cause{Finding: f}, func(f launch.Flag) bool { return f.First == len(r.left.Args)-1 })
}

func (r *reader) badValue(m []string) bool {
	value, _ := strconv.Unquote(m[1])
	f := idOf(m[2], finding.Flag).Error(fmt.Sprintf("%s rejects the value %s of %s: %s", r.name, m[1], m[2], m[3])).
		Publicly(r.name + " rejects the value of " + m[2]).WithHint("correct the value")
	return r.dropFlags(Cause{f, BadValue, launch.FlagName(m[2])}, func(f launch.Flag) bool {
		// A flag that lacks its value has taken the next flag as its value.
		return (named(m[2])(f) || "-"+f.Name == m[2]) && (f.Value == value || !f.HasValue)
	})
}

func (r *reader) strayWord(m []string) bool {
	f := finding.Flag.Error(fmt.Sprintf("%s takes only flags, and %q is not a flag", r.name, m[1])).
		WithHint("write --flag=value with plain dashes and quotes; systemd treats a comment after an assignment as arguments")
	i := slices.IndexFunc(r.left.Args, func(a launch.Arg) bool { return strings.Join(strings.Fields(a.Text), " ") == m[1] })
	if i >= 0 {
		f = f.At(r.left.Args[i].Source)
		// The following words on the line, up to the next flag, belong to the same fault: a comment, for example.
		end := i + 1
		for end < len(r.left.Args) && r.left.Args[end].Source == f.Source && !strings.HasPrefix(r.left.Args[end].Text, "-") {
			end++
		}
		r.left.Args = slices.Concat(r.left.Args[:i], r.left.Args[end:])
	}
	r.report(f)
	return i >= 0
}

func (r *reader) unknownGate(m []string) bool {
	f := naming(finding.FeatureGate.Error(r.name+" has no feature gate "+m[1]), m[1]).
		WithHint("check in the release notes whether the feature is now always on, or gone; then remove the gate")
	return r.dropGate(Cause{f, UnknownGate, m[1]})
}

func (r *reader) lockedGate(m []string) bool {
	f := finding.FeatureGate.Error(fmt.Sprintf("%s has locked the feature gate %s to %s, and it is set to %s", r.name, m[1], m[3], m[2])).
		Publicly(r.name + " has locked the feature gate " + m[1]).
		WithHint("make sure that the node can work with it " + m[3] + "; then remove the gate")
	return r.dropGate(Cause{f, LockedGate, m[1]})
}

func (r *reader) dropGate(c Cause) bool {
	var places []finding.Source
	for _, s := range r.left.Gates()[c.Name] {
		places = append(places, s.Source)
	}
	r.left = r.left.WithoutEntries("feature-gates", map[string]bool{c.Name: true}).WithoutFields("featureGates." + c.Name)
	return r.reportAt(c, places)
}

func (r *reader) forbiddenLabels(m []string) (again bool) {
	places := map[string][]finding.Source{}
	for _, s := range r.left.FlagEntries("node-labels", "=") {
		places[s.Key] = append(places[s.Key], s.Source)
	}
	keys := map[string]bool{}
	for key := range strings.FieldsSeq(m[1]) {
		f := finding.Label.Error(r.name + " may not give its Node the label " + key).WithHint("remove it from --node-labels, and set it with kubectl label")
		keys[key] = true
		again = r.reportAt(Cause{f, Label, key}, places[key]) || again
	}
	r.left = r.left.WithoutEntries("node-labels", keys)
	return again
}

func (r *reader) invalidLabels(m []string) bool {
	f := finding.Label.Error(r.name + " rejects --node-labels: " + m[1]).WithHint("correct the label")
	return r.dropFlags(Cause{f, BadValue, "node-labels"}, named("node-labels"))
}

// checkHealthzPort validates the node's own healthz port. The kubelet can't, since the rehearsal replaces it with stopPort.
func (r *reader) checkHealthzPort() {
	s := r.left.Get("healthz-port", "healthzPort")
	_, isFlag := r.left.Flag("healthz-port")
	if port, err := strconv.ParseInt(s.Value, 0, 64); s.Value != "" && (err != nil && isFlag || port < 0 || port > 65535) {
		id := finding.Config
		if isFlag {
			id = finding.Flag
		}
		r.report(id.Error(fmt.Sprintf("the healthz port (--healthz-port, healthzPort) is %q", s.Value)).At(s.Source).WithHint("use a port from 1 to 65535, or 0 for none"))
	}
}
