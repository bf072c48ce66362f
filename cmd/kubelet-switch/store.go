package main

import (
	"context"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher"
)

func add(ctx context.Context, c *call) (int, error) {
	done, err := switcher.Add(ctx, c.options, c.args[0])
	return console.RefusedUnless(done.OK), showDone(c.out, done, err, func(s switcher.Stored) {
		c.out.Findings(s.Findings)
		switch {
		case s.Changed:
			c.out.Line("Added kubelet %s as %s.", s.Version, s.Path)
		case s.OK:
			c.out.Line("kubelet %s is in the store already.", s.Version)
		default:
			c.out.Line("Nothing was added.")
		}
		if s.Proof != "" {
			c.out.Line("%s", map[string]string{"signature": "The Kubernetes project's signature on it was verified.", "checksum": "Its checksum was verified, and no signature."}[string(s.Proof)])
		}
	})
}

func remove(ctx context.Context, c *call) (int, error) {
	done, err := switcher.Remove(ctx, c.options, c.args[0])
	return console.RefusedUnless(done.OK), showDone(c.out, done, err, func(s switcher.Stored) {
		c.out.Findings(s.Findings)
		if s.Changed {
			c.out.Line("Removed kubelet %s from the store.", s.Version)
		} else {
			c.out.Line("Nothing was changed.")
		}
	})
}

// systemHook never fails the package manager.
func systemHook(ctx context.Context, c *call) (int, error) {
	said, err := switcher.SystemUpdate(ctx, c.settings)
	if said != "" {
		c.out.Line("%s", said)
	}
	if err != nil {
		c.out.Warn(err.Error())
	}
	return console.ExitOK, nil
}
