// Package fleet_test checks the Plans against system-upgrade-controller's own types, and for the
// settings that make a rollout safe.
package fleet_test

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	upgradev1 "github.com/rancher/system-upgrade-controller/pkg/apis/upgrade.cattle.io/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const (
	controlPlaneFile = "plan-control-plane.yaml"
	workersFile      = "plan-workers.yaml"
	versionVariable  = "SYSTEM_UPGRADE_PLAN_LATEST_VERSION"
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

func eachPlan(t *testing.T, test func(*testing.T, upgradev1.Plan)) {
	for _, path := range []string{controlPlaneFile, workersFile} {
		t.Run(path, func(t *testing.T) { test(t, decode[upgradev1.Plan](t, path)) })
	}
}

func TestPlansCheckThenDrainThenSwitch(t *testing.T) {
	pinned := regexp.MustCompile(`^localhost/kubelet-switch:\d+\.\d+\.\d+$`)
	eachPlan(t, func(t *testing.T, plan upgradev1.Plan) {
		spec := plan.Spec
		if plan.GroupVersionKind() != upgradev1.SchemeGroupVersion.WithKind("Plan") {
			t.Errorf("not a Plan: %v", plan.TypeMeta)
		}
		if !regexp.MustCompile(`^1\.\d+$`).MatchString(spec.Version) {
			t.Errorf("version %q is not a kubelet minor", spec.Version)
		}
		if spec.Prepare == nil || spec.Drain == nil || spec.Upgrade == nil {
			t.Fatal("want prepare, drain and upgrade")
		}
		if !pinned.MatchString(spec.Upgrade.Image) {
			t.Errorf("image %s has no release tag", spec.Upgrade.Image)
		}
		for verb, got := range map[string]upgradev1.ContainerSpec{"check": *spec.Prepare, "use": *spec.Upgrade} {
			want := upgradev1.ContainerSpec{
				Image:           spec.Upgrade.Image,
				Args:            []string{verb, "$(" + versionVariable + ")", "--unattended", "--add"},
				SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			}
			if verb == "check" {
				want.Args = append(want.Args, "--drain", "--publish")
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s:\n got %+v\nwant %+v", verb, got, want)
			}
		}
	})
}

func TestInstallPlanDisturbsNoPod(t *testing.T) {
	install, workers := decode[upgradev1.Plan](t, "plan-install.yaml").Spec, decode[upgradev1.Plan](t, workersFile).Spec
	want := upgradev1.ContainerSpec{Image: workers.Upgrade.Image, Args: []string{"install"}, SecurityContext: workers.Upgrade.SecurityContext}
	if !reflect.DeepEqual(install.Upgrade, &want) || install.Drain != nil || install.Cordon || want.Image != "localhost/kubelet-switch:"+install.Version {
		t.Errorf("%+v", install)
	}
}

func TestSurveyDisturbsNothingAndGoesOn(t *testing.T) {
	survey, rollout := decode[upgradev1.Plan](t, "plan-survey.yaml").Spec, decode[upgradev1.Plan](t, workersFile).Spec
	if survey.Cordon || survey.Drain != nil || survey.Prepare != nil || survey.Concurrency < 2 || survey.Version != rollout.Version {
		t.Errorf("%+v", survey)
	}
	want := *rollout.Prepare
	want.Args = append(want.Args, "--exit-zero", "--api-version=$("+versionVariable+")")
	if !reflect.DeepEqual(*survey.Upgrade, want) {
		t.Errorf("\n got %+v\nwant %+v", *survey.Upgrade, want)
	}
}

func TestAFailureStopsTheRollout(t *testing.T) {
	eachPlan(t, func(t *testing.T, plan upgradev1.Plan) {
		if plan.Spec.Concurrency != 1 {
			t.Errorf("concurrency is %d, but a failed node blocks only one slot", plan.Spec.Concurrency)
		}
	})
}

func TestDrainLosesNothing(t *testing.T) {
	eachPlan(t, func(t *testing.T, plan upgradev1.Plan) {
		drain := plan.Spec.Drain
		if drain.Force || drain.DisableEviction {
			t.Error("the drain overrides unmanaged pods or disruption budgets")
		}
		// The controller treats an unset value as true.
		if drain.DeleteEmptydirData == nil || *drain.DeleteEmptydirData {
			t.Error("the drain deletes emptyDir data")
		}
	})
}

func TestASwitchIsNotInterrupted(t *testing.T) {
	const switchAndUndo = 15 * time.Minute
	eachPlan(t, func(t *testing.T, plan upgradev1.Plan) {
		spec := plan.Spec
		if !slices.Contains(spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists}) {
			t.Error("a taint could keep the pod off its node, or evict it")
		}
		if spec.Drain.Timeout == nil || spec.JobActiveDeadlineSecs == nil {
			t.Fatal("want a drain timeout and a deadline")
		}
		// The controller reads a bare number as nanoseconds.
		drain, err := time.ParseDuration(spec.Drain.Timeout.StrVal)
		if err != nil {
			t.Fatal(err)
		}
		if left := time.Duration(*spec.JobActiveDeadlineSecs)*time.Second - drain; left < switchAndUndo {
			t.Errorf("the deadline leaves %v after the drain, want %v", left, switchAndUndo)
		}
	})
}

func TestEachLinuxNodeHasOnePlan(t *testing.T) {
	for _, c := range []struct {
		node labels.Set
		want string
	}{
		{labels.Set{corev1.LabelOSStable: "linux", "node-role.kubernetes.io/control-plane": ""}, controlPlaneFile},
		{labels.Set{corev1.LabelOSStable: "linux"}, workersFile},
		{labels.Set{corev1.LabelOSStable: "windows"}, ""},
	} {
		for _, path := range []string{controlPlaneFile, workersFile} {
			selector, err := metav1.LabelSelectorAsSelector(decode[upgradev1.Plan](t, path).Spec.NodeSelector)
			if err != nil {
				t.Fatal(err)
			}
			if got := selector.Matches(c.node); got != (path == c.want) {
				t.Errorf("%s selects %v: %t", path, c.node, got)
			}
		}
	}
}

func TestPlansDifferOnlyInTheirNodes(t *testing.T) {
	controlPlane, workers := decode[upgradev1.Plan](t, controlPlaneFile), decode[upgradev1.Plan](t, workersFile)
	if controlPlane.Name == workers.Name {
		t.Errorf("both Plans are named %s", workers.Name)
	}
	controlPlane.Name, controlPlane.Spec.NodeSelector = workers.Name, workers.Spec.NodeSelector
	if !reflect.DeepEqual(controlPlane, workers) {
		t.Errorf("%s and %s have drifted apart", controlPlaneFile, workersFile)
	}
}

func TestJobFollowsTheWorkerPlan(t *testing.T) {
	plan, job := decode[upgradev1.Plan](t, workersFile), decode[batchv1.Job](t, "testdata/job.yaml")
	pod := job.Spec.Template.Spec
	if job.Namespace != plan.Namespace || !reflect.DeepEqual(job.Spec.ActiveDeadlineSeconds, plan.Spec.JobActiveDeadlineSecs) {
		t.Error("the Job's namespace or deadline is not the Plan's")
	}
	for _, toleration := range plan.Spec.Tolerations {
		if !slices.Contains(pod.Tolerations, toleration) {
			t.Errorf("the Job lacks the toleration %+v", toleration)
		}
	}
	if len(pod.InitContainers) != 1 || len(pod.Containers) != 1 {
		t.Fatal("want one init container and one container")
	}
	checkContainer(t, pod.InitContainers[0], *plan.Spec.Prepare, plan.Spec.Version)
	checkContainer(t, pod.Containers[0], *plan.Spec.Upgrade, plan.Spec.Version)
}

func checkContainer(t *testing.T, c corev1.Container, want upgradev1.ContainerSpec, version string) {
	t.Helper()
	got := upgradev1.ContainerSpec{Image: c.Image, Command: c.Command, Args: c.Args, SecurityContext: c.SecurityContext}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", c.Name, got, want)
	}
	if !slices.Contains(c.Env, corev1.EnvVar{Name: versionVariable, Value: version}) {
		t.Errorf("%s: %s is not %s", c.Name, versionVariable, version)
	}
}
