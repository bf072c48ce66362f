package binaries

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

// ErrNoAnswer means that a program is slow or hangs. On a busy node that doesn't mean that it is broken.
var ErrNoAnswer = errors.New("gave no answer to --version")

// BusyHint is the advice that goes with ErrNoAnswer.
const BusyHint = "if the node is busy, try again with a longer --timeout"

// Asker returns a program's version.
type Asker func(ctx context.Context, program string) (string, error)

// Within returns an Asker that waits its turn in the node's headroom, and doesn't run a kubelet if there is too little.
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

// Garbage collection takes a sixth of a kubelet's start-up time.
var askEnv = []string{"GOGC=off", child.SystemPath}

// Direct runs the node's own programs without a sandbox, and waits for each up to limit.
func Direct(limit time.Duration) Asker {
	return func(ctx context.Context, program string) (string, error) {
		out, err := child.Run(ctx, child.Spec{Path: program, Args: []string{program, "--version"}, Env: askEnv, Limit: limit})
		return answer(out, err, limit)
	}
}

// Confined runs a program in the sandbox. It is for programs that have never run on this node. Only if SELinux
// denies the sandbox does it run without one, since such a node could otherwise never get another kubelet.
func Confined(limit time.Duration) Asker {
	return func(ctx context.Context, program string) (string, error) {
		out, err := sandbox.Exec(ctx, sandbox.Spec{Program: program, Args: []string{"--version"}, Env: askEnv}, limit)
		if errors.Is(err, sandbox.ErrUnavailable) && errors.Is(err, fs.ErrPermission) && selinux.Enforcing() {
			return Direct(limit)(ctx, program)
		}
		if errors.Is(err, sandbox.ErrUnavailable) {
			return "", fmt.Errorf("was not run, since %w", err)
		}
		return answer(out, err, limit)
	}
}

// Sandboxed runs a tree's programs in the sandbox. If no sandbox is available, it falls back to Direct.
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

// IsWrapper reports whether head is the start of a script that gets its version from another program. Copying such a
// script would not copy the kubelet.
func IsWrapper(head []byte) bool {
	tellsIt, _ := regexp.Match(`(?m)^[^#\n]*Kubernetes v1\.\d+\.\d`, head)
	return bytes.HasPrefix(head, []byte("#!")) && !tellsIt
}
