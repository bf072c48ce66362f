package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// reportsFD is the first of the caller's ExtraFiles.
const reportsFD = 3

// capabilities are the only ones that the program has: it may read any file, and bind any port in its network namespace.
var capabilities = []uintptr{unix.CAP_DAC_READ_SEARCH, unix.CAP_NET_BIND_SERVICE}

// forbidden lists the system calls that could change what the program sees, or reach a hidden file.
var forbidden = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_MOVE_MOUNT, unix.SYS_OPEN_TREE, unix.SYS_FSOPEN,
	unix.SYS_MOUNT_SETATTR, unix.SYS_SETNS, unix.SYS_UNSHARE, unix.SYS_OPEN_BY_HANDLE_AT,
}

// EnterFull builds the sandbox of StartFull, and runs the program in it. It returns a non-nil error when the program or
// the parent process has exited. This process must then exit too, which kills all others in the sandbox.
func EnterFull() error {
	var r request
	if err := readRequest(&r); err != nil {
		return fmt.Errorf("%s: %w", FullName, err)
	}
	// The cgroup namespace, the capabilities and the filter belong to the thread that starts the program.
	runtime.LockOSThread()
	unix.CloseOnExec(reportsFD)
	listeners, err := build(r)
	var program *exec.Cmd
	if err == nil {
		program, err = startProgram(r.FullSpec)
	}
	if err != nil {
		return errors.Join(err, send(report{Error: err.Error(), Denied: errors.Is(err, fs.ErrPermission)}, nil))
	}
	if err := send(report{}, listeners); err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() {
		// The kernel closes the other end of stdin when the parent process exits, for any reason.
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	go func() {
		_ = program.Wait() // ProcessState has the result
		code := program.ProcessState.ExitCode()
		ended <- send(report{Exit: Exit{Code: code, Killed: code < 0}}, nil)
	}()
	return errors.Join(errors.New(FullName+": ended"), <-ended)
}

// build sets up every part of the sandbox, or fails.
func build(r request) (listeners []int, err error) {
	if err := isolateMounts(); err != nil {
		return nil, err
	}
	unix.Umask(0o022)
	// Under memory pressure the kernel must kill the sandbox before any pod. A worker inherits a score that does the
	// opposite.
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0); err != nil {
		return nil, err
	}
	if err := enterCgroups(r.Scope, r.Cgroups); err != nil {
		return nil, fmt.Errorf("making its cgroups: %w", err)
	}
	if err := mountFiles(r); err != nil {
		return nil, err
	}
	if err := raiseLoopback(r.Addresses); err != nil {
		return nil, fmt.Errorf("making its network: %w", err)
	}
	for _, endpoint := range r.Listen {
		fd, err := listen(endpoint)
		if err != nil {
			return nil, fmt.Errorf("listening on %s: %w", endpoint.Address, err)
		}
		listeners = append(listeners, fd)
	}
	return listeners, confine(capabilities, forbidden)
}

func startProgram(spec FullSpec) (*exec.Cmd, error) {
	program := &exec.Cmd{
		Path: programPath, Args: append([]string{spec.Program}, spec.Args...), Env: append([]string{}, spec.Env...), Dir: spec.Dir,
		Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: User, Gid: User}, AmbientCaps: capabilities},
	}
	if err := program.Start(); err != nil {
		return nil, fmt.Errorf("starting %s as user %d: %w", spec.Program, User, errors.Unwrap(err))
	}
	return program, nil
}

func send(r report, fds []int) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(reportsFD, data, rights, nil, unix.MSG_NOSIGNAL)
}
