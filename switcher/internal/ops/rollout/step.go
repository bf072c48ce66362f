package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/sys/apiserver"
)

// attempts is how often a Job may fail on one node for a reason that can pass, such as a download that was cut.
const attempts = 3

// Failure is a node on which a step has failed.
type Failure struct {
	Node string `json:"node"`
	// ExitCode is that of kubelet-switch on the node, or 1 if it did not get to exit.
	ExitCode int    `json:"exitCode"`
	Cause    string `json:"cause"`
}

type planStatus struct {
	Status struct {
		Conditions []struct{ Type, Status, Reason, Message string }
	}
}

// complete returns whether the Plan is, and why not if one of its Jobs has failed for good.
func (p planStatus) complete() (done bool, failure string) {
	for _, c := range p.Status.Conditions {
		if c.Type == "Complete" && c.Status == "True" {
			return true, ""
		}
		if c.Type == "Complete" && c.Reason == "JobFailed" || c.Type == "Validated" && c.Status == "False" {
			failure = c.Message
		}
	}
	return false, failure
}

type pod struct {
	Metadata struct {
		Name, UID         string
		CreationTimestamp time.Time
		Labels            map[string]string
	}
	Status struct {
		Phase, Message    string
		ContainerStatuses []struct {
			State struct {
				Waiting    struct{ Reason, Message string }
				Terminated struct{ ExitCode int }
			}
		}
	}
}

func (p pod) node() string { return p.Metadata.Labels["upgrade.cattle.io/node"] }

// exitCode returns that of kubelet-switch for a failed pod. Any end that is not one of its verdicts counts as 1.
func (p pod) exitCode() int {
	for _, c := range p.Status.ContainerStatuses {
		if code := c.State.Terminated.ExitCode; code >= 2 && code <= 5 {
			return code
		}
	}
	return 1
}

func (p pod) pullError() string {
	for _, c := range p.Status.ContainerStatuses {
		if w := c.State.Waiting; slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}, w.Reason) {
			return strings.TrimSuffix(w.Reason+": "+w.Message, ": ")
		}
	}
	return ""
}

// follower follows one step through two watches, so it makes no request while it waits.
type follower struct {
	*Rollout
	step *Step
	// failed is called for a node that has failed. If it returns an error, the step ends with that.
	failed func(Failure) error
	// counted are the pods whose end has been handled. done and failures are by node.
	counted, done map[string]bool
	failures      map[string]int
}

// run has the controller carry out a step. Unless ctx is cancelled, its Plan is removed in the end.
func (r *Rollout) run(ctx context.Context, s *Step, failed func(Failure) error) error {
	f := follower{Rollout: r, step: s, failed: failed, counted: map[string]bool{}, done: map[string]bool{}, failures: map[string]int{}}
	for _, n := range r.nodes {
		if s.selects(n) && n.labels[s.label()] != "" {
			f.done[n.name] = true
		}
	}
	var err error
	if s.Done = len(f.done); s.Done < s.Nodes {
		err = f.carryOut(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		s.Done = s.Nodes
	}
	if removeErr := r.removePlan(ctx, *s); removeErr != nil {
		return fmt.Errorf("the Plan %s could not be removed, and the controller goes on with it: %w", s.Name, removeErr)
	}
	return err
}

func (f *follower) carryOut(ctx context.Context) error {
	// A failure from an earlier run may have been repaired since, so the node gets a new Job.
	earlier, err := f.failedPods(ctx)
	if err != nil {
		return err
	}
	var plan planStatus
	answer, _ := f.request(ctx, http.MethodGet, plans+"/"+f.step.Name, nil)
	_ = json.Unmarshal(answer, &plan) // there is none, except after an interruption
	_, failure := plan.complete()
	again := failure != ""
	for _, p := range earlier {
		f.counted[p.Metadata.UID], again = true, again || !f.done[p.node()]
	}
	if again {
		err = f.removePlan(ctx, *f.step)
	}
	if err == nil {
		err = f.putPlan(ctx, *f.step)
	}
	if err != nil {
		return err
	}
	return f.follow(ctx)
}

func (f *follower) follow(ctx context.Context) error {
	var watches sync.WaitGroup
	defer watches.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	planEvents, podEvents := make(chan planStatus), make(chan pod)
	watches.Go(func() {
		stop(keepWatching(ctx, f.Rollout, plans+"?fieldSelector=metadata.name="+f.step.Name, planEvents, errors.New("someone has deleted the Plan "+f.step.Name)))
	})
	watches.Go(func() { stop(keepWatching(ctx, f.Rollout, pods+ofStep(*f.step), podEvents, nil)) })
	// The step before may have drained the controller's own node.
	silent := time.After(map[bool]time.Duration{false: 20 * time.Second, true: outage}[f.heard])
	for {
		f.Progress(fmt.Sprintf("%s: %d of %d done", f.step.Purpose, len(f.done), f.step.Nodes))
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-silent:
			return errors.New("system-upgrade-controller has not taken up the Plan; see whether it runs: kubectl -n " + namespace + " get pods")
		case p := <-podEvents:
			if err := f.sawPod(ctx, p); err != nil {
				return err
			}
		case p := <-planEvents:
			if len(p.Status.Conditions) > 0 {
				silent, f.heard = nil, true
			}
			done, failure := p.complete()
			if done {
				return nil
			}
			if failure != "" {
				if err := f.sawFailedJob(ctx, failure); err != nil {
					return err
				}
			}
		}
	}
}

// keepWatching passes on each object of a collection, and then each change. It begins again if the connection ends.
// It returns ifDeleted, if that is not nil, once an object is deleted or there is none.
func keepWatching[T any](ctx context.Context, r *Rollout, collection string, events chan<- T, ifDeleted error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := func(err error) {
		if err != nil {
			cancel(err)
		}
	}
	pass := func(object T, deleted bool) {
		if deleted {
			stop(ifDeleted)
			return
		}
		select {
		case events <- object:
		case <-ctx.Done():
		}
	}
	for ctx.Err() == nil {
		stop(r.patiently(ctx, func() error {
			empty := true
			listed, err := apiserver.List(ctx, r.Cluster, collection, func(object T) { empty = false; pass(object, false) })
			began := time.Now()
			if err == nil {
				if empty {
					stop(ifDeleted)
				}
				err = apiserver.Watch(ctx, r.Cluster, collection, listed, pass)
			}
			// After a minute the watch was established, so an outage begins only now. Gone means that the list is too old.
			if time.Since(began) > time.Minute || apiserver.Status(err) == http.StatusGone {
				return nil
			}
			return err
		}))
	}
	return context.Cause(ctx)
}

// failedPods returns the step's pods that have failed, or can't pull their image.
func (f *follower) failedPods(ctx context.Context) (failed []pod, err error) {
	err = f.patiently(ctx, func() error {
		failed = nil
		_, err := apiserver.List(ctx, f.Cluster, pods+ofStep(*f.step), func(p pod) {
			if p.Status.Phase == "Failed" || p.pullError() != "" {
				failed = append(failed, p)
			}
		})
		return err
	})
	return failed, err
}

func (f *follower) sawPod(ctx context.Context, p pod) error {
	switch {
	case f.counted[p.Metadata.UID] || f.done[p.node()]:
	case p.pullError() != "":
		return fmt.Errorf("the node %s can't pull the image %s (%s); push it to a registry, and name it with --image", p.node(), f.Image, p.pullError())
	case p.Status.Phase == "Succeeded":
		f.done[p.node()] = true
	case p.Status.Phase == "Failed":
		f.counted[p.Metadata.UID] = true
		f.failures[p.node()]++
		if p.exitCode() > 1 || f.failures[p.node()] == attempts {
			return f.fail(Failure{p.node(), p.exitCode(), f.causeOf(ctx, p)})
		}
	}
	f.step.Done = len(f.done)
	return nil
}

// fail passes on a failure. If the step goes on, that node is settled.
func (f *follower) fail(failure Failure) error {
	err := f.failed(failure)
	if err == nil {
		f.done[failure.Node] = true
	}
	return err
}

// sawFailedJob handles a Job that the controller has given up. Its pod has the cause, unless the deadline has removed it.
func (f *follower) sawFailedJob(ctx context.Context, message string) error {
	failed, err := f.failedPods(ctx)
	if err != nil {
		return err
	}
	_, rest, _ := strings.Cut(message, " failed on Node ")
	name, _, _ := strings.Cut(rest, ":")
	switch i := slices.IndexFunc(failed, func(p pod) bool { return p.node() == name && p.Status.Phase == "Failed" }); {
	case name == "":
		return errors.New("the controller can't carry out the Plan: " + message)
	case f.done[name]:
		return nil
	case i >= 0:
		return f.fail(Failure{name, failed[i].exitCode(), f.causeOf(ctx, failed[i])})
	}
	return f.fail(Failure{name, 1, message})
}

// causeOf returns the Event that the node has sent about a failed pod's command, or else the end of the pod's log.
func (r *Rollout) causeOf(ctx context.Context, p pod) string {
	selector := url.QueryEscape("source=kubelet-switch,type=Warning,involvedObject.name=" + p.node())
	var events struct {
		Items []struct {
			Metadata struct{ CreationTimestamp time.Time }
			Message  string
		}
	}
	answer, _ := r.Cluster.Request(ctx, http.MethodGet, "/api/v1/namespaces/default/events?fieldSelector="+selector, nil)
	_ = json.Unmarshal(answer, &events) // the user may not read Events, and the log may still tell
	var cause string
	since := p.Metadata.CreationTimestamp
	for _, e := range events.Items {
		if !e.Metadata.CreationTimestamp.Before(since) {
			cause, since = e.Message, e.Metadata.CreationTimestamp
		}
	}
	if cause == "" {
		log, _ := r.Cluster.Request(ctx, http.MethodGet, pods+"/"+p.Metadata.Name+"/log?tailLines=3&limitBytes=1000", nil)
		cause = strings.Join(strings.Fields(string(log)), " ")
	}
	return cmp.Or(cause, p.Status.Message, "its Job failed; see on the node: kubelet-switch history")
}
