// Package sandbox runs a program where it can change nothing on the node, and leaves no process behind. It has two
// sandboxes.
//
// That of Run has no network, no socket to connect to, no writable file and no capability. It needs namespaces, but
// not systemd.
//
// That of StartFull lets the program see the running node. It has two barriers, and either would be enough: its
// namespaces show the node read-only or not at all, and the program runs as a user who owns nothing there.
//
// Each starts this binary again in new namespaces, under the name Name or FullName. It must then call Enter or EnterFull.
package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

// Name is argv[0] of the process that builds the sandbox.
const Name = "kubelet-switch-sandbox"

// Dir is the folder, seen only inside, that holds the sandbox's own files, such as Spec.Files.
const Dir = "/run/rehearsal"

// built is the sandbox's last line before the program's first. Whatever the program prints, it can't pass
// for a sandbox that failed, and so be run in the open.
const built = Name + " is built\n"

const namespaces = syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS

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
	out, err := Exec(ctx, spec, limit)
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return out, nil
	}
	return out, err
}

// Exec is Run, with an *exec.ExitError for a program that fails.
func Exec(ctx context.Context, spec Spec, limit time.Duration) (string, error) {
	request, err := json.Marshal(spec)
	if err != nil {
		return "", err
	}
	attr := syscall.SysProcAttr{Cloneflags: namespaces}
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
	said, started := strings.CutPrefix(out, built)
	if started || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return said, err
	}
	return "", fmt.Errorf("%w: %s", ErrUnavailable, cmp.Or(strings.TrimSpace(strings.TrimPrefix(out, Name+": ")), fmt.Sprint(err)))
}
