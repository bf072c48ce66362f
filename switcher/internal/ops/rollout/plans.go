package rollout

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/yaml"
)

const (
	namespace         = "system-upgrade"
	hostnameLabel     = "kubernetes.io/hostname"
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// The controller labels each node that has completed a Plan with this prefix and the Plan's name.
	donePrefix = "plan.upgrade.cattle.io/"
	// It skips a node whose label has this value.
	disabled = "disabled"
	// surveyConcurrency is how many nodes a survey checks at once. A check disturbs nothing.
	surveyConcurrency = 10
)

// Options say what to roll out.
type Options struct {
	// Version is a minor or a full version.
	Version, Image, Mirror, Selector string
	// Concurrency is how many workers are upgraded at once, after the canary.
	Concurrency int
	// KubeletOnly leaves out kubeadm, for a control plane that is managed by other means.
	KubeletOnly bool
	// These are passed to the command on each node.
	Fix, KeepSettings bool
	KubeadmConfig     string
	Ignore            []string
}

// Step is one Plan. The steps of an upgrade run one after the other.
type Step struct {
	Name    string `json:"name"`
	Purpose string `json:"purpose"`
	// Nodes counts the nodes of the step, and Done those that have completed it.
	Nodes int `json:"nodes"`
	Done  int `json:"done"`

	where       []requirement
	concurrency int
	args        []string
	// deadline is in seconds, for all attempts on one node.
	deadline int
}

type requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

func (r requirement) matches(labels map[string]string) bool {
	value, has := labels[r.Key]
	in := has && slices.Contains(r.Values, value)
	return map[string]bool{"Exists": has, "DoesNotExist": !has, "In": in, "NotIn": !in}[r.Operator]
}

func (s Step) selects(n node) bool {
	return !slices.ContainsFunc(s.where, func(r requirement) bool { return !r.matches(n.labels) })
}

func (s Step) label() string { return donePrefix + s.Name }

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
			return nil, fmt.Errorf("a Plan can't select by %s", r.String())
		}
		where = append(where, requirement{r.Key(), operator, r.ValuesUnsorted()})
	}
	return where, err
}

// name has the version, so that the labels of one rollout never count for another.
func (o Options) name(step string) string {
	return "kubelet-switch-" + strings.ToLower(strings.ReplaceAll(o.Version, "+", "-")) + "-" + step
}

// command returns the arguments that every command on a node has.
func (o Options) command(verb string, flags ...string) []string {
	args := append([]string{verb, o.Version, "--unattended", "--add"}, flags...)
	for _, f := range []struct {
		given bool
		text  string
	}{
		{o.Mirror != "", "--mirror=" + o.Mirror}, {o.Fix, "--fix"}, {len(o.Ignore) > 0, "--ignore=" + strings.Join(o.Ignore, ",")},
		{verb == "upgrade" && o.KeepSettings, "--keep-settings"}, {verb == "upgrade" && o.KubeadmConfig != "", "--kubeadm-config=" + o.KubeadmConfig},
	} {
		if f.given {
			args = append(args, f.text)
		}
	}
	return args
}

func (o Options) survey(base []requirement) Step {
	// A node that is not ready must free its slot, and the API servers count as upgraded already.
	args := o.command("check", "--drain", "--install", "--publish", "--exit-zero", "--api-version="+o.Version)
	return Step{Name: o.name("survey"), Purpose: "check each node, and install kubelet-switch where it is missing", where: base, concurrency: surveyConcurrency, args: args, deadline: 900}
}

// steps returns those of an upgrade, in the order that the version skew policy demands: no kubelet moves before every API
// server has. first and canary are host names, and are empty if there is no such node.
func (o Options) steps(base []requirement, first, canary string) []Step {
	step := func(name, purpose string, concurrency int, args []string, where ...requirement) Step {
		return Step{Name: o.name(name), Purpose: purpose, where: slices.Concat(base, where), concurrency: concurrency, args: args, deadline: 3600}
	}
	controlPlane, worker := requirement{controlPlaneLabel, "Exists", nil}, requirement{controlPlaneLabel, "DoesNotExist", nil}
	host := func(operator, name string) requirement { return requirement{hostnameLabel, operator, []string{name}} }
	// kubelet-switch drains the node itself, after its checks, so a node that is refused keeps its pods.
	kubelet := o.command("upgrade", "--drain")
	var steps []Step
	if o.KubeletOnly {
		kubelet = o.command("use", "--drain")
	} else {
		steps = append(steps,
			step("apply", "run kubeadm upgrade apply on "+first+", which can't be undone", 1, o.command("upgrade", "--kubeadm-only", "--apply"), controlPlane, host("In", first)),
			step("kubeadm", "run kubeadm upgrade node on the other control-plane nodes", 1, o.command("upgrade", "--kubeadm-only"), controlPlane, host("NotIn", first)))
	}
	return append(steps,
		step("control-plane", "drain and upgrade the control-plane nodes, one at a time", 1, kubelet, controlPlane),
		step("canary", "drain and upgrade the worker "+canary+", as a canary", 1, kubelet, worker, host("In", canary)),
		step("workers", fmt.Sprintf("drain and upgrade the other workers, %d at a time", o.Concurrency), o.Concurrency, kubelet, worker, host("NotIn", canary)))
}

// Plan is a Plan of system-upgrade-controller.
type Plan struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Spec struct {
		Version      string `json:"version"`
		Concurrency  int    `json:"concurrency"`
		NodeSelector struct {
			MatchExpressions []requirement `json:"matchExpressions"`
		} `json:"nodeSelector"`
		ServiceAccountName    string              `json:"serviceAccountName"`
		Tolerations           []map[string]string `json:"tolerations"`
		Exclusive             bool                `json:"exclusive"`
		JobActiveDeadlineSecs int                 `json:"jobActiveDeadlineSecs"`
		Upgrade               struct {
			Image           string          `json:"image"`
			Args            []string        `json:"args"`
			SecurityContext map[string]bool `json:"securityContext"`
		} `json:"upgrade"`
	} `json:"spec"`

	purpose string
}

func (o Options) plan(s Step) Plan {
	p := Plan{APIVersion: "upgrade.cattle.io/v1", Kind: "Plan", purpose: s.Purpose}
	p.Metadata.Name, p.Metadata.Namespace = s.Name, namespace
	spec := &p.Spec
	spec.Version, spec.Concurrency, spec.NodeSelector.MatchExpressions, spec.JobActiveDeadlineSecs = o.Version, s.concurrency, s.where, s.deadline
	// The pod must reach tainted nodes, stay on one that is NotReady for a moment, and never meet another Plan's pod.
	spec.ServiceAccountName, spec.Tolerations, spec.Exclusive = "system-upgrade", []map[string]string{{"operator": "Exists"}}, true
	spec.Upgrade.Image, spec.Upgrade.Args, spec.Upgrade.SecurityContext = o.Image, s.args, map[string]bool{"privileged": true}
	return p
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
