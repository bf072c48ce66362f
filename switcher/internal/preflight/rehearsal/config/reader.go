package config

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/log"
)

const (
	unverifiedHint = "its arguments and configuration are not verified; a switch that fails is undone"
	// DeniedHint and NewerHint are the advice for a sandbox that is denied, and for output that is not understood.
	DeniedHint = "if SELinux denies the sandbox, ausearch -m avc shows the rule that is missing"
	NewerHint  = "if this kubelet is newer than kubelet-switch, update kubelet-switch"
)

// reader turns one kubelet's output into causes, run after run.
type reader struct {
	name     string // "kubelet 1.34"
	original launch.Launch
	left     launch.Launch // without the settings rejected so far
	// noSandbox says why there is no sandbox. notRun means that the kubelet may not be executed outside it either.
	noSandbox error
	notRun    bool
	// otherMachine is as in Stage.
	otherMachine bool
	causes       []Cause
	seen         map[Cause]bool
	// names indexes left as it was in the last run.
	names      names
	deprecated deprecations
	// These failed the validation, after which there is no further run.
	invalidFlags  []launch.Flag
	invalidFields []string
}

func newReader(name string, l launch.Launch) *reader {
	return &reader{name: name, original: l, left: l, seen: map[Cause]bool{}, deprecated: deprecations{map[string]string{}, map[string]bool{}}}
}

func (r *reader) outcome() Outcome {
	r.reportDeprecatedFlags()
	r.reportDeprecatedGates()
	o := Outcome{Causes: r.causes, Accepted: r.left.WithoutFlags(r.invalidFlags).WithoutFields(r.invalidFields...)}
	if r.noSandbox == nil {
		return o
	}
	done := "checked only the names and syntax of its flags"
	if r.notRun {
		done = "was not rehearsed"
	}
	f := finding.Rehearsal.Warning(log.Short(fmt.Sprintf("%v; so %s %s", r.noSandbox, r.name, done))).WithHint("run this as root, where namespaces are allowed")
	if errors.Is(r.noSandbox, fs.ErrPermission) {
		f.Hint += "; " + DeniedHint
		o.Denied = &f
	}
	o.Causes = slices.Insert(o.Causes, 0, Cause{Finding: f})
	return o
}

// complaints are tried in order. A handler reports the cause, and returns whether it removed the setting from the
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

// read reports the causes in one run's output, and returns whether to run again.
func (r *reader) read(output string) (again bool) {
	// Map the copies' paths to the real ones in one pass, longest first, so that config.d/… is not mistaken for config.
	var files []string
	for i, c := range slices.Backward(r.left.Configs) {
		if !c.DropIn {
			files = append(files, dropInDir, r.left.Path("config-dir", "", dropInDir))
		}
		files = append(files, copyOf(i, c), c.Path)
	}
	entries := log.Parse(strings.NewReplacer(files...).Replace(output))
	r.names = namesOf(r.left)
	for _, e := range entries {
		r.notice(e)
	}
	cause := log.Cause(entries)
	if cause.Level > log.Other {
		for _, c := range complaints {
			if m := regexp.MustCompile(c.pattern).FindStringSubmatch(cause.Text); m != nil {
				return c.handle(r, m)
			}
		}
	}
	switch {
	case cause.Level == log.Fatal || len(entries) > 0 && entries[len(entries)-1].Level == log.Error:
		r.report(finding.Start.Error(r.name + " fails at startup: " + cause.Text).WithHint("correct the setting that the error names; if it names none of your settings, reinstall this kubelet"))
	case r.noSandbox == nil || !strings.Contains("\n"+output, "\nKubernetes v"):
		f := finding.Rehearsal.Warning(fmt.Sprintf("the rehearsal output of %s is not understood: %q", r.name, log.Short(cause.Text)))
		r.reportCause(Cause{Finding: f.WithHint(unverifiedHint + "; " + NewerHint), Kind: NotUnderstood})
	}
	return false
}

func (r *reader) report(f finding.Finding) { r.reportCause(Cause{Finding: f}) }

func (r *reader) reportCause(c Cause) {
	c.Message = log.Short(c.Message)
	if !r.seen[c] {
		r.seen[c] = true
		r.causes = append(r.causes, c)
	}
}

// dropFlags reports and removes each flag that matches. If none matches, the cause is still reported.
func (r *reader) dropFlags(c Cause, match func(launch.Flag) bool) bool {
	flags := slices.DeleteFunc(r.left.Flags(), func(f launch.Flag) bool { return !match(f) })
	var places []finding.Source
	for _, f := range flags {
		if c.Kind == BadValue {
			places = append(places, f.ValueSource)
		} else {
			places = append(places, f.Source)
		}
	}
	r.left = r.left.WithoutFlags(flags)
	return r.reportAt(c, places)
}

// reportAt reports a cause at each place, or once if there is none.
func (r *reader) reportAt(c Cause, places []finding.Source) bool {
	for _, place := range places {
		c.Source = place
		r.reportCause(c)
	}
	if len(places) == 0 {
		r.reportCause(c)
	}
	return len(places) > 0
}
