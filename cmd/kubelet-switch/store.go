package main

import (
	"context"

	"kubelet-switch/switcher"
)

func add(ctx context.Context, c *call) (int, error) {
	done, err := switcher.Add(ctx, c.options, c.args[0])
	return refusedUnless(done.OK), showDone(c.out, done, err, func(s switcher.Stored) {
		c.out.findings(s.Findings)
		if s.Changed {
			c.out.line("Added kubelet %s as %s.", s.Version, s.Path)
		} else if s.OK {
			c.out.line("kubelet %s is in the store already.", s.Version)
		}
	})
}

func remove(ctx context.Context, c *call) (int, error) {
	done, err := switcher.Remove(ctx, c.options, c.args[0])
	return refusedUnless(done.OK), showDone(c.out, done, err, func(s switcher.Stored) {
		c.out.findings(s.Findings)
		if s.Changed {
			c.out.line("Removed kubelet %s from the store.", s.Version)
		} else {
			c.out.line("Nothing was changed.")
		}
	})
}

// systemHook never fails the package manager.
func systemHook(ctx context.Context, c *call) (int, error) {
	said, err := switcher.SystemUpdate(ctx, c.settings)
	if said != "" {
		c.out.line("%s", said)
	}
	if err != nil {
		c.out.warn(err.Error())
	}
	return exitOK, nil
}
