// Package rollout surveys or upgrades a cluster from a workstation, with one ordinary Job for each node and step. It keeps no
// record of its own: what is left to do follows from the versions that the cluster runs, so a second run goes on where the first
// one ended. Start reading at Rollout.Upgrade.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

// Rollout is one survey or upgrade.
type Rollout struct {
	Options
	Cluster apiserver.Workstation
	// Progress gets a line for the step, and one for each node at work. It may be called from several goroutines.
	Progress func(step string)

	route      route
	initial    state
	nodes      mirror[node]
	components mirror[component]
	pods       mirror[pod]
	changed    chan struct{}
	background sync.WaitGroup
	stop       context.CancelCauseFunc

	tasks []*task
	// worked are the nodes that were upgraded, in this run or before it. moved has the kubelet that this run has switched each to.
	worked map[string]bool
	moved  map[string]version.Version

	identity string
	// admitted means that the cluster has accepted the user, and holds that this run has taken the Lease.
	admitted, holds, ownsNamespace bool
}

// Result describes an upgrade, before it begins or after it has ended.
type Result struct {
	Target string `json:"target"`
	// Release is the patch release that Target stands for, once that is known.
	Release string `json:"release"`
	// OK means that every step is done, and that each upgraded node is Ready.
	OK bool `json:"ok"`
	// Survey is nil if the upgrade has stopped before it.
	Survey *fleet.Report `json:"survey"`
	// Steps are those that were left when this run began. Drains counts theirs.
	Steps  []Step `json:"steps"`
	Drains int    `json:"drains"`
	// LeftOut counts the nodes that are not selected, and don't run the target.
	LeftOut int `json:"leftOut"`
	// Failures has the worst first, and Failure is that one.
	Failure  *Failure  `json:"failure"`
	Failures []Failure `json:"failures"`
	// OutOfTime means that Options.Until has kept a node from starting.
	OutOfTime bool `json:"outOfTime"`
}

func (result *Result) fail(failures []Failure) {
	result.Failures = append(result.Failures, failures...)
	slices.SortStableFunc(result.Failures, func(a, b Failure) int { return b.ExitCode - a.ExitCode })
	if len(result.Failures) > 0 {
		result.Failure = &result.Failures[0]
	}
}

func (result *Result) hasStopped() bool { return result.Failure != nil || result.OutOfTime }

func (r *Rollout) state() state {
	s := state{nodes: r.nodes.all(), components: r.components.all(), server: r.initial.server}
	slices.SortFunc(s.nodes, func(a, b node) int { return cmp.Or(strings.Compare(a.zone, b.zone), strings.Compare(a.name, b.name)) })
	return s
}

func (r *Rollout) isCurrent() bool {
	return r.nodes.isCurrent() && r.components.isCurrent() && r.pods.isCurrent()
}

// sources returns the Nodes, and the pods of the control plane.
func (r *Rollout) sources() (source[apiserver.ListedNode, node], source[listedPod, component], error) {
	selector, err := labels.Parse(r.Selector)
	if err != nil {
		err = &finding.CommandError{ID: "usage", Message: "--selector: " + err.Error()}
	}
	r.route, r.changed, r.worked, r.moved = newRoute(r.Options), make(chan struct{}, 1), map[string]bool{}, map[string]version.Version{}
	return source[apiserver.ListedNode, node]{&r.nodes, "/api/v1/nodes?", func(n apiserver.ListedNode) (string, node) { return nodeOf(n, selector) }, r.wake},
		source[listedPod, component]{&r.components, systemPods + "tier%3Dcontrol-plane", componentOf, r.wake}, err
}

func (r *Rollout) wake() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// look reads where the cluster is, and returns the route from there, or why there is none.
func (r *Rollout) look(ctx context.Context) (steps []Step, obstacles []Failure, err error) {
	var server version.Server
	err = r.patiently(ctx, func() error {
		server, err = r.Cluster.Server(ctx)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	r.initial.server = cmp.Or(version.Pinned(server.Version), version.Build{Minor: server.Minor})
	r.initial = r.state()
	s := r.initial
	if !slices.ContainsFunc(s.nodes, func(n node) bool { return n.selected }) {
		return nil, nil, errors.New("no Linux node matches")
	}
	if i := slices.IndexFunc(s.nodes, func(n node) bool { return n.selected && minorOf(n.kubelet) != r.route.target.Minor }); r.NoDrain && i >= 0 {
		return nil, nil, &finding.CommandError{ID: "usage", Message: "--no-drain is for a patch release, and the node " + s.nodes[i].name + " runs " + s.nodes[i].kubelet}
	}
	proxies, err := r.proxies(ctx)
	if err != nil && r.admitted {
		return nil, nil, err
	}
	r.route.resolveFrom(s)
	obstacles = r.route.obstacles(s, proxies)
	if to, from := r.route.target.Minor, s.newestServer().Minor; r.KubeletOnly || !to.Before(from) && !version.TooFar(from, to) {
		steps = r.route.steps(s)
	}
	return steps, obstacles, nil
}

// run calls do with the Lease, the namespace and the watches, and cleans up after it.
func (r *Rollout) run(outer context.Context, verb string, do func(ctx context.Context, earlier []Failure) error) (err error) {
	nodes, components, err := r.sources()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(outer)
	r.stop, r.identity = stop, identity("fleet "+verb+" "+r.Version)
	defer func() {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		stop(nil)
		r.background.Wait()
		err = r.cleanUp(outer, err)
	}()
	pods := source[listedPod, pod]{&r.pods, r.podsPath(), podOf, r.wake}
	for _, step := range []func(context.Context) error{r.admit, r.refusePlans, r.acquire, r.openNamespace} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := cmp.Or(nodes.follow(ctx, r), components.follow(ctx, r), pods.follow(ctx, r)); err != nil {
		return err
	}
	earlier, err := r.adopt(ctx)
	if err != nil {
		return err
	}
	return do(ctx, earlier)
}

func (r *Rollout) podsPath() string {
	return "/api/v1/namespaces/" + r.Namespace + "/pods" + ofRollouts
}

// cleanUp removes all that the run has made, unless nodes are still at work. It adds that to the error that has ended the run.
func (r *Rollout) cleanUp(ctx context.Context, cause error) error {
	interrupted := cause != nil && ctx.Err() != nil
	patience := map[bool]time.Duration{true: 2 * time.Minute, false: 10 * time.Second}[cause == nil]
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	var atWork []string
	for _, t := range r.tasks {
		if t.kind != surveyStep && t.job != "" {
			atWork = append(atWork, t.node)
		}
	}
	if interrupted {
		cause = &finding.CommandError{ID: "interrupted", Message: "interrupted"}
	}
	switch {
	case cause != nil && atWork != nil:
		cause = fmt.Errorf("%w; the nodes at work finish their step (%s), no other node starts, and the same command does the rest", cause, finding.Names(atWork))
	case cause != nil && len(r.route.done) > 0:
		cause = fmt.Errorf("%w; no node is at work, no other node starts, and the same command does the rest", cause)
	}
	if !r.holds || r.renew(ctx) != nil {
		return cause
	}
	// Without a look at the Jobs, those of an earlier run may be at work.
	left, err := r.jobsIn(ctx, r.Namespace)
	if atWork != nil || len(left) > 0 || err != nil {
		_ = r.write(ctx, http.MethodPatch, leasePath, []byte(`{"spec": {"holderIdentity": ""}}`)) // or else the next run knocks
		return cause
	}
	objects := []string{jobs(r.Namespace) + ofRollouts + "&propagationPolicy=Background", r.podsPath() + "&gracePeriodSeconds=0", leasePath}
	if r.ownsNamespace {
		objects = slices.Insert(objects, 2, "/api/v1/namespaces/"+r.Namespace)
	}
	for _, object := range objects {
		if err := r.write(ctx, http.MethodDelete, object, nil); err != nil {
			r.Notice("Not everything was removed: " + err.Error())
		}
	}
	return cause
}

// Survey checks every node for the upgrade, and returns their verdicts.
func (r *Rollout) Survey(ctx context.Context) (report fleet.Report, err error) {
	err = r.run(ctx, "survey", func(ctx context.Context, earlier []Failure) error {
		steps, obstacles, err := r.look(ctx)
		if err != nil {
			return err
		}
		if steps == nil {
			return &finding.CommandError{ID: Refused, Message: obstacles[0].Cause}
		}
		report, err = r.survey(ctx, steps, r.initial.where(func(n node) bool { return n.selected }))
		for _, f := range slices.Concat(earlier, obstacles) {
			report.Findings = append(report.Findings, finding.Skew.Warning("an upgrade would stop: "+f.String()))
		}
		for _, step := range r.route.steps(r.initial) {
			if step.CheckedLater && step.Nodes > 0 {
				report.Findings = append(report.Findings, finding.Unverified.Info("this step can be fully checked only in its turn: "+step.Purpose))
			}
		}
		return err
	})
	return report, err
}

// Refused is the ID of the error for a route that can't be taken.
const Refused = "refused"

// Upgrade surveys the nodes. If that finds no cause, it calls agreed, and if that returns true runs each step. No node starts after
// one has failed, or after ctx is cancelled. Those at work then finish on their own.
func (r *Rollout) Upgrade(ctx context.Context, agreed func(Result) bool) (result Result, err error) {
	result = Result{Target: r.Version, Steps: []Step{}, Failures: []Failure{}}
	err = r.run(ctx, "upgrade", func(ctx context.Context, earlier []Failure) error {
		steps, obstacles, err := r.look(ctx)
		result.fail(slices.Concat(earlier, obstacles))
		if err != nil || result.hasStopped() {
			return err
		}
		nodes, err := r.toSurvey(ctx, steps)
		if err != nil {
			return err
		}
		report, err := r.survey(ctx, steps, nodes)
		if err != nil {
			return err
		}
		s := r.state()
		steps, result.Survey = r.route.steps(s), &report
		r.summarize(&result, s, steps)
		result.fail(causesOf(report, r.initial.nodes)) // a node that has joined since is checked in its turn
		if result.hasStopped() || len(result.Steps) > 0 && !agreed(result) {
			return context.Cause(ctx)
		}
		defer r.summarize(&result, s, steps)
		for i := 0; i < len(steps) && err == nil && !result.hasStopped(); i++ {
			if err = r.prepare(ctx, &result, steps, steps[i]); err == nil && !result.hasStopped() {
				err = r.take(ctx, &result, &steps[i])
			}
		}
		if err == nil && !result.hasStopped() {
			err = r.finish(ctx, &result)
		}
		return err
	})
	return result, err
}

func (r *Rollout) summarize(result *Result, s state, steps []Step) {
	result.Release, result.Drains = r.route.release(r.route.target.Minor), 0
	result.Steps = slices.DeleteFunc(slices.Clone(steps), func(step Step) bool { return step.Nodes == 0 })
	result.LeftOut = len(s.where(func(n node) bool { return !n.selected && !r.route.hasArrived(n) }))
	for _, step := range result.Steps {
		result.Drains += step.Nodes * rank(step.Drains)
	}
	for _, n := range s.where(func(n node) bool { return n.selected && r.route.hasArrived(n) }) {
		r.worked[n.name] = true
	}
}

// prepare makes the checks before an apply that could not be made at the start. The node of the apply makes its own.
func (r *Rollout) prepare(ctx context.Context, result *Result, steps []Step, step Step) error {
	s := r.state()
	first := r.route.pending(s, step)
	if step.kind != applyStep || first == nil {
		return nil
	}
	proxies, err := r.proxies(ctx)
	if s.newestServer().Minor.Before(step.to) && !r.route.ignores(finding.Skew) {
		result.fail(r.route.laggingProxy(proxies, step.to))
		for _, n := range s.where(func(n node) bool {
			return n.kubelet != "" && r.moved[n.name].Minor.IsZero() && version.Lags(minorOf(n.kubelet), step.to)
		}) {
			result.fail([]Failure{{n.name, exitRefused, fmt.Sprintf("its kubelet %s would be too old for %s", n.kubelet, step.to)}})
		}
	}
	others := s.where(func(n node) bool { return n != first[0] && r.route.needsKubeadm(s, n, step.to) })
	if err != nil || result.hasStopped() || !step.CheckedLater || others == nil {
		return err
	}
	if err := r.await(ctx, result, "before the next checks"); err != nil || result.hasStopped() {
		return err
	}
	found := fleet.Survey{Unchecked: map[string]string{}}
	if err := r.check(ctx, steps, others, found.Unchecked); err != nil {
		return err
	}
	report, err := r.read(ctx, &found)
	result.fail(causesOf(report, others))
	return err
}

// await waits for the gate to open.
func (r *Rollout) await(ctx context.Context, result *Result, when string) error {
	g := gate{Rollout: r}
	return r.work(ctx, batch{
		title: func() string { return "looking at the cluster " + when + g.waitsFor },
		next:  func() (*task, bool, error) { return nil, !g.pass(ctx, r.state(), result) && !result.hasStopped(), nil },
	})
}

// finish makes sure that each node is Ready on the target: one may have died, or have joined, since its step.
func (r *Rollout) finish(ctx context.Context, result *Result) error {
	if err := r.await(ctx, result, "at the end"); err != nil || result.hasStopped() {
		return err
	}
	for _, n := range r.state().where(func(n node) bool { return n.selected && !r.route.hasArrived(n) }) {
		result.fail([]Failure{{n.name, exitRefused, "every step is done, but its Node shows the kubelet " + n.kubelet}})
	}
	result.OK = !result.hasStopped()
	return nil
}
