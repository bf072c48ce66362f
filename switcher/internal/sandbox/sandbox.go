// Package sandbox runs a program where it can do no harm: no network, no socket to connect to, no
// writable file, no capability, and no process left when it ends. It needs namespaces, but not systemd,
// and writes nothing on the host.
//
// This binary is started again in the new namespaces, under the name Name, and must then call Enter.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/child"
)

// Name is argv[0] of the process that builds the sandbox.
const Name = "kubelet-switch-sandbox"

// Dir is the folder, seen only inside, that holds Spec.Files.
const Dir = "/run/rehearsal"

// ErrUnavailable means that the program was not started.
var ErrUnavailable = errors.New("no sandbox can be made here")

// Spec is what to run.
type Spec struct {
	Program string
	Args    []string
	Env     []string
	Files   map[string][]byte // by path, below Dir
}

// Run returns the program's stdout and stderr. Its exit status is no error.
func Run(ctx context.Context, spec Spec, limit time.Duration) (string, error) {
	request, err := json.Marshal(spec)
	if err != nil {
		return "", err
	}
	attr := syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS}
	run := func() (string, error) {
		return child.Run(ctx, child.Spec{Path: "/proc/self/exe", Args: []string{Name}, Env: []string{}, Stdin: request, Limit: limit, Attr: attr})
	}
	out, err := run()
	if errors.Is(err, syscall.EPERM) { // not root, or root without CAP_SYS_ADMIN
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		out, err = run()
	}
	if cause, failed := strings.CutPrefix(out, Name+": "); failed {
		return "", fmt.Errorf("%w: %s", ErrUnavailable, strings.TrimSpace(cause))
	}
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return out, nil
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
		return "", fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return out, err
}
