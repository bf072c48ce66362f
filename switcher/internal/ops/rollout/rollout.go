// Package rollout surveys or upgrades a cluster from a workstation. system-upgrade-controller does the work: this package
// writes its Plans, one after the other, and watches them. All progress is in the cluster, in the Plan and in the labels
// that the controller gives the nodes, so a second run goes on where the first one ended.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

// Rollout is one survey or upgrade.
type Rollout struct {
	Options
	Cluster apiserver.Workstation
	// Progress may be called from several goroutines.
	Progress func(step string)

	base  []requirement
	nodes []node
	// admitted means that the cluster has accepted the user, and heard that the controller has answered.
	admitted, heard bool
}

// Result describes an upgrade, before it begins or after it has ended.
type Result struct {
	Target string `json:"target"`
	// OK means that every step is done.
	OK bool `json:"ok"`
	// Survey is nil if the upgrade was begun by an earlier run.
	Survey  *fleet.Report `json:"survey"`
	Steps   []Step        `json:"steps"`
	Failure *Failure      `json:"failure"`
}

func (r *Rollout) begin(ctx context.Context) (err error) {
	if r.base, err = r.Options.base(); err != nil {
		return &finding.CommandError{ID: "usage", Message: "--selector: " + err.Error()}
	}
	return r.readNodes(ctx)
}

func (r *Rollout) counted(s Step) Step {
	for _, n := range r.nodes {
		if s.selects(n) {
			s.Nodes++
		}
		if s.selects(n) && n.labels[s.label()] != "" {
			s.Done++
		}
	}
	return s
}

// upgradeSteps leaves out the steps that have no node. A second run chooses the same nodes as the first.
func (r *Rollout) upgradeSteps() (steps []Step) {
	want, _ := version.Parse(r.Version)
	merit := func(n node) int {
		switch {
		case n.labels[donePrefix+r.name("apply")]+n.labels[donePrefix+r.name("canary")] != "":
			return 2
		case fleet.Satisfies(n.kubelet, want):
			return 0
		}
		return 1
	}
	best := map[bool]node{}
	for _, n := range r.nodes {
		_, controlPlane := n.labels[controlPlaneLabel]
		if sofar, found := best[controlPlane]; !found || merit(n) > merit(sofar) {
			best[controlPlane] = n
		}
	}
	for _, s := range r.steps(r.base, best[true].labels[hostnameLabel], best[false].labels[hostnameLabel]) {
		if s = r.counted(s); s.Nodes > 0 {
			steps = append(steps, s)
		}
	}
	return steps
}

// Plans returns the Plan of a survey, or those of an upgrade, and changes nothing. Only an upgrade's need the cluster.
func (r *Rollout) Plans(ctx context.Context, upgrade bool) (all []Plan, err error) {
	if !upgrade {
		base, err := r.Options.base()
		return []Plan{r.plan(r.survey(base))}, err
	}
	if err := r.begin(ctx); err != nil {
		return nil, err
	}
	for _, s := range r.upgradeSteps() {
		all = append(all, r.plan(s))
	}
	return all, nil
}

// Survey checks every node, and returns their verdicts. It removes its Plan and its labels, also if ctx is cancelled.
func (r *Rollout) Survey(ctx context.Context) (fleet.Report, error) {
	if err := r.prepare(ctx); err != nil {
		return fleet.Report{}, err
	}
	return r.runSurvey(ctx)
}

func (r *Rollout) prepare(ctx context.Context) error {
	if err := r.admit(ctx); err != nil {
		return err
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	if len(r.nodes) == 0 {
		return errors.New("no Linux node matches")
	}
	return nil
}

func (r *Rollout) runSurvey(ctx context.Context) (report fleet.Report, err error) {
	s, unchecked := r.survey(r.base), map[string]string{}
	// Labels from a survey that was killed would make the controller pass over their nodes.
	if err := errors.Join(r.removePlan(ctx, s), r.removeLabels(ctx, s)); err != nil {
		return report, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), outage)
		defer cancel()
		err = errors.Join(err, r.removePlan(ctx, s), r.removeLabels(ctx, s))
	}()
	// A node that can't run its Job must not hold one of the Plan's slots.
	skip := func(f Failure) error {
		unchecked[f.Node] = f.Cause
		return r.setLabels(ctx, f.Node, map[string]*string{s.label(): new(disabled)})
	}
	for _, n := range r.nodes {
		if !n.ready {
			n.labels[s.label()] = disabled
			err = errors.Join(err, skip(Failure{Node: n.name, Cause: "its Node is not Ready"}))
		}
	}
	if s = r.counted(s); err == nil {
		err = r.run(ctx, &s, skip)
	}
	if err != nil {
		return report, err
	}
	err = r.patiently(ctx, func() error {
		report, err = fleet.Read(ctx, r.Cluster, strings.TrimSuffix("kubernetes.io/os=linux,"+r.Selector, ","), r.Version, nil, unchecked)
		return err
	})
	return report, err
}

var errStopped = errors.New("a node has failed")

// Upgrade surveys the nodes, calls agreed, and if that returns true runs each step. It stops at the first node that fails.
// Cancelling ctx leaves the current step to the controller.
func (r *Rollout) Upgrade(ctx context.Context, agreed func(Result) bool) (Result, error) {
	if err := r.prepare(ctx); err != nil {
		return Result{}, err
	}
	result := Result{Target: r.Version, Steps: r.upgradeSteps()}
	if !r.hasBegun(ctx, result.Steps) {
		report, err := r.runSurvey(ctx)
		if err != nil {
			return Result{}, err
		}
		result.Survey = &report
		// Its Job would wait until its deadline, with the cluster half upgraded.
		if i := slices.IndexFunc(r.nodes, func(n node) bool { return !n.ready }); i >= 0 {
			result.Failure = &Failure{r.nodes[i].name, 3, "its Node is not Ready: repair it, or leave it out with --selector"}
			return result, nil
		}
	}
	if !agreed(result) {
		return result, nil
	}
	for i := range result.Steps {
		err := r.run(ctx, &result.Steps[i], func(f Failure) error {
			result.Failure = &f
			return errStopped
		})
		if errors.Is(err, errStopped) {
			return result, nil
		}
		if err != nil {
			return result, err
		}
	}
	return r.finish(ctx, result)
}

func (r *Rollout) hasBegun(ctx context.Context, steps []Step) bool {
	return slices.ContainsFunc(steps, func(s Step) bool {
		_, err := r.request(ctx, http.MethodGet, plans+"/"+s.Name, nil)
		return s.Done > 0 || err == nil
	})
}

// finish makes sure that each node shows the target: one may have been rolled back, or have joined, since its step.
func (r *Rollout) finish(ctx context.Context, result Result) (Result, error) {
	if err := r.removeLabels(ctx, result.Steps...); err != nil {
		return result, err
	}
	want, _ := version.Parse(r.Version)
	for _, n := range r.nodes {
		if !fleet.Satisfies(n.kubelet, want) {
			result.Failure = &Failure{n.name, 3, fmt.Sprintf("every step is done, but its Node shows the kubelet %s", fleet.Clip(n.kubelet))}
			return result, nil
		}
	}
	result.OK = true
	return result, nil
}
