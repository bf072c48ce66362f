package config

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/sandbox"
)

// GateDefault returns a feature gate's default, if it can be determined from a kubelet.
type GateDefault func(name string) (on, known bool)

// GateDefaults gets the defaults from a kubelet. Its --help lists the settable gates with their defaults, but hides
// graduated and deprecated gates. Of those, only a locked gate reveals its default, by rejecting the other value.
func (s Stage) GateDefaults(ctx context.Context, k binaries.Kubelet) GateDefault {
	listed := sync.OnceValue(func() map[string]bool { return s.listedGates(ctx, k) })
	return func(name string) (on, known bool) {
		if on, ok := listed()[name]; ok {
			return on, true
		}
		for _, value := range []bool{false, true} {
			l := launch.Launch{Args: []launch.Arg{{Text: fmt.Sprintf("--feature-gates=%s=%t", name, value)}}}
			if slices.ContainsFunc(s.Rehearse(ctx, k, l).Causes, func(c Cause) bool { return c.Kind == LockedGate && c.Name == name }) {
				return !value, true
			}
		}
		return false, false
	}
}

func (s Stage) listedGates(ctx context.Context, k binaries.Kubelet) map[string]bool {
	help := launch.Launch{Args: []launch.Arg{{Text: "--help"}}}
	output, err := s.Run(ctx, spec(k, help), s.Limit)
	if errors.Is(err, sandbox.ErrUnavailable) {
		output, _ = s.parseFlags(ctx, k, help) // with no output, nothing is known
	}
	defaults := map[string]bool{}
	for line := range strings.Lines(output) {
		if name, rest, ok := strings.Cut(strings.TrimSpace(line), "=true|false ("); ok {
			defaults[name[strings.LastIndexByte(name, ':')+1:]] = strings.Contains(rest, "default=true")
		}
	}
	return defaults
}
