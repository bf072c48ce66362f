package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/ops/fleet"
)

// The exit codes of kubelet-switch.
const (
	exitCantRun     = 1
	exitUsage       = 2
	exitRefused     = 3
	exitNeedsRepair = 5
)

const (
	// attempts is how many Jobs a node gets while none has a result, as after a download that was cut.
	attempts   = 3
	retryPause = 5 * time.Second
	// The kubelet tries a pull three times in pullTime.
	pullTime = 45 * time.Second
	// silence is how long a node's kubelet may post no status while the rollout may be the cause, and shortSilence otherwise.
	silence, shortSilence = 5 * time.Minute, 10 * time.Second
	// startTime is how long a pod may take to start. The rollout restarts the Job controller too.
	startTime = 10 * time.Minute
	// askTime is when to ask why a Job has no pod.
	askTime = 30 * time.Second
)

// Failure is why an upgrade has stopped.
type Failure struct {
	// Node is empty for a cause in the cluster as a whole.
	Node string `json:"node"`
	// ExitCode is that of kubelet-switch on the node, 3 if the rollout has refused to go on, or 1 if the command did not get to exit.
	ExitCode int `json:"exitCode"`
	// Cause may have several lines.
	Cause string `json:"cause"`
}

func (f Failure) String() string { return strings.TrimPrefix(f.Node+": ", ": ") + f.Cause }

// task is one node's work in one step.
type task struct {
	kind kind
	node string
	args []string
	zone string
	// job is the name of the present attempt's Job. It is empty during the pause before the next.
	job      string
	attempts int
	// adopted means that an earlier run has begun it.
	adopted bool

	began                   time.Time
	hadPod, asked           bool
	silentSince, pullsSince time.Time
}

// lasts reports whether a condition has held for some time. since remembers when it began.
func lasts(condition bool, since *time.Time, d time.Duration) bool {
	if !condition {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = time.Now()
	}
	return condition && time.Since(*since) >= d
}

func (r *Rollout) isAtWork(node string) bool {
	return slices.ContainsFunc(r.tasks, func(t *task) bool { return t.node == node })
}

// start creates the task's next Job.
func (r *Rollout) start(ctx context.Context, t *task) error {
	if t.kind != surveyStep {
		if err := r.renew(ctx); err != nil {
			return err
		}
	}
	t.job, t.attempts, t.began, t.hadPod, t.asked = jobName(t.kind, t.node), t.attempts+1, time.Now(), false, false
	return r.write(ctx, http.MethodPost, jobs(r.Namespace), r.route.job(t))
}

// removeJob also removes its pod. A switch that the pod has begun goes on in its worker on the node.
func (r *Rollout) removeJob(ctx context.Context, t *task) error {
	if t.job == "" {
		return nil
	}
	err := r.write(ctx, http.MethodDelete, jobs(r.Namespace)+"/"+t.job+"?propagationPolicy=Background", nil)
	t.job, t.began = "", time.Now()
	return err
}

// advance looks at a task, and starts another attempt if that is due. When it has ended, failure is nil if it has succeeded or
// the node is gone.
func (r *Rollout) advance(ctx context.Context, t *task) (ended bool, failure *Failure, err error) {
	if !r.isCurrent() { // the time limits count only what can be seen
		t.began, t.silentSince = time.Now(), time.Time{}
		return false, nil, nil
	}
	n, exists := r.nodes.get(t.node)
	p, hasPod := r.pods.get(t.job)
	t.hadPod = t.hadPod || hasPod
	fail := func(code int, cause string) (bool, *Failure, error) {
		return true, &Failure{t.node, code, cause}, r.removeJob(ctx, t)
	}
	quiet := map[bool]time.Duration{true: shortSilence, false: silence}[t.adopted || t.kind == surveyStep]
	switch {
	case p.phase == "Succeeded", !exists:
		return true, nil, r.removeJob(ctx, t)
	case p.hasResult():
		return fail(p.exitCode, r.causeOf(ctx, t, p))
	case lasts(n.ready == "Unknown", &t.silentSince, quiet):
		return fail(exitCantRun, "its kubelet has stopped posting its status, and its Job has no result; see on the node: kubelet-switch status")
	case t.job == "" && time.Since(t.began) >= retryPause:
		return false, nil, r.start(ctx, t)
	case t.job == "":
	case p.phase == "Failed" || t.hadPod && !hasPod:
		if t.attempts >= attempts {
			return fail(exitCantRun, r.causeOf(ctx, t, p))
		}
		return false, nil, r.removeJob(ctx, t)
	case p.waiting == "InvalidImageName" || p.waiting == "ErrImageNeverPull" || lasts(p.waiting == "ErrImagePull" || p.waiting == "ImagePullBackOff", &t.pullsSince, pullTime):
		return fail(exitCantRun, fmt.Sprintf("it can't pull the image %s; name one that it can with --image\n%s: %s", r.Image, p.waiting, p.message))
	case p.phase != "Running" && time.Since(t.began) > startTime:
		return fail(exitCantRun, fmt.Sprintf("its Job's pod has not started in %s: %s", startTime, cmp.Or(p.message, p.waiting, p.phase, "the Job controller has not created it")))
	case !t.hadPod && !t.asked && time.Since(t.began) > askTime:
		t.asked = true
		if why := r.lastWarning(ctx, r.Namespace, t.job, time.Time{}); why != "" {
			return false, nil, errors.Join(fmt.Errorf("the Job controller can't create a pod: %s; if Pod Security is the cause, %s", why, r.toAdmit()), r.removeJob(ctx, t))
		}
	}
	return false, nil, nil
}

func (r *Rollout) causeOf(ctx context.Context, t *task, p pod) string {
	if p.message != "" {
		return p.message
	}
	return cmp.Or(r.lastWarning(ctx, "default", t.node, t.began.Truncate(time.Second)), "its Job has ended without a result; see on the node: kubelet-switch history")
}

// batch is some tasks that run side by side.
type batch struct {
	// title describes the work so far.
	title func() string
	// next returns the task to start now, or nil. more is false if there will be none.
	next func() (t *task, more bool, err error)
	// ended is called once for each task.
	ended func(t *task, failure *Failure)
}

// work runs a batch until no task is left.
func (r *Rollout) work(ctx context.Context, b batch) error {
	clock := time.NewTicker(time.Second)
	defer clock.Stop()
	for {
		for _, t := range slices.Clone(r.tasks) {
			ended, failure, err := r.advance(ctx, t)
			if err != nil {
				return err
			}
			if ended {
				r.tasks = slices.DeleteFunc(r.tasks, func(other *task) bool { return other == t })
				b.ended(t, failure)
			}
		}
		t, more, err := b.next()
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		if t != nil {
			r.tasks = append(r.tasks, t)
			if err := r.start(ctx, t); err != nil {
				return err
			}
			continue
		}
		if !more && len(r.tasks) == 0 {
			return nil
		}
		if r.isCurrent() {
			r.Progress(r.describe(b.title()))
		} else {
			r.Progress(waiting)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-r.changed:
		case <-clock.C:
		}
	}
}

// describe returns a title, and below it a line for each node at work.
func (r *Rollout) describe(title string) string {
	lines := []string{title}
	for _, t := range r.tasks {
		doing := map[kind]string{surveyStep: "checking", applyStep: "kubeadm upgrade apply", kubeadmStep: "kubeadm upgrade node", canaryStep: "switching the kubelet, as the canary"}[t.kind]
		if p, _ := r.pods.get(t.job); p.phase != "Running" {
			doing = "waiting for its Job to start"
		}
		lines = append(lines, t.node+": "+cmp.Or(doing, "switching the kubelet"))
	}
	return strings.Join(lines, "\n")
}

// adopt waits for the Jobs that an earlier run has left at work, and returns their failures.
func (r *Rollout) adopt(ctx context.Context) (failures []Failure, err error) {
	if r.tasks, err = r.jobsIn(ctx, r.Namespace); err != nil {
		return nil, err
	}
	over := map[*task]bool{}
	for _, t := range r.tasks {
		p, hasPod := r.pods.get(t.job)
		// Only a pod that was lost at work gets another attempt, for its result.
		over[t], t.hadPod = !hasPod || p.hasResult() || p.exitCode == exitCantRun, true
		if over[t] || p.phase == "Pending" {
			t.attempts = attempts
		}
	}
	err = r.work(ctx, batch{
		title: func() string { return "waiting for the nodes that an earlier run has left at work" },
		next:  func() (*task, bool, error) { return nil, false, nil },
		ended: func(t *task, failure *Failure) {
			r.worked[t.node] = failure == nil
			switch n, _ := r.nodes.get(t.node); {
			case failure == nil:
			case over[t] || !n.selected: // the survey shows whether the cause is still there
				r.Notice("An earlier run has failed at the node " + t.node + ": " + fleet.Clip(failure.Cause))
			default:
				failures = append(failures, *failure)
			}
		},
	})
	return failures, err
}
