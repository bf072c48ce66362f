package rollout

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/testing/testtree"
)

var update = flag.Bool("update", false, "write the Plans in packaging/fleet")

// packaging/fleet checks these files against the controller's own types.
func TestThePlansInPackagingAreCurrent(t *testing.T) {
	spec, err := os.ReadFile("../../../../packaging/kubelet-switch.spec")
	testtree.Must(t, err)
	_, rest, _ := strings.Cut(string(spec), "\nVersion:")
	o := Options{Version: "1.34", Image: "localhost/kubelet-switch:" + strings.Fields(rest)[0], Concurrency: 1}
	s, r := cluster("cp1=1.33.4/1.33.4 cp2=1.33.4/1.33.4 worker1=1.33.4 worker2=1.33.4"), newRoute(o)
	plans, err := r.plans(s, r.steps(s))
	testtree.Must(t, err)
	survey, err := (&Rollout{Options: o}).SurveyPlan()
	testtree.Must(t, err)
	for _, p := range append(plans, survey) {
		want, err := YAML([]Plan{p})
		testtree.Must(t, err)
		want = "# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run\n" + want
		file := "../../../../packaging/fleet/plan-" + strings.TrimPrefix(p.Metadata.Name, "kubelet-switch-1.34-") + ".yaml"
		if *update {
			testtree.Must(t, os.WriteFile(file, []byte(want), 0o644))
		}
		if got, _ := os.ReadFile(file); string(got) != want {
			t.Errorf("%s is outdated: run this test with -update", file)
		}
	}
}

func TestAPlanSelectsAsTheOperatorDoes(t *testing.T) {
	for selector, want := range map[string]string{
		"pool": "{pool Exists []}", "!pool": "{pool DoesNotExist []}", "pool==gpu": "{pool In [gpu]}", "pool!=gpu": "{pool NotIn [gpu]}",
		"pool notin (gpu)": "{pool NotIn [gpu]}", "size>3": "can't select by size>3", "pool in": "--selector: ",
	} {
		if base, err := (Options{Selector: selector}).base(); !strings.Contains(fmt.Sprint(base, err), want) {
			t.Errorf("%q: %v, %v", selector, base, err)
		}
	}
}
