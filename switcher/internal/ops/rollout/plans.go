package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/version"
)

// planNamespace is that of system-upgrade-controller as it is shipped.
const planNamespace = "system-upgrade"

type requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// base returns the requirements that every Plan has: Linux, and the operator's selector.
func (o Options) base() ([]requirement, error) {
	parsed, err := labels.ParseToRequirements(o.Selector)
	where := []requirement{{"kubernetes.io/os", "In", []string{"linux"}}}
	for _, r := range parsed {
		operator := map[selection.Operator]string{
			selection.Equals: "In", selection.DoubleEquals: "In", selection.In: "In", selection.NotEquals: "NotIn", selection.NotIn: "NotIn",
			selection.Exists: "Exists", selection.DoesNotExist: "DoesNotExist",
		}[r.Operator()]
		if operator == "" {
			err = fmt.Errorf("a Plan can't select by %s", r.String())
		}
		where = append(where, requirement{r.Key(), operator, r.ValuesUnsorted()})
	}
	if err != nil {
		return nil, &finding.CommandError{ID: "usage", Message: "--selector: " + err.Error()}
	}
	return where, nil
}

// Plan is a Plan of system-upgrade-controller.
type Plan struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		// Annotations has the files that the nodes download, under the key kubelet-switch/downloads.
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Version      string `json:"version"`
		Concurrency  int    `json:"concurrency"`
		NodeSelector struct {
			MatchExpressions []requirement `json:"matchExpressions"`
		} `json:"nodeSelector"`
		ServiceAccountName    string              `json:"serviceAccountName"`
		Tolerations           []map[string]string `json:"tolerations"`
		ImagePullSecrets      []map[string]string `json:"imagePullSecrets,omitempty"`
		Exclusive             bool                `json:"exclusive"`
		JobActiveDeadlineSecs int                 `json:"jobActiveDeadlineSecs"`
		Upgrade               struct {
			Image           string          `json:"image"`
			Args            []string        `json:"args"`
			SecurityContext map[string]bool `json:"securityContext"`
			Envs            json.RawMessage `json:"envs"`
		} `json:"upgrade"`
	} `json:"spec"`

	purpose string
}

// SurveyPlan returns the Plan of a survey. It needs no cluster.
func (r *Rollout) SurveyPlan() (Plan, error) {
	base, err := r.base()
	route := newRoute(r.Options)
	s := Step{kind: surveyStep, to: route.target.Minor, Purpose: "check each node, and install kubelet-switch where it is missing"}
	s.Name = route.name(s)
	return route.plan(s, base, route.surveyArgs(nil, false), surveyConcurrency), err
}

// UpgradePlans returns a Plan for each step that is left, and changes nothing.
func (r *Rollout) UpgradePlans(ctx context.Context) ([]Plan, error) {
	nodes, components, err := r.sources()
	if err == nil {
		_, err = nodes.load(ctx, r.Cluster)
	}
	if err != nil {
		return nil, err
	}
	if _, err := components.load(ctx, r.Cluster); err != nil && apiserver.Status(err) != http.StatusForbidden { // then the API server's own version counts
		return nil, err
	}
	steps, obstacles, err := r.look(ctx)
	if err == nil && obstacles != nil {
		err = &finding.CommandError{ID: Refused, Message: obstacles[0].String()}
	}
	if err != nil {
		return nil, err
	}
	return r.route.plans(r.initial, steps)
}

func (r route) plans(s state, steps []Step) (all []Plan, err error) {
	base, err := r.base()
	hosts := func(operator string, match func(node) bool) requirement {
		q := requirement{Key: hostnameLabel, Operator: operator}
		for _, n := range s.where(match) {
			q.Values = append(q.Values, cmp.Or(n.hostname, n.name))
		}
		return q
	}
	var canary []string
	for _, step := range steps {
		where, width := []requirement{hosts("In", func(n node) bool { return slices.Contains(step.NodeNames, n.name) })}, 1
		switch step.kind {
		case canaryStep:
			canary = step.NodeNames
		case workersStep:
			width = r.Concurrency
		default:
		}
		if step.kind == workersStep && step.to == r.target.Minor { // which includes workers that join later
			others := hosts("NotIn", func(n node) bool { return slices.Contains(canary, n.name) || !n.labelled && s.isControlPlane(n) })
			where = slices.DeleteFunc([]requirement{{controlPlaneLabel, "DoesNotExist", nil}, {masterLabel, "DoesNotExist", nil}, others},
				func(q requirement) bool { return q.Key == hostnameLabel && q.Values == nil })
		}
		if step.Nodes > 0 {
			all = append(all, r.plan(step, slices.Concat(base, where), r.args(step), width))
		}
	}
	return all, err
}

func (r route) plan(s Step, where []requirement, args []string, concurrency int) Plan {
	p := Plan{APIVersion: "upgrade.cattle.io/v1", Kind: "Plan", purpose: s.Purpose}
	p.Metadata.Name, p.Metadata.Namespace = s.Name, planNamespace
	p.Metadata.Annotations = map[string]string{apiserver.Prefix + "downloads": strings.Join(r.downloads(s), "\n") + "\n"}
	spec := &p.Spec
	spec.Version, spec.Concurrency, spec.NodeSelector.MatchExpressions, spec.JobActiveDeadlineSecs = r.release(s.to), concurrency, where, r.deadline(s.kind)
	// The pod must reach tainted nodes, stay on one that is NotReady for a moment, and never meet another Plan's pod.
	spec.ServiceAccountName, spec.Tolerations, spec.Exclusive = "system-upgrade", []map[string]string{{"operator": "Exists"}}, true
	spec.Upgrade.Image, spec.Upgrade.Args, spec.Upgrade.SecurityContext = r.Image, args, map[string]bool{"privileged": true}
	spec.Upgrade.Envs, spec.ImagePullSecrets = mirrorVariables(), r.pullSecrets()
	return p
}

// downloads returns the files that a step needs from a mirror.
func (r route) downloads(s Step) []string {
	const arch = "ARCH"
	kubelet := s.to
	programs := []string{"kubeadm"}
	switch {
	case r.KubeletOnly:
		programs = nil
	case s.kind == surveyStep || s.Irreversible:
		kubelet, programs = r.target.Minor, append(programs, release.Components...)
	}
	files := slices.Concat(release.Files(r.release(kubelet), arch, "kubelet"), release.Files(r.release(s.to), arch, programs...))
	// The kubeadm of the running version shows which settings of the control plane are the operator's.
	if running := r.releases[version.V1(s.to.Minor-1)]; s.Irreversible && running != "" {
		files = append(files, release.Files(running, arch, "kubeadm")...)
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// YAML returns the Plans as one file.
func YAML(plans []Plan) (string, error) {
	var documents []string
	for i, p := range plans {
		text, err := yaml.Marshal(p)
		if err != nil {
			return "", err
		}
		order := ""
		if i > 0 {
			order = "# The controller runs no Plans in order, so apply this one only when the one before it is complete.\n"
		}
		documents = append(documents, "# A Plan of system-upgrade-controller, to "+p.purpose+".\n"+order+string(text))
	}
	return strings.Join(documents, "---\n"), nil
}
