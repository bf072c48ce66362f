// Package config runs the config rehearsal: it asks a kubelet whether it would start with a node's arguments and
// configuration, and turns its output into findings with a file and a line. Output that isn't understood is never a pass.
package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

const (
	// stopPort is invalid, so every kubelet stops after validating its configuration, before it touches the host.
	stopPort = "70000"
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
	BadValue         // Name is the flag
	// NotUnderstood is output that says neither that the kubelet accepts its settings, nor what it rejects.
	NotUnderstood
)

// Cause is a finding, and what it is about.
type Cause struct {
	finding.Finding
	Kind Kind
	Name string
}

// Outcome is the result of a config rehearsal.
type Outcome struct {
	Causes []Cause
	// Accepted is the launch without the settings that the causes are about.
	Accepted launch.Launch
	// Skipped means that the node had too little headroom to run or to finish the rehearsal.
	Skipped bool
	// Denied is the cause that says that the node forbids the sandbox, if it does. That is no fault of the kubelet.
	Denied *finding.Finding
}

// Runner starts a kubelet, and returns its output. For real kubelets it is sandbox.Run.
type Runner func(ctx context.Context, spec sandbox.Spec, limit time.Duration) (string, error)

// Stage holds the settings for running config rehearsals.
type Stage struct {
	Run Runner
	// Limit is the time that one run may take.
	Limit time.Duration
	// OtherMachine means that the launch comes from a tree, so the kubelet's errors about this machine are ignored.
	OtherMachine bool
}

// Rehearse reports everything that the kubelet rejects. A kubelet stops at its first error, so it is run again
// without the rejected setting, until no error is left.
func (s Stage) Rehearse(ctx context.Context, k binaries.Kubelet, l launch.Launch) Outcome {
	r := newReader("kubelet "+k.Minor.String(), l)
	r.otherMachine = s.OtherMachine
	if l.TooLong {
		return r.outcome()
	}
	r.checkHealthzPort()
	for range maxRuns {
		output, err := s.runOnce(ctx, k, r)
		switch {
		case r.noSandbox != nil && errors.Is(err, fs.ErrPermission):
			r.notRun = true
			return r.outcome()
		case errors.Is(err, headroom.ErrShort):
			r.report(finding.Rehearsal.Warning(fmt.Sprintf("%s was not rehearsed, since %v", r.name, err)).
				Publicly(r.name + " was not rehearsed, since the node has too little memory above its eviction threshold").WithHint(headroom.Hint))
			outcome := r.outcome()
			outcome.Skipped = true
			return outcome
		case errors.Is(err, context.DeadlineExceeded):
			r.report(finding.Rehearsal.Warning(fmt.Sprintf("%s did not finish the rehearsal in %s", r.name, s.Limit)).WithHint("on a busy node, raise --timeout"))
			return r.outcome()
		case err != nil:
			r.report(finding.Rehearsal.Warning(fmt.Sprintf("%s did not finish the rehearsal: %v", r.name, err)).WithHint(unverifiedHint))
			return r.outcome()
		case !r.read(output):
			return r.outcome()
		}
	}
	r.report(finding.Rehearsal.Warning(fmt.Sprintf("%s still reported errors after %d runs", r.name, maxRuns)).WithHint("correct these, and check again"))
	return r.outcome()
}

// Accepted returns the outcome for a kubelet that has started, from what it has logged while it validated its settings.
func Accepted(k binaries.Kubelet, l launch.Launch, output string) Outcome {
	r := newReader("kubelet "+k.Minor.String(), l)
	r.checkHealthzPort()
	r.names = namesOf(l)
	for _, e := range log.Parse(output) {
		r.notice(e)
	}
	return r.outcome()
}

// runOnce runs the kubelet in the sandbox. Once that has failed, it only has the kubelet parse its flags.
func (s Stage) runOnce(ctx context.Context, k binaries.Kubelet, r *reader) (string, error) {
	if r.noSandbox == nil {
		output, err := s.Run(ctx, spec(k, r.left), s.Limit)
		// The copies are the sandbox's own, so only a security policy can keep the kubelet from reading them.
		if regexp.MustCompile(sandbox.Dir + `/\S+: permission denied`).MatchString(output) {
			err = fmt.Errorf("%w: reading the configuration in it: %w", sandbox.ErrUnavailable, fs.ErrPermission)
		}
		if !errors.Is(err, sandbox.ErrUnavailable) {
			return output, err
		}
		r.noSandbox = err
	}
	return s.parseFlags(ctx, k, r.left)
}

// spec points the kubelet at copies of its configuration, and adds the stopPort flag. That flag comes first: at the
// end, it could become the value of a preceding flag that lacks one, and the kubelet would really start.
func spec(k binaries.Kubelet, l launch.Launch) sandbox.Spec {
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
func (s Stage) parseFlags(ctx context.Context, k binaries.Kubelet, l launch.Launch) (string, error) {
	// A later --version=false would start it for real.
	args := slices.DeleteFunc(launch.Texts(l.Args), func(a string) bool { return strings.HasPrefix(a, "--version") })
	output, err := child.Run(ctx, child.Spec{Path: k.Resolved, Args: append([]string{k.Resolved, "--version"}, args...), Env: environ(l), Limit: s.Limit})
	if output != "" && !errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return output, err
}
