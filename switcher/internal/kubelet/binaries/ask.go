package binaries

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/version"
)

// ErrNoAnswer means that a program is slow or hangs. On a busy node that does not prove it broken.
var ErrNoAnswer = errors.New("gave no answer to --version")

// BusyHint is the advice that goes with ErrNoAnswer.
const BusyHint = "if the node is busy, try again with a longer --timeout"

// Asker returns a program's version.
type Asker func(ctx context.Context, program string) (string, error)

// Within has each kubelet wait for its turn in a node's headroom, and asks none that does not fit.
func (ask Asker) Within(room *headroom.Room) Asker {
	return func(ctx context.Context, program string) (version string, err error) {
		err = room.Run(ctx, headroom.ShortRun, func(ctx context.Context, _ int64) error {
			version, err = ask(ctx, program)
			return err
		})
		if errors.Is(err, headroom.ErrShort) {
			return "", fmt.Errorf("was not asked for its version, since %w", err)
		}
		return version, err
	}
}

// Collecting garbage is a sixth of a kubelet's start-up.
var askEnv = []string{"GOGC=off", child.SystemPath}

// Direct asks the node's own programs, and waits for each up to limit.
func Direct(limit time.Duration) Asker {
	return func(ctx context.Context, program string) (string, error) {
		out, err := child.Run(ctx, child.Spec{Path: program, Args: []string{program, "--version"}, Env: askEnv, Limit: limit})
		return answer(out, err, limit)
	}
}

// Confined asks a program that has never run here, and only in the sandbox.
func Confined(limit time.Duration) Asker {
	return func(ctx context.Context, program string) (string, error) {
		out, err := sandbox.Exec(ctx, sandbox.Spec{Program: program, Args: []string{"--version"}, Env: askEnv}, limit)
		if errors.Is(err, sandbox.ErrUnavailable) {
			return "", fmt.Errorf("was not run, since %w", err)
		}
		return answer(out, err, limit)
	}
}

// Sandboxed asks a tree's programs. Where no sandbox can be made it is Direct.
func Sandboxed(limit time.Duration) Asker {
	return func(ctx context.Context, program string) (string, error) {
		version, err := Confined(limit)(ctx, program)
		if errors.Is(err, sandbox.ErrUnavailable) {
			return Direct(limit)(ctx, program)
		}
		return version, err
	}
}

func answer(out string, err error, limit time.Duration) (string, error) {
	_, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case exited:
		first, _, _ := strings.Cut(strings.TrimSpace(out), "\n")
		return "", errors.New(strings.TrimSuffix(fmt.Sprintf("can't run: --version ended with %v: %.120s", err, first), ": "))
	case errors.Is(err, context.DeadlineExceeded):
		return "", fmt.Errorf("%w in %s", ErrNoAnswer, limit)
	case err != nil:
		return "", errors.New("can't run: " + cause(err))
	}
	for line := range strings.Lines(out) {
		if reported, ok := strings.CutPrefix(strings.TrimSpace(line), "Kubernetes "); ok {
			if _, err := version.Parse(reported); err == nil {
				return reported, nil
			}
		}
	}
	return "", fmt.Errorf("is not a kubelet: --version printed %.60q", strings.TrimSpace(out))
}

// IsWrapper reports whether a file's first bytes are those of a script that leaves the version to another
// program. A copy of it would not be a copy of the kubelet.
func IsWrapper(head []byte) bool {
	tellsIt, _ := regexp.Match(`(?m)^[^#\n]*Kubernetes v1\.\d+\.\d`, head)
	return bytes.HasPrefix(head, []byte("#!")) && !tellsIt
}
