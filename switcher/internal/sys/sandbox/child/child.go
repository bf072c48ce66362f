// Package child runs a program that may misbehave, with a time limit and an output limit. The program's whole process
// group is killed before Run returns.
package child

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// SystemPath is the PATH of a systemd service.
const SystemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const maxOutput = 1 << 20

// ErrEnough means that the program still ran when Spec.Enough ended it.
var ErrEnough = errors.New("the program was stopped")

// Spec says what to run. Args includes the program's own name.
type Spec struct {
	Path  string
	Args  []string
	Env   []string
	Stdin []byte
	Limit time.Duration
	Attr  syscall.SysProcAttr
	// Stream, if set, gets stdout as it is written, in place of the result. Errors does the same for stderr.
	Stream, Errors io.Writer
	// Enough, if set, is asked many times a second with the output so far. Once it says so, the program is killed, and Run
	// returns ErrEnough.
	Enough func(pid int, output []byte) bool
}

// Run returns stdout and stderr combined. If the time limit is exceeded, the error is context.DeadlineExceeded.
func Run(ctx context.Context, spec Spec) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, spec.Limit)
	defer cancel()
	var out limited
	cmd := exec.CommandContext(ctx, spec.Path)
	cmd.Args, cmd.Env, cmd.Dir = spec.Args, spec.Env, "/"
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](spec.Stream, &out), cmp.Or[io.Writer](spec.Errors, &out)
	if spec.Stdin != nil {
		cmd.Stdin = bytes.NewReader(spec.Stdin)
	}
	spec.Attr.Setpgid, spec.Attr.Pdeathsig = true, syscall.SIGKILL
	cmd.SysProcAttr = &spec.Attr
	killGroup := func() error {
		if syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) != nil {
			return os.ErrProcessDone
		}
		return nil
	}
	cmd.Cancel, cmd.WaitDelay = killGroup, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	var enough atomic.Bool
	if spec.Enough != nil {
		go func() {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				if spec.Enough(cmd.Process.Pid, out.bytes()) {
					enough.Store(true)
					cancel()
				}
			}
		}()
	}
	err := cmd.Wait()
	_ = killGroup() // any processes that the program left behind
	switch {
	case enough.Load() && !cmd.ProcessState.Exited():
		err = ErrEnough
	case errors.Is(err, exec.ErrWaitDelay):
		err = nil
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	}
	return string(out.bytes()), err
}

type limited struct {
	mu   sync.Mutex
	data []byte
}

func (l *limited) bytes() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.data
}

func (l *limited) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = append(l.data, p[:min(len(p), maxOutput-len(l.data))]...)
	return len(p), nil
}

// Lines is a stream that calls Each with every line, without its end. It splits a line that is longer than 4 KiB.
type Lines struct {
	Each func(line string)
	rest []byte
}

func (l *Lines) Write(p []byte) (int, error) {
	for _, b := range p {
		if b == '\n' || b == '\r' || len(l.rest) == 4<<10 {
			l.Flush()
		}
		if b != '\n' && b != '\r' {
			l.rest = append(l.rest, b)
		}
	}
	return len(p), nil
}

// Flush passes on a last line that has no end.
func (l *Lines) Flush() {
	if len(l.rest) > 0 {
		l.Each(string(l.rest))
	}
	l.rest = l.rest[:0]
}
