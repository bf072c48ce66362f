package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"kubelet-switch/switcher"
)

// replyLimit is below the 30 s that libzypp gives a plugin.
const replyLimit = 25 * time.Second

func hook(ctx context.Context, c *call) (int, error) {
	name, args := c.args[0], c.args[1:]
	switch {
	case name == "zypp" && len(args) == 0:
		return zyppHook(ctx, c)
	case name == "tukit":
		return tukitHook(ctx, c, args)
	case name == "health-checker" && len(args) == 1 && args[0] == "stop":
		return exitOK, nil // the kubelet keeps no state that a rollback would need stopped
	case name == "health-checker" && len(args) == 1 && args[0] == "check":
		return c.objection(switcher.BootVerdict(ctx), exitRefused), nil
	case name == "boot" && len(args) == 0:
		err := switcher.Boot(ctx, c.settings, c.out.progress)
		if errors.Is(err, switcher.ErrNoKubelet) {
			return c.objection(err, exitLost), nil
		}
		return exitOK, err
	case name == "rpm" && len(args) == 0:
		if hint := switcher.UpdateHint(c.settings); hint != "" {
			c.out.line("%s", hint)
		}
		return exitOK, nil
	case name == "metrics" && len(args) == 1:
		report, err := switcher.Status(ctx, c.options)
		if err != nil {
			return 0, err
		}
		return exitOK, switcher.WriteMetrics(args[0], []byte(switcher.Metrics(report)))
	case name == "worker" && len(args) == 1:
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		return exitOK, switcher.Work(ctx, args[0])
	}
	return 0, usageError("the hooks are: zypp, tukit STAGE..., health-checker check|stop, boot, rpm, metrics FILE")
}

// objection prints a verdict against the node, if there is one.
func (c *call) objection(err error, code int) int {
	if err == nil {
		return exitOK
	}
	c.out.failure(switcher.AsError(err))
	return code
}

// zyppHook never fails: whatever goes wrong goes to stderr, which libzypp logs.
func zyppHook(ctx context.Context, c *call) (int, error) {
	var snapshot string
	if os.Getenv("TRANSACTIONAL_UPDATE") != "" {
		// If zypper itself runs in the snapshot, as under `transactional-update shell`, that folder is its root.
		if snapshot = os.Getenv("TRANSACTIONAL_UPDATE_ROOT"); !isFolder(snapshot) {
			snapshot = "/"
		}
	}
	var update *switcher.Update
	begin := func() { update = switcher.BeginUpdate(c.settings, snapshot) }
	end := func() {
		if ended := update; ended != nil {
			update = nil
			if err := inTime(ctx, replyLimit, ended.End); err != nil {
				c.out.warn(err.Error())
			}
		}
	}
	if err := serve(os.Stdin, os.Stdout, begin, end); err != nil {
		c.out.warn(err.Error())
	}
	end() // a commit that was aborted may have changed the disk too
	return exitOK, nil
}

// inTime stops waiting at the limit, even for work that doesn't mind its context.
func inTime(ctx context.Context, limit time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.New("the update was not judged in " + limit.String())
	}
}

func tukitHook(ctx context.Context, c *call, args []string) (int, error) {
	if len(args) < 2 || args[0] != "finalize-pre" || !isFolder(args[1]) {
		return exitOK, nil
	}
	err := switcher.FinalizeSnapshot(ctx, c.settings, args[1])
	if errors.Is(err, switcher.ErrVeto) {
		return c.objection(err, exitRefused), nil
	}
	if err != nil {
		c.out.warn(err.Error())
	}
	return exitOK, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
