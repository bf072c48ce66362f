package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// jobFiles are the files in /run through which a caller and its worker communicate. On the running system a worker does
// the switch in its own systemd unit, so that the switch continues if the caller dies.
type jobFiles struct {
	request string // the job; exists until the job is done
	report  string // a line of JSON for each step, and one for the result
	cancel  string // asks for an undo
	begun   string // the switch's history entry, once it may have changed something
}

func filesOf(roots paths.Roots, id string) jobFiles {
	base := filepath.Join(roots.Data, paths.Run, path.Base(id))
	return jobFiles{base + ".request", base + ".report", base + ".cancel", base + ".begun"}
}

func (f jobFiles) remove() {
	for _, file := range []string{f.request, f.cancel, f.begun, f.report} {
		_ = vfs.Remove(file)
	}
}

// message is a line of the report.
type message struct {
	Step    string        `json:",omitempty"`
	Log     string        `json:",omitempty"`
	Output  string        `json:",omitempty"`
	Verdict *plan.Verdict `json:",omitempty"`
	Result  *Result       `json:",omitempty"`
	Error   *Error        `json:",omitempty"`
}

// reportWriter sends messages to the caller. As an io.Writer it sends the lines of a log.
type reportWriter struct{ file vfs.File }

func (w reportWriter) send(m message) {
	line, _ := json.Marshal(m)
	_, _ = fmt.Fprintf(w.file, "\n%s\n", line) // a caller that gets no result reads the record
}

func (w reportWriter) Write(line []byte) (int, error) {
	w.send(message{Log: string(line)})
	return len(line), nil
}

// Work runs one job through do, and logs it to journal. Cancelling ctx asks for an undo. systemd starts a worker
// again if it is killed.
func Work(ctx context.Context, roots paths.Roots, id string, journal io.Writer, do func(context.Context, Job) (Result, error)) error {
	files := filesOf(roots, id)
	data, err := vfs.ReadFile(files.request)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var j Job
	if err := json.Unmarshal(data, &j); err != nil {
		return fmt.Errorf("%s: %w", files.request, err)
	}
	file, err := vfs.OpenFile(files.report, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	report := reportWriter{file}
	j.Options.Log = io.MultiWriter(report, journal)
	j.Options.BeforeSwitch = func(v plan.Verdict) { report.send(message{Verdict: &v}) }
	j.Options.Output = func(line string) { report.send(message{Output: line}) }
	var last string
	j.Options.Progress = func(step string) {
		if step != last {
			last = step
			report.send(message{Step: step})
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go cancelOn(ctx, files.cancel, cancel)
	result, err := do(ctx, j)
	if err != nil {
		report.send(message{Error: AsError(err)})
	} else {
		report.send(message{Result: &result})
	}
	files.remove()
	return nil
}

// cancelOn calls cancel as soon as the file exists.
func cancelOn(ctx context.Context, file string, cancel func()) {
	for !vfs.Exists(file) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(service.Poll):
		}
	}
	cancel()
}
