// Package rehearsal asks a kubelet whether it would start with a node's arguments and configuration,
// and turns what it says into findings with a file and a line. Output that isn't understood is never a pass.
package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/child"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/sandbox"
)

const (
	// stopPort is invalid, so every kubelet stops after validating its configuration, before it touches the host.
	stopPort = "70000"
	runLimit = 20 * time.Second
	maxRuns  = 50

	configCopy = sandbox.Dir + "/config"
	dropInDir  = sandbox.Dir + "/config.d"
)

// Kind says what a kubelet rejected.
type Kind int

const (
	Other       Kind = iota
	UnknownFlag      // Name is the flag, without dashes
	UnknownGate      // Name is the gate
	LockedGate       // Name is the gate
	Label            // Name is the label's key
)

// Cause is a finding, and what it is about.
type Cause struct {
	finding.Finding
	Kind Kind
	Name string
}

// Findings returns the findings of some causes.
func Findings(causes []Cause) []finding.Finding {
	findings := make([]finding.Finding, len(causes))
	for i, c := range causes {
		findings[i] = c.Finding
	}
	return findings
}

// Runner starts a kubelet, and returns its output.
type Runner func(ctx context.Context, spec sandbox.Spec) (string, error)

// Sandboxed is the Runner for real kubelets.
func Sandboxed(ctx context.Context, spec sandbox.Spec) (string, error) {
	return sandbox.Run(ctx, spec, runLimit)
}

// Rehearse reports all that the kubelet rejects. A kubelet stops at its first complaint, so it is run
// again without that, until it has none left.
func Rehearse(ctx context.Context, run Runner, k inventory.Kubelet, l launch.Launch) []Cause {
	r := &reader{name: "kubelet " + k.Minor.String(), original: l, left: l}
	r.left.Args, r.left.Configs = slices.Clone(l.Args), slices.Clone(l.Configs)
	r.checkHealthzPort()
	for range maxRuns {
		var output string
		var err error
		if r.flagsOnly {
			output, err = parseFlags(ctx, k, r.left)
		} else {
			output, err = run(ctx, spec(k, r.left))
		}
		switch {
		case errors.Is(err, sandbox.ErrUnavailable):
			r.flagsOnly = true
			r.report(finding.Rehearsal.Warning(fmt.Sprintf("%v; so %s checked only the names and syntax of its flags", err, r.name)).
				WithHint("run this as root, where namespaces are allowed"))
		case err != nil:
			r.report(finding.Rehearsal.Warning(fmt.Sprintf("%s did not finish the rehearsal: %v", r.name, err)).WithHint(unproven))
			return r.causes
		case !r.read(output):
			return r.causes
		}
	}
	r.report(finding.Rehearsal.Warning(fmt.Sprintf("%s still complained after %d runs", r.name, maxRuns)).WithHint("mend these, and check again"))
	return r.causes
}

// spec points the kubelet at copies of its configuration, and adds the stop. The stop comes first: at the
// end, a last flag that wants a value would swallow it, and a real kubelet would start.
func spec(k inventory.Kubelet, l launch.Launch) sandbox.Spec {
	s := sandbox.Spec{Program: k.Resolved, Args: launch.Texts(l.Args), Env: environ(l), Files: map[string][]byte{}}
	for _, f := range l.Flags() {
		value := map[string]string{"healthz-port": stopPort, "config": configCopy, "config-dir": dropInDir}[f.Name]
		if value != "" && f.Value != "" {
			s.Args[f.Last] = strings.TrimSuffix(s.Args[f.Last], f.Value) + value
		}
	}
	s.Args = append([]string{"--healthz-port=" + stopPort}, s.Args...)
	s.Files[dropInDir+"/.keep"] = nil
	for i, c := range l.Configs {
		s.Files[copyOf(i, c)] = c.Data
	}
	return s
}

func copyOf(index int, c launch.Config) string {
	if c.DropIn {
		return fmt.Sprintf("%s/%03d-%s", dropInDir, index, path.Base(c.Path))
	}
	return configCopy
}

func environ(l launch.Launch) []string {
	env := l.Environ()
	for _, fallback := range []string{child.SystemPath, "GOGC=off"} {
		name, _, _ := strings.Cut(fallback, "=")
		if _, set := l.LookupEnv(name); !set {
			env = append(env, fallback)
		}
	}
	return env
}

// parseFlags is the rehearsal without a sandbox: the kubelet parses its flags, prints its version and ends.
func parseFlags(ctx context.Context, k inventory.Kubelet, l launch.Launch) (string, error) {
	// A later --version=false would start it for real.
	args := slices.DeleteFunc(launch.Texts(l.Args), func(a string) bool { return strings.HasPrefix(a, "--version") })
	output, err := child.Run(ctx, child.Spec{Path: k.Resolved, Args: append([]string{k.Resolved, "--version"}, args...), Env: environ(l), Limit: runLimit})
	if output != "" && !errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return output, err
}

// GateDefaults asks a kubelet for the gates that it lets one choose, and the default of each.
func GateDefaults(ctx context.Context, k inventory.Kubelet) map[string]bool {
	output, _ := child.Run(ctx, child.Spec{Path: k.Resolved, Args: []string{k.Resolved, "--help"}, Env: environ(launch.Launch{}), Limit: runLimit})
	defaults := map[string]bool{}
	for line := range strings.Lines(output) {
		if name, rest, ok := strings.Cut(strings.TrimSpace(line), "=true|false ("); ok {
			defaults[name[strings.LastIndexByte(name, ':')+1:]] = strings.Contains(rest, "default=true")
		}
	}
	return defaults
}
