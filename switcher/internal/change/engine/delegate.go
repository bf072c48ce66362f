package engine

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/vfs"
)

func workerUnit(id string) string { return "kubelet-switch-worker-" + id + ".service" }

// Delegate runs the job in a worker, relays its progress and returns its result.
func (e *Engine) Delegate(ctx context.Context, j Job) (Result, error) {
	if err := e.Store.Locked(); err != nil && !state.IsCleanUp(err) {
		return Result{}, err
	}
	files := filesOf(e.Observer.Roots, j.ID)
	if err := atomicfile.Write(files.report, nil, 0o600); err != nil {
		return Result{}, err
	}
	report, err := vfs.Open(files.report)
	if err == nil {
		defer report.Close()
		err = e.Submit(j)
	}
	if err != nil {
		files.remove()
		return Result{}, err
	}
	return e.follow(ctx, j, files, bufio.NewReader(report))
}

// Attach returns the result of a job whose ID an earlier caller has used, and waits for it if need be. found is false if the job
// is still to be made.
func (e *Engine) Attach(ctx context.Context, j Job) (result Result, found bool, err error) {
	if j.Options.ID == "" {
		return result, false, nil
	}
	files := filesOf(e.Observer.Roots, j.ID)
	if report, err := vfs.Open(files.report); err == nil {
		defer report.Close()
		result, err = e.follow(ctx, j, files, bufio.NewReader(report))
		return result, true, err
	}
	st := e.Store.Peek()
	for ; st.Current != nil && st.Current.ID == j.ID && e.Store.Locked() != nil && ctx.Err() == nil; st = e.Store.Peek() {
		e.Progress("waiting for the switch that the boot has resumed")
		time.Sleep(time.Second)
	}
	r := e.ended(st, j.ID)
	if step := e.ended(st, j.KubeadmID()); r == nil && step != nil && step.Outcome != state.Upgraded {
		r = step
	}
	if r == nil {
		return result, false, ctx.Err()
	}
	result, err = resultFromRecord(r)
	return result, true, err
}

// Submit starts a worker, and doesn't wait for it.
func (e *Engine) Submit(j Job) error {
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	program, err := e.placeWorker()
	if err != nil {
		return err
	}
	if err := atomicfile.Write(filesOf(e.Observer.Roots, j.ID).request, data, 0o600); err != nil {
		return err
	}
	return e.Systemd.StartWorker(workerUnit(j.ID), []string{program, "hook", "worker", j.ID})
}

// follow relays the worker's messages until its result arrives. If the worker exits without one, takeOver provides it.
func (e *Engine) follow(ctx context.Context, j Job, files jobFiles, report *bufio.Reader) (Result, error) {
	poll, watch := time.NewTicker(service.Poll), time.NewTicker(2*time.Second)
	defer poll.Stop()
	defer watch.Stop()
	var line []byte
	for interrupt, gone := ctx.Done(), false; ; {
		more, err := report.ReadBytes('\n')
		line = append(line, more...)
		if err == nil {
			var said message
			_ = json.Unmarshal(line, &said) // a worker that was killed may leave half a line
			line = nil
			switch {
			case said.Error != nil:
				return Result{}, said.Error
			case said.Result != nil:
				return *said.Result, nil
			case said.Step != "" && j.Options.Progress != nil:
				j.Options.Progress(said.Step)
			case said.Output != "":
				e.Output(said.Output)
			case said.Log != "" && j.Options.Log != nil:
				_, _ = io.WriteString(j.Options.Log, said.Log)
			case said.Verdict != nil && j.Options.BeforeSwitch != nil:
				j.Options.BeforeSwitch(*said.Verdict)
			}
			continue
		}
		if gone {
			defer files.remove()
			return e.takeOver(ctx, j)
		}
		select {
		case <-interrupt:
			interrupt = nil
			if err := vfs.WriteFile(files.cancel, nil, 0o600); err != nil {
				e.Progress("the switch can't be interrupted: " + err.Error())
			}
		case <-watch.C:
			busy, err := e.Systemd.Busy(workerUnit(j.ID))
			gone = err == nil && !busy
		case <-poll.C:
		}
	}
}

// takeOver finishes the job of a worker that systemd no longer restarts, or reads its result from the record.
func (e *Engine) takeOver(ctx context.Context, j Job) (Result, error) {
	st := e.Store.Peek()
	if st.Current != nil && st.Current.ID == j.ID {
		return e.Use(ctx, j)
	}
	if r := e.ended(st, j.ID); r != nil {
		return resultFromRecord(r)
	}
	result, err := e.unlessBegun(j, fmt.Errorf("the worker exited without a result; see: journalctl -u %s", workerUnit(j.ID)))
	if err != nil {
		err = fmt.Errorf("%w; nothing was changed", err)
	}
	return result, err
}
