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
	var shown bool
	result, err := fleet.Upgrade(ctx, options, rollout, o.progress, func(planned fleet.Result) bool {
		o.EndProgress()
		if o.Format != console.JSON {
			o.planned(planned)
		}
		shown = true
		return yes || agrees(ctx)
	})
	code := console.RefusedUnless(result.OK)
	if result.Failure != nil {
		code = max(result.Failure.ExitCode, console.ExitRefused)
	}
	return code, console.Show(o.Output, result, err, func(r fleet.Result) {
		if !shown {
			o.planned(r)
		}
		o.ended(r, shown)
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
	if len(r.Steps) == 0 {
		return
	}
	o.Line("The upgrade to %s has these steps, with %s. It stops at the first node that is refused or undone.", r.Release, count(r.Drains, "drain"))
	for i, s := range r.Steps {
		o.Line("  %d. %s", i+1, s.Purpose)
		o.Line("     %s: %s%s", count(s.Nodes, "node"), few(s.NodeNames), map[bool]string{true: "; fully checked only just before this step"}[s.CheckedLater])
	}
}

func (o output) ended(r fleet.Result, begun bool) {
	switch {
	case r.OK && r.LeftOut > 0:
		o.Line("The selected nodes are upgraded to %s. That leaves out %s on another version.", r.Target, count(r.LeftOut, "node"))
	case r.OK:
		o.Line("Every node is upgraded to %s.", r.Target)
	case r.Failure != nil && r.Survey != nil && !begun:
		o.Line("The upgrade did not begin, because of the causes above. Fix them, add --ignore ID, or leave the nodes out with --selector.")
		o.Line("For the details and a hint, run on such a node: kubelet-switch upgrade %s --add --drain --dry-run --api-version %[1]s", r.Release)
	case r.Failure != nil:
		for _, f := range r.Failures {
			lead := "The upgrade stopped" + map[bool]string{true: " at the node " + f.Node}[f.Node != ""] + ": "
			for line := range strings.Lines(f.Cause) {
				o.Line("%s%s", lead, strings.TrimSuffix(line, "\n"))
				lead = "  "
			}
		}
		o.Line("Fix the cause, and run the same command again. It goes on where it stopped.")
	case r.OutOfTime:
		o.Line("The time of --until has come, so no other node was started. The same command goes on.")
	default:
		o.Line("No step was begun.")
	}
}
