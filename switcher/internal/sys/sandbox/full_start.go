package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

const (
	poll = 10 * time.Millisecond
	// removalLimit is how long Stop waits for systemd to remove the scope.
	removalLimit = 5 * time.Second
	maxReport    = 8192
)

// Systemd creates the sandbox's cgroup, and removes it even if this process crashes.
type Systemd interface {
	StartScope(unit string, pid int, limit time.Duration, memory int64) error
}

// Full is a program that StartFull has started.
type Full struct {
	// Listeners has one listener for each endpoint in FullSpec.Listen.
	Listeners []net.Listener

	first    *exec.Cmd // PID 1 of the namespace: when it exits, the kernel kills all other processes there
	lifeline io.WriteCloser
	reports  *net.UnixConn
	cgroup   string
}

// StartFull starts the program, and sends its stdout and stderr to output. Every error wraps ErrFullUnavailable,
// and also fs.ErrPermission if a step was denied.
func StartFull(ctx context.Context, systemd Systemd, spec FullSpec, output io.Writer) (*Full, error) {
	s := &Full{}
	if err := s.start(ctx, systemd, spec, output); err != nil {
		s.Stop()
		return nil, fmt.Errorf("%w: %w", ErrFullUnavailable, err)
	}
	return s, nil
}

func (s *Full) start(ctx context.Context, systemd Systemd, spec FullSpec, output io.Writer) error {
	if err := FullPossible(); err != nil {
		return err
	}
	sockets, err := hostSockets()
	if err != nil {
		return err
	}
	if err := s.spawn(output); err != nil {
		return err
	}
	giveUp := context.AfterFunc(ctx, func() { _ = s.first.Process.Kill() })
	defer giveUp()
	scope := FullName + "-" + strings.ToLower(rand.Text()[:8]) + ".scope"
	if err := systemd.StartScope(scope, s.first.Process.Pid, spec.Limit, spec.Memory); err != nil {
		return err
	}
	if err := s.awaitScope(ctx, scope); err != nil {
		return err
	}
	if err := json.NewEncoder(s.lifeline).Encode(request{spec, scope, sockets}); err != nil {
		return err
	}
	r, files, err := s.receive(len(spec.Listen))
	for _, f := range files {
		listener, listenErr := net.FileListener(f)
		f.Close()
		if listenErr != nil {
			err = listenErr
			continue
		}
		s.Listeners = append(s.Listeners, listener)
	}
	if r.Error != "" {
		return failure{r.Error, r.Denied}
	}
	return err
}

// FullPossible returns ErrFullUnsupported if StartFull is certain to fail on this machine. It doesn't try to build a sandbox.
func FullPossible() error {
	var fs unix.Statfs_t
	if os.Geteuid() != 0 || unix.Statfs(paths.Cgroups, &fs) != nil || fs.Type != unix.CGROUP2_SUPER_MAGIC {
		return ErrFullUnsupported
	}
	return nil
}

func (s *Full) spawn(output io.Writer) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "reports"), os.NewFile(uintptr(pair[1]), "reports")
	defer ours.Close()
	defer theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	s.reports = conn.(*net.UnixConn)
	first := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{FullName}, Env: []string{}, Dir: "/",
		Stdout: output, Stderr: output, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: namespaces,
			Setsid:     true, // no terminal to read from or type into
		},
	}
	s.lifeline, err = first.StdinPipe()
	if err != nil {
		return err
	}
	if err := first.Start(); err != nil {
		return fmt.Errorf("making its namespaces: %w", err)
	}
	s.first = first
	return nil
}

func (s *Full) awaitScope(ctx context.Context, scope string) error {
	for ; ctx.Err() == nil; time.Sleep(poll) {
		cgroup, err := cgroupOf(fmt.Sprint(s.first.Process.Pid))
		if err != nil {
			return err
		}
		if path.Base(cgroup) == scope {
			s.cgroup = paths.Cgroups + cgroup
			return nil
		}
	}
	return fmt.Errorf("systemd did not start %s: %w", scope, ctx.Err())
}

// receive reads one report, and the files that are sent with it. most is the maximum number of files.
func (s *Full) receive(most int) (r report, files []*os.File, err error) {
	data, control := make([]byte, maxReport), make([]byte, unix.CmsgSpace(4*most))
	size, controlSize, _, _, err := s.reports.ReadMsgUnix(data, control)
	if err != nil || size == 0 {
		return r, nil, errors.New("the sandbox's init process exited")
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil {
		return r, nil, err
	}
	for _, m := range messages {
		fds, err := unix.ParseUnixRights(&m)
		if err != nil {
			return r, files, err
		}
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "listener"))
		}
	}
	err = json.Unmarshal(data[:size], &r)
	return r, files, err
}

// Wait returns when the program has ended, or was stopped.
func (s *Full) Wait() Exit {
	r, _, err := s.receive(0)
	if err != nil {
		return Exit{Killed: true}
	}
	return r.Exit
}

// Stop kills every process in the sandbox. When it returns, all their output has been written.
func (s *Full) Stop() {
	if s.first != nil {
		_ = s.first.Process.Kill() // it may already have exited
		_ = s.first.Wait()
	}
	for _, listener := range s.Listeners {
		_ = listener.Close()
	}
	if s.reports != nil {
		_ = s.reports.Close()
	}
	deadline := time.Now().Add(removalLimit)
	for s.cgroup != "" && paths.Host.Exists(s.cgroup) && time.Now().Before(deadline) {
		time.Sleep(poll)
	}
}

// cgroupOf returns the cgroup of a process, from the root of the tree.
func cgroupOf(pid string) (string, error) {
	data, err := os.ReadFile("/proc/" + pid + "/cgroup")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(data)) {
		if cgroup, unified := strings.CutPrefix(line, "0::"); unified {
			return strings.TrimSpace(cgroup), nil
		}
	}
	return "", errors.New("the process has no cgroup of version 2")
}

func hostSockets() ([]string, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, err
	}
	var sockets []string
	for line := range strings.Lines(string(table)) {
		if _, rest, named := strings.Cut(line, " /"); named {
			sockets = append(sockets, "/"+strings.TrimSuffix(rest, "\n"))
		}
	}
	slices.Sort(sockets)
	return slices.Compact(sockets), nil
}
