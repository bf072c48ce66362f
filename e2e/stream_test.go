//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

// stream is a command whose lines are read as they come.
type stream struct {
	cmd   *exec.Cmd
	lines *bufio.Scanner
	text  strings.Builder
	wait  func() int
}

func (n node) stream(args ...string) *stream {
	n.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		n.Fatal(err)
	}
	s := &stream{cmd: exec.Command("lab/lab", args...), lines: bufio.NewScanner(r)}
	s.cmd.Stdout, s.cmd.Stderr, s.cmd.SysProcAttr = w, w, &syscall.SysProcAttr{Setpgid: true}
	if err := errors.Join(s.cmd.Start(), w.Close()); err != nil {
		n.Fatal(err)
	}
	s.wait = sync.OnceValue(func() int {
		rest, _ := io.ReadAll(r)
		s.text.Write(rest)
		_ = errors.Join(s.cmd.Wait(), r.Close())
		return s.cmd.ProcessState.ExitCode()
	})
	n.Cleanup(func() { s.kill() })
	return s
}

func (s *stream) kill() {
	if s.cmd.ProcessState == nil {
		_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL)
	}
	s.wait()
}

// until reads up to a line that contains text. It returns false if the command ends first.
func (s *stream) until(text string) bool {
	for s.lines.Scan() {
		if s.text.WriteString(s.lines.Text() + "\n"); strings.Contains(s.lines.Text(), text) {
			return true
		}
	}
	return false
}

// end waits for the command, which must exit with code.
func (n node) end(s *stream, code int) string {
	n.Helper()
	s.until("\x00")
	if got := s.wait(); got != code {
		n.Fatalf("%s: exit %d, want %d\n%s", s.cmd.Args, got, code, &s.text)
	}
	return s.text.String()
}

// reach starts the product, and returns when its progress shows step.
func (n node) reach(args, step string) *stream {
	n.Helper()
	s := n.stream("ssh", "kubelet-switch "+args)
	if !s.until(step) {
		n.Fatalf("kubelet-switch %s never came to %q:\n%s", args, step, &s.text)
	}
	return s
}

func (n node) watchNode() *stream {
	s := n.stream("kubectl", "get", "node", "node1", "--watch", "-o", "jsonpath="+readyPath+` {.status.nodeInfo.kubeletVersion}{"\n"}`)
	if !s.until(" v1.") {
		n.Fatal("the watch did not start: ", &s.text)
	}
	return s
}
