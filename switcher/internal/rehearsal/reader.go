package rehearsal

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelog"
	"kubelet-switch/switcher/internal/launch"
)

const unproven = "its arguments and configuration are not proven; a switch that fails is undone"

// reader turns one kubelet's output into causes, run after run.
type reader struct {
	name      string // "kubelet 1.34"
	original  launch.Launch
	left      launch.Launch // less what was rejected so far
	flagsOnly bool
	causes    []Cause
}

// complaints are tried in order. A handler reports the cause, and says whether it took that out of the
// launch, so that another run can get further.
var complaints = []struct {
	pattern string
	handle  func(r *reader, m []string) bool
}{
	{`unknown flag: (--\S*)`, (*reader).unknownFlag},
	{`unknown shorthand flag: '.*?' in (-\S*)`, (*reader).unknownShorthand},
	{`flag needs an argument: (?:'.' in )?(-\S+)`, (*reader).missingValue},
	{`invalid argument (".*") for "(?:-\w, )?(--[^"]+)" flag: (.*)`, (*reader).badValue},
	{`(?i)(?:unknown command:?|bad flag syntax:) ?(.*)`, (*reader).strayWord},
	{`unrecognized feature gate: ([^\s,\]]+)`, (*reader).unknownGate},
	{`cannot set feature gate (\S+) to (\w+), feature is locked to (\w+)`, (*reader).lockedGate},
	{`labels specified with --node-labels: \[(.*?)\]`, (*reader).forbiddenLabels},
	{`invalid node labels: (.*)`, (*reader).invalidLabels},
	{`(?i)failed to (?:load kubelet config|merge kubelet config).*`, (*reader).undecodable},
	{`.*\(--healthz-port\) ` + stopPort + `.*`, (*reader).validation},
	{`(?i)(?:failed to validate kubelet flags|failed to parse kubelet flag|failed to set feature gates[^:]*|failed to merge global[^:]*|initialize logging): (.*)`, (*reader).other},
}

// read reports what one run's output says, and whether to run again.
func (r *reader) read(output string) (again bool) {
	// One pass, longest first, so that config.d/… is not taken for config.
	var names []string
	for i, c := range slices.Backward(r.left.Configs) {
		names = append(names, copyOf(i, c), c.Path)
	}
	entries := kubelog.Parse(strings.NewReplacer(names...).Replace(output))
	for _, e := range entries {
		r.notice(e.Text)
	}
	cause := kubelog.Cause(entries)
	if cause.Level > kubelog.Other {
		for _, c := range complaints {
			if m := regexp.MustCompile(c.pattern).FindStringSubmatch(cause.Text); m != nil {
				return c.handle(r, m)
			}
		}
	}
	if !r.flagsOnly || !strings.Contains("\n"+output, "\nKubernetes v") {
		r.report(finding.Rehearsal.Warning(fmt.Sprintf("what %s said in the rehearsal is not understood: %q", r.name, kubelog.Short(cause.Text))).WithHint(unproven))
	}
	return false
}

// notice reports what a kubelet only grumbles about.
func (r *reader) notice(text string) {
	if rest, ok := strings.CutPrefix(text, "Flag --"); ok {
		name, why, deprecated := strings.Cut(rest, " has been deprecated, ")
		if f, given := r.original.Flag(name); deprecated && given {
			if strings.Contains(why, "should be set via the config file") {
				why = "set it in the kubelet's configuration file instead"
			}
			r.report(finding.Flag.Warning(r.name + " still takes --" + name + ", but it is deprecated").At(f.Source).WithHint(why))
		}
		return
	}
	if _, rest, ok := strings.Cut(text, " feature gate "); ok && strings.Contains(text, "It will be removed in a future release") {
		name, _, _ := strings.Cut(rest, "=")
		for _, s := range r.original.Gate(name) {
			r.report(finding.FeatureGate.Warning(r.name + " still takes the feature gate " + name + ", but a later one will not").At(s.Source).WithHint("remove it"))
		}
		return
	}
	if strings.Contains(text, "lenient decoding") || strings.Contains(text, "found unknown field") {
		for _, m := range regexp.MustCompile(`unknown field(?: "([^"]+)"|: ([^\s,]+))`).FindAllStringSubmatch(text, -1) {
			field, _ := r.field(m[1] + m[2])
			r.report(finding.Config.Warning(r.name + " does not know the field " + m[1] + m[2] + ", and ignores it").
				At(field.Source).WithHint("check its spelling, or remove it"))
		}
	}
}

func (r *reader) report(f finding.Finding) { r.reportCause(Cause{Finding: f}) }

func (r *reader) reportCause(c Cause) {
	if c.Message = kubelog.Short(c.Message); !slices.Contains(r.causes, c) {
		r.causes = append(r.causes, c)
	}
}

// dropFlags reports and takes out each flag that matches. If none does, the cause still counts.
func (r *reader) dropFlags(c Cause, match func(launch.Flag) bool) bool {
	flags := slices.DeleteFunc(r.left.Flags(), func(f launch.Flag) bool { return !match(f) })
	for _, f := range flags {
		c.Source = f.Source
		r.reportCause(c)
	}
	for _, f := range slices.Backward(flags) {
		r.left.Args = slices.Delete(r.left.Args, f.First, f.Last+1)
	}
	if len(flags) == 0 {
		r.reportCause(c)
	}
	return len(flags) > 0
}

// dropEntry takes a key out of each flag such as --feature-gates=A=true,B=true.
func (r *reader) dropEntry(flag, key string) {
	for _, f := range r.left.Flags() {
		if f.Name == flag {
			kept := slices.DeleteFunc(strings.Split(f.Value, ","), func(entry string) bool {
				name, _, _ := strings.Cut(entry, "=")
				return strings.TrimSpace(name) == key
			})
			arg := &r.left.Args[f.Last]
			arg.Text = strings.TrimSuffix(arg.Text, f.Value) + strings.Join(kept, ",")
		}
	}
}

func (r *reader) dropField(path string) {
	for i, c := range r.left.Configs {
		r.left.Configs[i] = c.Without(path)
	}
}

// field finds a field by the name that a kubelet gives it: its path, or the end of that, in any case.
func (r *reader) field(name string) (launch.Field, bool) {
	name = strings.ToLower(name)
	for _, exact := range []bool{true, false} {
		for _, c := range slices.Backward(r.left.Configs) {
			for _, f := range c.Fields() {
				if path := strings.ToLower(f.Path); path == name || !exact && strings.HasSuffix(path, "."+name) {
					return f, true
				}
			}
		}
	}
	return launch.Field{}, false
}
