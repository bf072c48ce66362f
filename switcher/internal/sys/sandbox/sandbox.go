// Package sandbox runs a program so that it can't change the node, and leaves no process behind. It has two sandboxes.
//
// In the sandbox of Run, the program has no network, no socket to connect to, no writable file and no capability. This
// sandbox needs namespaces, but not systemd. With a Container, the program sees only its volumes, may read them whoever owns
// them, and writes only to memory.
//
// In the sandbox of StartFull, the program can see the running node. Two barriers protect the node, and either one is
// enough: the namespaces show it read-only or hide it, and the program runs as a user who owns nothing on it.
//
// Both start this binary again in new namespaces, with Name or FullName as argv[0]. The new process must then call
// Enter or EnterFull.
package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

// Name is argv[0] of the process that builds the sandbox of Run.
const Name = "kubelet-switch-sandbox"

// Dir holds the sandbox's own files, such as Spec.Files. It is visible only inside the sandbox.
const Dir = "/run/rehearsal"

// built is the line that the sandbox prints just before it starts the program. So the program's output can never be
// mistaken for a sandbox failure, after which the caller might run the program without a sandbox.
const built = Name + " is built\n"

const namespaces = syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS

// ErrUnavailable means that the program was not started. It is wrapped together with fs.ErrPermission if a step was
// denied, as by an SELinux policy.
var ErrUnavailable = errors.New("a sandbox can't be created on this machine")

// Spec is what to run.
type Spec struct {
	Program string
	Args    []string
	Env     []string
	Files   map[string][]byte // by path, below Dir
	// Container, if set, hides the node's files from the program, except for its volumes.
	Container *Container
	// Enough is as in child.Spec.
	Enough func(pid int, output []byte) bool `json:"-"`
}

// runRequest is what Run sends to the sandbox.
type runRequest struct {
	Spec
	// Denied is a random word that begins the error of a denied step. Executing the program is such a step, and it
	// follows the line built. The program never sees the word, so it can't pretend that it was not started.
	Denied string
}

// failure is an error of the process that builds a sandbox.
type failure struct {
	text   string
	denied bool
}

func (f failure) Error() string        { return f.text }
func (f failure) Is(target error) bool { return f.denied && target == fs.ErrPermission }

// Run returns the program's stdout and stderr. A non-zero exit status is not an error.
func Run(ctx context.Context, spec Spec, limit time.Duration) (string, error) {
	out, err := Exec(ctx, spec, limit)
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return out, nil
	}
	return out, err
}

// Exec is like Run, but returns an *exec.ExitError if the program fails.
func Exec(ctx context.Context, spec Spec, limit time.Duration) (string, error) {
	mark := rand.Text()
	request, err := json.Marshal(runRequest{spec, mark})
	if err != nil {
		return "", err
	}
	attr := syscall.SysProcAttr{Cloneflags: namespaces}
	run := func() (string, error) {
		return child.Run(ctx, child.Spec{Path: "/proc/self/exe", Args: []string{Name}, Env: []string{}, Stdin: request, Limit: limit, Attr: attr, Enough: spec.Enough})
	}
	out, err := run()
	if errors.Is(err, syscall.EPERM) { // not root, or root without CAP_SYS_ADMIN
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		out, err = run()
	}
	said, started := strings.CutPrefix(out, built)
	said, denied := strings.CutPrefix(said, mark)
	if started && !denied || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return said, err
	}
	text := cmp.Or(strings.TrimSpace(strings.TrimPrefix(said, Name+": ")), fmt.Sprint(err))
	return "", fmt.Errorf("%w: %w", ErrUnavailable, failure{text, denied || errors.Is(err, fs.ErrPermission)})
}
