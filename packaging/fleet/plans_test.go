// Package fleet_test checks the Plans against system-upgrade-controller's own types, and for the
// settings that make a rollout safe.
package fleet_test

import (
	"os"
	"reflect"
	"slices"
	"testing"

	upgradev1 "github.com/rancher/system-upgrade-controller/pkg/apis/upgrade.cattle.io/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// decode is as strict as the API server. yaml.UnmarshalStrict is not: it
// ignores the case of a key, and turns an unquoted 1.34 into a string.
func decode[T upgradev1.Plan | batchv1.Job](t *testing.T, path string) T {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if content, err = yaml.YAMLToJSONStrict(content); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	var object T
	if faults, err := json.UnmarshalStrict(content, &object); err != nil || len(faults) > 0 {
		t.Fatalf("%s: %v %v", path, err, faults)
	}
	return object
}

var steps = []string{"survey", "apply", "kubeadm", "control-plane", "canary", "workers"}

func plan(t *testing.T, step string) upgradev1.Plan {
	return decode[upgradev1.Plan](t, "plan-"+step+".yaml")
}

func TestEachPlanIsSafe(t *testing.T) {
	for _, step := range steps {
		p := plan(t, step)
		switch spec := p.Spec; {
		case p.GroupVersionKind() != upgradev1.SchemeGroupVersion.WithKind("Plan"):
			t.Errorf("%s is not a Plan: %v", step, p.TypeMeta)
		case spec.Cordon || spec.Drain != nil:
			t.Errorf("%s: the controller would drain a node that the checks refuse, and uncordon one that needs repair", step)
		case spec.Concurrency != 1 && step != "survey":
			t.Errorf("%s: the concurrency is %d, but a failed node blocks only one slot", step, spec.Concurrency)
		case !slices.Contains(spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists}):
			t.Errorf("%s: a taint could keep the pod off its node, or evict it", step)
		case !spec.Exclusive || !slices.Contains(spec.Upgrade.Args, "--unattended"):
			t.Errorf("%s could meet another Plan's Job, or accept an incomplete check", step)
		}
	}
}

func TestEachNodeHasItsSteps(t *testing.T) {
	const role = "node-role.kubernetes.io/control-plane"
	for _, c := range []struct {
		node labels.Set
		want []string
	}{
		{labels.Set{corev1.LabelOSStable: "linux", corev1.LabelHostname: "cp1", role: ""}, []string{"survey", "apply", "control-plane"}},
		{labels.Set{corev1.LabelOSStable: "linux", corev1.LabelHostname: "cp2", role: ""}, []string{"survey", "kubeadm", "control-plane"}},
		{labels.Set{corev1.LabelOSStable: "linux", corev1.LabelHostname: "worker1"}, []string{"survey", "canary"}},
		{labels.Set{corev1.LabelOSStable: "linux", corev1.LabelHostname: "worker2"}, []string{"survey", "workers"}},
		{labels.Set{corev1.LabelOSStable: "windows", corev1.LabelHostname: "worker3"}, nil},
	} {
		var got []string
		for _, step := range steps {
			selector, err := metav1.LabelSelectorAsSelector(plan(t, step).Spec.NodeSelector)
			if err != nil {
				t.Fatal(err)
			}
			if selector.Matches(c.node) {
				got = append(got, step)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v has the steps %v, want %v", c.node, got, c.want)
		}
	}
}

func TestJobFollowsThePlans(t *testing.T) {
	p, job := plan(t, "workers"), decode[batchv1.Job](t, "testdata/job.yaml")
	pod := job.Spec.Template.Spec
	if job.Namespace != p.Namespace || !reflect.DeepEqual(job.Spec.ActiveDeadlineSeconds, p.Spec.JobActiveDeadlineSecs) {
		t.Error("the Job's namespace or deadline is not the Plan's")
	}
	for _, toleration := range p.Spec.Tolerations {
		if !slices.Contains(pod.Tolerations, toleration) {
			t.Errorf("the Job lacks the toleration %+v", toleration)
		}
	}
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		if c.Image != p.Spec.Upgrade.Image || !reflect.DeepEqual(c.SecurityContext, p.Spec.Upgrade.SecurityContext) {
			t.Errorf("%s: the image or the security context is not the Plan's", c.Name)
		}
	}
}
