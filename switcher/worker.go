package switcher

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/atomicfile"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/service"
)

// A switch on the running system is done by a worker in a unit of its own, so that it outlives its
// caller. The two speak through three files in /run.
const (
	requestFile = "request" // the job; it is there until the job is done
	reportFile  = "report"  // a line of JSON for each step, and one for the end
	cancelFile  = "cancel"  // asks for an undo
)

func jobFile(id, kind string) string { return path.Join(paths.Run, path.Base(id)+"."+kind) }

func workerUnit(id string) string { return "kubelet-switch-worker-" + id + ".service" }

func removeJob(id string) {
	for _, kind := range []string{requestFile, cancelFile, reportFile} {
		_ = os.Remove(jobFile(id, kind))
	}
}

type message struct {
	Step   string  `json:",omitempty"`
	Result *Result `json:",omitempty"`
	Error  *Error  `json:",omitempty"`
}

// delegate has a worker do the job, and follows it.
func (m *machine) delegate(ctx context.Context, j job) (Result, error) {
	if err := m.store.Held(); err != nil {
		return Result{}, err
	}
	if err := atomicfile.Write(jobFile(j.ID, reportFile), nil, 0o600); err != nil {
		return Result{}, err
	}
	report, err := os.Open(jobFile(j.ID, reportFile))
	if err == nil {
		defer report.Close()
		err = m.submit(j)
	}
	if err != nil {
		removeJob(j.ID)
		return Result{}, err
	}
	return m.follow(ctx, j, bufio.NewReader(report))
}

// submit starts a worker, and doesn't wait for it.
func (m *machine) submit(j job) error {
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	program, err := placeWorker()
	if err != nil {
		return err
	}
	if err := atomicfile.Write(jobFile(j.ID, requestFile), data, 0o600); err != nil {
		return err
	}
	return m.systemd.StartWorker(workerUnit(j.ID), []string{program, "hook", "worker", j.ID})
}

// placeWorker copies this binary to where systemd finds it, after a power cut too. The original may lie
// in a container, or be in a package that is being erased.
func placeWorker() (string, error) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return "", err
	}
	holds := func(file string) bool {
		data, _ := os.ReadFile(file)
		return bytes.Equal(data, self)
	}
	if err := atomicfile.MakeDir(paths.State); err != nil {
		return "", err
	}
	if mount := (unix.Statfs_t{}); unix.Statfs(paths.State, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		if !holds(paths.Program) {
			return "", fmt.Errorf("%s is mounted noexec, so this binary must be installed as %s", paths.State, paths.Program)
		}
		return paths.Program, nil
	}
	if holds(paths.Worker) {
		return paths.Worker, nil
	}
	if err := atomicfile.Write(paths.Worker, self, 0o700); err != nil {
		return "", err
	}
	// Under SELinux, systemd starts nothing that is labelled as data. Elsewhere the label is refused or idle.
	_ = unix.Setxattr(paths.Worker, "security.selinux", []byte("system_u:object_r:bin_t:s0"), 0)
	return paths.Worker, nil
}

// follow relays the worker's steps until its last word. If the worker is gone without one, the record has it.
func (m *machine) follow(ctx context.Context, j job, report *bufio.Reader) (Result, error) {
	poll, watch := time.NewTicker(service.Poll), time.NewTicker(2*time.Second)
	defer poll.Stop()
	defer watch.Stop()
	var line []byte
	for interrupt, gone := ctx.Done(), false; ; {
		more, err := report.ReadBytes('\n')
		if line = append(line, more...); err == nil {
			var said message
			_ = json.Unmarshal(line, &said) // a worker that was killed may leave half a line
			switch line = nil; {
			case said.Error != nil:
				return Result{}, said.Error
			case said.Result != nil:
				return *said.Result, nil
			case said.Step != "":
				m.Progress(said.Step)
			}
			continue
		}
		if gone {
			removeJob(j.ID)
			return m.salvage(ctx, j)
		}
		select {
		case <-interrupt:
			interrupt = nil
			if err := os.WriteFile(jobFile(j.ID, cancelFile), nil, 0o600); err != nil {
				m.Progress("the switch can't be interrupted: " + err.Error())
			}
		case <-watch.C:
			busy, err := m.systemd.Busy(workerUnit(j.ID))
			gone = err == nil && !busy
		case <-poll.C:
		}
	}
}

// salvage stands in for a worker that systemd has given up on.
func (m *machine) salvage(ctx context.Context, j job) (Result, error) {
	st := m.peek()
	if st.Current != nil && st.Current.ID == j.ID {
		return m.run(ctx, j)
	}
	if result, ended, err := m.recorded(st, j.ID); ended {
		return result, err
	}
	return Result{}, fmt.Errorf("the worker ended without a word, and nothing was changed; see: journalctl -u %s", workerUnit(j.ID))
}

// Work is the worker of one job. Cancelling ctx asks for an undo. It is started again if it is killed.
func Work(ctx context.Context, id string) error {
	data, err := os.ReadFile(jobFile(id, requestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var j job
	if err := json.Unmarshal(data, &j); err != nil {
		return fmt.Errorf("%s: %w", jobFile(id, requestFile), err)
	}
	report, err := os.OpenFile(jobFile(id, reportFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer report.Close()
	say := func(said message) {
		line, _ := json.Marshal(said)
		_, _ = fmt.Fprintf(report, "\n%s\n", line) // a caller that hears nothing reads the record
	}
	var last string
	j.Options.Progress = func(step string) {
		if step != last {
			last = step
			say(message{Step: step})
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for ctx.Err() == nil && !paths.Host.Exists(jobFile(id, cancelFile)) {
			time.Sleep(service.Poll)
		}
		cancel()
	}()
	result, err := work(ctx, j)
	if err != nil {
		say(message{Error: AsError(err)})
		if j.Update != nil {
			service.Log(true, "after the update: "+Printable(err.Error()), nil)
		}
	} else {
		say(message{Result: &result})
	}
	removeJob(id)
	return nil
}

func work(ctx context.Context, j job) (Result, error) {
	m, err := open(j.Options)
	if err != nil {
		return Result{}, err
	}
	defer m.close()
	if m.systemd == nil {
		return Result{}, m.noSystemd
	}
	return m.run(ctx, j)
}
