package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/version"
)

// taking is one step while it runs. Its nodes follow from the cluster's state each time, so some may join or leave.
type taking struct {
	gate
	step   *Step
	result *Result
}

func (r *Rollout) take(ctx context.Context, result *Result, step *Step) error {
	t := &taking{gate{Rollout: r}, step, result}
	return r.work(ctx, batch{
		title: func() string {
			return fmt.Sprintf("%s: %d of %d done%s", step.Purpose, step.Done, step.Nodes, t.waitsFor)
		},
		next: func() (*task, bool, error) {
			next, more := t.next(ctx)
			return next, more, nil
		},
		ended: t.ended,
	})
}

// next returns the task that may start now, or nil. more is false if there will be none.
func (t *taking) next(ctx context.Context) (_ *task, more bool) {
	now := *t.step
	t.waitsFor = ""
	if t.result.hasStopped() || len(t.tasks) > 0 && (now.kind != workersStep || len(t.tasks) >= t.Concurrency) {
		return nil, !t.result.hasStopped()
	}
	s := t.state()
	left := slices.DeleteFunc(t.route.pending(s, now), func(n node) bool { return t.isAtWork(n.name) })
	t.step.Nodes = max(now.Nodes, now.Done+len(t.tasks)+len(left))
	t.result.OutOfTime = len(left) > 0 && !t.Until.IsZero() && time.Now().After(t.Until)
	if len(left) == 0 || t.result.OutOfTime {
		return nil, false
	}
	if now.kind == workersStep && !t.route.hasCanary(s, now.to) {
		now.kind = canaryStep
	}
	i := slices.IndexFunc(left, func(n node) bool {
		return n.isReady() && (len(t.tasks) == 0 || now.kind == workersStep && t.tasks[0].zone == n.zone)
	})
	if i < 0 && len(t.tasks) > 0 || !t.pass(ctx, s, t.result) {
		return nil, true
	}
	if i < 0 {
		for _, n := range left {
			t.result.fail([]Failure{{n.name, exitRefused, "its Node is not Ready: repair it, or leave it out with --selector"}})
		}
		return nil, false
	}
	n, args := left[i], append(t.route.args(now), "--id="+token())
	if !n.installed { // it has joined since the survey
		t.Notice("kubelet-switch is installed on " + n.name + ", if it is missing there.")
		args = append(args, "--install")
	}
	return &task{kind: now.kind, node: n.name, zone: n.zone, args: args}, true
}

func (t *taking) ended(ended *task, failure *Failure) {
	n, exists := t.nodes.get(ended.node)
	switch {
	case failure != nil:
		t.result.fail([]Failure{*failure})
	case exists:
		t.step.Done++
		t.route.done[t.step.move(n)], t.worked[n.name] = true, true
		if t.step.kind.movesKubelets() {
			t.moved[n.name], _ = version.Parse(t.route.release(t.step.to))
		}
	}
}
