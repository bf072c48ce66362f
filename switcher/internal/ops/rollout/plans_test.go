package rollout

import (
	"flag"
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
	base, err := o.base()
	testtree.Must(t, err)
	for _, s := range append(o.steps(base, "cp1", "worker1"), o.survey(base)) {
		want, err := YAML([]Plan{o.plan(s)})
		testtree.Must(t, err)
		want = "# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run\n" + want
		file := "../../../../packaging/fleet/plan-" + strings.TrimPrefix(s.Name, o.name("")) + ".yaml"
		if *update {
			testtree.Must(t, os.WriteFile(file, []byte(want), 0o644))
		}
		if got, _ := os.ReadFile(file); string(got) != want {
			t.Errorf("%s is outdated: run this test with -update", file)
		}
	}
}

func TestSelector(t *testing.T) {
	labels := map[string]string{"kubernetes.io/os": "linux", "pool": "gpu"}
	for selector, want := range map[string]bool{
		"": true, "pool": true, "!pool": false, "pool=gpu": true, "pool==cpu": false, "pool!=gpu": false, "zone!=a": true,
		"pool in (cpu,gpu)": true, "pool notin (cpu,gpu)": false, "pool,zone": false,
	} {
		base, err := Options{Selector: selector}.base()
		if got := (Step{where: base}).selects(node{labels: labels}); err != nil || got != want {
			t.Errorf("%q selects: %t, %v", selector, got, err)
		}
	}
	for _, selector := range []string{"size>3", "pool in"} {
		if _, err := (Options{Selector: selector}).base(); err == nil {
			t.Errorf("%q is accepted", selector)
		}
	}
}
