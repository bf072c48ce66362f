package fleetcli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher/fleet"
)

func (o output) plans(plans []fleet.Plan, err error) error {
	type list struct {
		APIVersion string       `json:"apiVersion"`
		Kind       string       `json:"kind"`
		Items      []fleet.Plan `json:"items"`
	}
	var text string
	if err == nil {
		text, err = fleet.YAML(plans)
	}
	return console.Show(o.Output, list{"v1", "List", plans}, err, func(list) {
		for line := range strings.Lines(text) {
			o.Line("%s", strings.TrimSuffix(line, "\n"))
		}
	})
}

func (o output) upgrade(ctx context.Context, options fleet.Options, rollout fleet.Rollout, yes bool) (int, error) {
	var shown, begun bool
	result, err := fleet.Upgrade(ctx, options, rollout, o.Progress, func(planned fleet.Result) bool {
		o.EndProgress()
		if o.Format != console.JSON {
			o.planned(planned)
		}
		shown, begun = true, yes || agrees(ctx)
		return begun
	})
	if err != nil && begun {
		return 0, fmt.Errorf("%w; a step whose Plan is still there goes on, and the same command does the rest", err)
	}
	code := console.RefusedUnless(result.OK)
	if result.Failure != nil {
		code = max(result.Failure.ExitCode, console.ExitRefused)
	}
	return code, console.Show(o.Output, result, err, func(r fleet.Result) {
		if !shown {
			o.planned(r)
		}
		o.ended(r)
	})
}

func agrees(ctx context.Context) bool {
	fmt.Fprint(os.Stderr, "Upgrade these nodes? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case text := <-answer:
		return text == "y" || text == "yes"
	case <-ctx.Done():
		return false
	}
}

func (o output) planned(r fleet.Result) {
	if r.Survey != nil {
		o.report(*r.Survey)
		o.Line("")
	}
	o.Line("The upgrade to %s has these steps, and stops at the first node that is refused or undone:", r.Target)
	for i, s := range r.Steps {
		o.Line("  %d. %s (%s, %d done)", i+1, s.Purpose, count(s.Nodes, "node"), s.Done)
	}
}

func (o output) ended(r fleet.Result) {
	switch {
	case r.OK:
		o.Line("Every node is upgraded to %s.", r.Target)
	case r.Failure != nil:
		o.Line("The upgrade stopped at the node %s: %s", r.Failure.Node, r.Failure.Cause)
		o.Line("Fix the cause, and run the same command again. It goes on where it stopped.")
	default:
		o.Line("No step was begun.")
	}
}
