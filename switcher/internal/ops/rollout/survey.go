package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

const (
	// surveyConcurrency is how many nodes a survey checks at once, at least. A check disturbs nothing.
	surveyConcurrency = 10
	// verdictLife is how long a rollout that has begun goes by a verdict that is not stale.
	verdictLife = 24 * time.Hour
)

// survey has some nodes run the checks of their upgrade, and returns the verdicts of all.
func (r *Rollout) survey(ctx context.Context, steps []Step, nodes []node) (fleet.Report, error) {
	found := fleet.Survey{Unchecked: map[string]string{}, Errors: map[string][]fleet.Finding{}, Promote: !r.route.ignores(finding.DisruptionBudget)}
	if err := r.check(ctx, steps, nodes, found.Unchecked); err != nil {
		return fleet.Report{}, err
	}
	r.Progress("reading the disruption budgets")
	warnings, err := r.budgets(ctx, found.Errors)
	if err != nil {
		return fleet.Report{}, err
	}
	report, err := r.read(ctx, &found)
	report.Findings = append(report.Findings, warnings...)
	// The node that makes the apply asks each API server about the next version. This adds the versions after that.
	if to := r.route.target.Minor; !r.KubeletOnly && r.initial.newestServer().Minor.Before(to) {
		if apis, _ := r.Cluster.RemovedAPIs(ctx, to); apis != nil { // a user who may not read the metrics still gets that node's warning
			report.Findings = append(report.Findings, finding.UsesRemovedAPIs(apis, to.String()))
			report.Warnings = slices.DeleteFunc(report.Warnings, func(c fleet.Cause) bool { return c.Message == report.Findings[len(report.Findings)-1].Message })
		}
	}
	return report, err
}

func (r *Rollout) read(ctx context.Context, found *fleet.Survey) (report fleet.Report, err error) {
	err = r.patiently(ctx, func() error {
		report, err = fleet.Read(ctx, r.Cluster, strings.TrimSuffix("kubernetes.io/os=linux,"+r.Selector, ","), r.Version, nil, found)
		return err
	})
	return report, err
}

// check runs the Jobs, each while its node is Ready. The first node to have a verdict has chosen the patch releases, and the others
// wait for that. Each node that gets no new verdict is added to unchecked.
func (r *Rollout) check(ctx context.Context, steps []Step, nodes []node, unchecked map[string]string) error {
	s, left := r.state(), slices.Clone(nodes)
	slices.SortStableFunc(left, func(a, b node) int { return rank(s.isControlPlane(b)) - rank(s.isControlPlane(a)) })
	r.announce(left)
	resolving, first, done := slices.ContainsFunc(steps, func(step Step) bool { return r.route.releases[step.to] == "" }), "", 0
	var resolveErr error
	err := r.work(ctx, batch{
		title: func() string { return fmt.Sprintf("checking the nodes: %d of %d done", done, len(nodes)) },
		next: func() (*task, bool, error) {
			i := slices.IndexFunc(left, func(n node) bool {
				now, _ := r.nodes.get(n.name)
				return now.isReady()
			})
			switch {
			case i < 0 || resolveErr != nil:
				return nil, false, resolveErr
			case done == surveyConcurrency && len(unchecked) == done:
				return nil, false, fmt.Errorf("none of the first %d nodes could be checked; at %s, %s", done, first, unchecked[first])
			case len(r.tasks) >= max(surveyConcurrency, r.Concurrency), resolving && len(r.tasks) > 0:
				return nil, true, nil
			}
			n := left[i]
			left, first = slices.Delete(left, i, i+1), cmp.Or(first, n.name)
			return &task{kind: surveyStep, node: n.name, args: r.route.surveyOf(s, steps, n)}, true, nil
		},
		ended: func(t *task, failure *Failure) {
			done++
			if failure != nil {
				unchecked[t.node] = failure.Cause
			} else if resolving {
				resolving, resolveErr = r.resolveFrom(ctx, t.node)
			}
		},
	})
	for _, n := range left {
		unchecked[n.name] = "its Node was not Ready during the survey"
	}
	return err
}

func rank(first bool) int { return map[bool]int{true: 1}[first] }

// announce says what the survey puts on the nodes, before it does.
func (r *Rollout) announce(nodes []node) {
	if len(nodes) == 0 {
		return
	}
	what := "The survey downloads kubelet " + r.route.release(r.route.target.Minor) + map[bool]string{false: " and kubeadm"}[r.KubeletOnly] + " where missing"
	if lacking := names(state{nodes: nodes}.where(func(n node) bool { return !n.installed })); lacking != nil {
		what += ", and installs kubelet-switch on " + finding.Names(lacking)
	}
	r.Notice(what + "." + map[bool]string{false: " On the control plane it pulls the new images."}[r.KubeletOnly] + " It restarts nothing.")
}

// resolveFrom takes the patch releases from a node's verdict. again is true if it does not have that of the target.
func (r *Rollout) resolveFrom(ctx context.Context, name string) (again bool, err error) {
	verdicts, err := list(ctx, r, "/api/v1/nodes?fieldSelector=metadata.name%3D"+url.QueryEscape(name), func(n apiserver.ListedNode) string { return n.Metadata.Annotations.Verdict })
	for _, text := range verdicts {
		v, _ := fleet.ParseVerdict(text) // the report says what is wrong with it
		for _, release := range append(v.Via, v.Target) {
			r.route.resolve(release)
		}
	}
	return r.route.releases[r.route.target.Minor] == "", err
}

// budgets adds an error for each node whose drain a disruption budget would block now. Ignored, they are returned as warnings.
func (r *Rollout) budgets(ctx context.Context, errs map[string][]fleet.Finding) (warnings []finding.Finding, err error) {
	type budget struct {
		Metadata struct{ Namespace, Name string }
		Spec     struct{ Selector *metav1.LabelSelector }
		Status   struct{ DisruptionsAllowed int }
	}
	if r.NoDrain {
		return nil, nil
	}
	spent, err := list(ctx, r, "/apis/policy/v1/poddisruptionbudgets?", func(b budget) *budget {
		return map[bool]*budget{true: &b}[b.Status.DisruptionsAllowed <= 0 && b.Spec.Selector != nil]
	})
	if apiserver.Status(err) == http.StatusNotFound { // before 1.21, only the nodes can tell
		return nil, nil
	}
	for _, b := range spent {
		selector, _ := metav1.LabelSelectorAsSelector(b.Spec.Selector) // the API server has validated it
		// A budget does not hold a pod that is not ready, unless the application is unhealthy. The node's own dry run sees that.
		held, err := list(ctx, r, "/api/v1/namespaces/"+b.Metadata.Namespace+"/pods?labelSelector="+url.QueryEscape(fmt.Sprint(selector)), func(p listedPod) [2]string {
			stays := slices.ContainsFunc(p.Metadata.OwnerReferences, func(o struct{ Kind string }) bool { return o.Kind == "DaemonSet" || o.Kind == "Node" })
			_, c := componentOf(p)
			return map[bool][2]string{true: {c.node, p.Metadata.Namespace + "/" + p.Metadata.Name}}[c.ready && !stays && p.Metadata.DeletionTimestamp == ""]
		})
		if err != nil {
			return nil, err
		}
		byNode := map[string][]string{}
		for _, pair := range held {
			if n, _ := r.nodes.get(pair[0]); n.selected && !r.route.hasArrived(n) {
				byNode[n.name] = append(byNode[n.name], pair[1])
			}
		}
		for _, name := range slices.Sorted(maps.Keys(byNode)) {
			f := finding.BlockedByBudget(b.Metadata.Namespace+"/"+b.Metadata.Name, byNode[name])
			if r.route.ignores(f.ID) {
				warnings = append(warnings, finding.Waive([]finding.Finding{f.As(finding.Error)}, []finding.ID{f.ID})...)
			} else {
				errs[name] = append(errs[name], fleet.Finding{ID: f.ID, Severity: finding.Error, Message: f.Message})
			}
		}
	}
	return warnings, err
}

// toSurvey returns the nodes that have work left. Once the control plane and a kubelet have arrived, it leaves out those that still
// have a passing verdict.
func (r *Rollout) toSurvey(ctx context.Context, steps []Step) ([]node, error) {
	s, hasWork, begun := r.state(), map[string]bool{}, true
	for _, step := range steps {
		begun = begun && (!step.Irreversible || step.Nodes == 0)
		for _, name := range step.NodeNames {
			hasWork[name] = true
		}
	}
	if begun && slices.ContainsFunc(s.nodes, func(n node) bool { return n.selected && r.route.hasArrived(n) && n.switched != "" }) {
		report, err := r.read(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, n := range report.Nodes {
			if n.State == fleet.Ready && time.Since(n.Verdict.Time) < verdictLife && n.Verdict.Target == r.route.release(r.route.target.Minor) {
				delete(hasWork, n.Name)
			}
		}
	}
	return s.where(func(n node) bool { return hasWork[n.name] }), nil
}

// causesOf returns a failure for each of some nodes that a survey has found not to be ready.
func causesOf(report fleet.Report, among []node) (all []Failure) {
	for _, n := range report.Nodes {
		if n.State != fleet.Ready && n.State != fleet.There && slices.ContainsFunc(among, func(one node) bool { return one.name == n.Name }) {
			all = append(all, Failure{n.Name, exitRefused, n.Reason})
		}
	}
	return all
}
