package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher"
)

const (
	// replyLimit is below the 30 s that libzypp gives a plugin.
	replyLimit = 25 * time.Second
	// abortLimit is how long to wait for an rpm that keeps running after zypper was killed.
	abortLimit = time.Hour
)

func hook(ctx context.Context, c *call) (int, error) {
	name, args := c.args[0], c.args[1:]
	switch {
	case name == "zypp" && len(args) == 0:
		return zyppHook(ctx, c)
	case name == "tukit":
		return tukitHook(ctx, c, args)
	case name == "health-checker" && len(args) == 1 && args[0] == "stop":
		return console.ExitOK, nil // nothing needs to be stopped before an OS rollback
	case name == "health-checker" && len(args) == 1 && args[0] == "check":
		return c.objection(switcher.BootVerdict(ctx), console.ExitRefused), nil
	case name == "boot" && len(args) == 0:
		return c.kubeletOrNone(switcher.Boot(ctx, c.settings, nil))
	case name == "rpm" && len(args) == 1 && args[0] == "hold":
		switcher.HoldFromScript(ctx, c.settings)
		return console.ExitOK, nil
	case name == "start" && len(args) == 0:
		return console.ExitOK, switcher.BeforeStart(ctx, c.settings)
	case name == "system" && len(args) == 0:
		return systemHook(ctx, c)
	case name == "rpm" && len(args) == 0:
		if hint := switcher.UpdateHint(c.settings); hint != "" {
			c.out.Line("%s", hint)
		}
		return console.ExitOK, nil
	case name == "metrics" && len(args) == 1:
		report, err := switcher.Status(ctx, c.options)
		if err != nil {
			return 0, err
		}
		switcher.Annotate(c.options, report)
		return console.ExitOK, switcher.WriteMetrics(args[0], []byte(switcher.Metrics(report)))
	case name == "worker" && len(args) == 1:
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		return console.ExitOK, switcher.Work(ctx, args[0])
	}
	return 0, console.Usage("the hooks are: zypp, tukit STAGE..., health-checker check|stop, boot, start, system, rpm [hold], metrics FILE")
}

func (c *call) kubeletOrNone(err error) (int, error) {
	if errors.Is(err, switcher.ErrNoKubelet) {
		return c.objection(err, console.ExitNeedsRepair), nil
	}
	return console.ExitOK, err
}

// objection prints err and returns code, or returns console.ExitOK if err is nil.
func (c *call) objection(err error, code int) int {
	if err == nil {
		return console.ExitOK
	}
	c.out.Failure(switcher.AsError(err))
	return code
}

// zyppHook never fails: whatever goes wrong goes to stderr, which libzypp logs.
func zyppHook(ctx context.Context, c *call) (int, error) {
	snapshot, unguarded := switcher.UpdatedSnapshot()
	if unguarded != nil {
		c.out.Warn(unguarded.Error())
	}
	// A signal that ends zypper must not end this process. It finishes when its input is closed.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGHUP, syscall.SIGPIPE)
	var update *switcher.Update
	begin := func() {
		if update == nil && unguarded == nil {
			update = switcher.BeginUpdate(c.settings, snapshot)
		}
	}
	end := func(limit time.Duration) {
		if ended := update; ended != nil {
			update = nil
			if err := inTime(ctx, limit, ended.End); err != nil {
				c.out.Warn(err.Error())
			}
		}
	}
	if err := serve(os.Stdin, os.Stdout, begin, func() { end(replyLimit) }); err != nil {
		c.out.Warn(err.Error())
	}
	end(abortLimit) // a commit that was aborted may have changed the disk too
	return console.ExitOK, nil
}

// inTime runs do, and stops waiting at the limit even if do ignores its context.
func inTime(ctx context.Context, limit time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.New("the update was not checked within " + limit.String())
	}
}

func tukitHook(ctx context.Context, c *call, args []string) (int, error) {
	if len(args) < 2 || args[0] != "finalize-pre" || !isFolder(args[1]) {
		return console.ExitOK, nil
	}
	err := switcher.FinalizeSnapshot(ctx, c.settings, args[1])
	if errors.Is(err, switcher.ErrVeto) {
		return c.objection(err, console.ExitRefused), nil
	}
	if err != nil {
		c.out.Warn(err.Error())
	}
	return console.ExitOK, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
