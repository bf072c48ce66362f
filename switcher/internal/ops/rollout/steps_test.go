package rollout

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

// cluster reads nodes such as w=1.33.4, or cp=1.33.4/1.34.3 with the version of its control plane. A name that ends in - is left
// out, in + was switched, and in ! has an unfinished step of kubeadm.
func cluster(text string) (s state) {
	for word := range strings.FieldsSeq(text) {
		name, versions, _ := strings.Cut(word, "=")
		kubelet, plane, _ := strings.Cut(versions, "/")
		n := node{name: strings.Trim(name, "-+!"), kubelet: "v" + kubelet, selected: !strings.HasSuffix(name, "-"), labelled: plane != ""}
		n.switched = map[bool]string{true: minorOf(kubelet).String()}[strings.HasSuffix(name, "+")]
		n.unfinished = map[bool]string{true: plane}[strings.HasSuffix(name, "!")]
		s.nodes = append(s.nodes, n)
		if plane != "" {
			s.server = version.Pinned(plane)
			s.components = append(s.components, component{apiServer, n.name, s.server, true})
		}
	}
	return s
}

func TestSteps(t *testing.T) {
	for name, c := range map[string]struct{ cluster, target, want string }{
		"one minor": {"a=1.33.4/1.33.4 b=1.33.4/1.33.4 x=1.33.4 y=1.33.4", "1.34",
			"1.34-apply [a]; 1.34-kubeadm [b]; 1.34-control-plane [a b]; 1.34-canary [x]; 1.34-workers [y]"},
		"three, with one drain":   {"a=1.31.4/1.31.4 x=1.31.4", "1.34", "1.32-apply [a]; 1.33-apply [a] later; 1.34-apply [a] later; 1.34-control-plane [a] later; 1.34-canary [x] later"},
		"a node that is behind":   {"a=1.33.4/1.33.4 x=1.33.4 y=1.30.1", "1.34", "1.33-canary [y] later; 1.34-apply [a]; 1.34-control-plane [a]; 1.34-canary [x]; 1.34-workers [y]"},
		"the old, narrow skew":    {"a=1.24.3/1.26.1", "1.27", "1.26-control-plane [a] later; 1.27-apply [a]; 1.27-control-plane [a]"},
		"after the apply":         {"a=1.33.4/1.34.3 b=1.33.4/1.33.4", "1.34", "1.34-kubeadm [b]; 1.34-control-plane [a b]"},
		"a failed apply":          {"a=1.31.4/1.31.4 b!=1.31.4/1.32.3", "1.32", "1.32-apply [b]; 1.32-kubeadm [a]; 1.32-control-plane [a b]"},
		"after the canary":        {"a=1.34.3/1.34.3 x+=1.34.3 y=1.33.4", "1.34", "1.34-workers [y]"},
		"a new node is no canary": {"a=1.34.3/1.34.3 x=1.34.3 y=1.33.4", "1.34", "1.34-canary [y]"},
		"a patch release":         {"a=1.34.1/1.34.1 x=1.34.3", "1.34.3", "1.34.3-apply [a]; 1.34.3-control-plane [a]"},
		"nothing":                 {"a=1.34.1/1.34.1 x=1.34.0", "1.34", ""},

		"back":                      {"a=1.33.4/1.34.3", "1.33", "can't take it back"},
		"a mistyped version":        {"a=1.33.4/1.33.4", "1.340", "at most 20 minor versions"},
		"a control plane left out":  {"a-=1.33.4/1.33.4 x=1.33.4", "1.34", "a: it is left out, but no kubelet can move"},
		"an old worker is left out": {"a=1.33.4/1.33.4 x-=1.30.1", "1.34", "x: it is left out, and its kubelet v1.30.1 would be too old"},
	} {
		s, r := cluster(c.cluster), newRoute(Options{Version: c.target})
		r.resolveFrom(s)
		if obstacles := r.obstacles(s, nil); obstacles != nil {
			if c.want == "" || !strings.Contains(obstacles[0].String(), c.want) {
				t.Errorf("%s: %v", name, obstacles)
			}
			continue
		}
		var got []string
		for _, step := range r.steps(s) {
			if step.Nodes > 0 {
				got = append(got, fmt.Sprint(strings.TrimPrefix(step.Name, "kubelet-switch-"), " ", step.NodeNames, map[bool]string{true: " later"}[step.CheckedLater]))
			}
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: %s", name, strings.Join(got, "; "))
		}
	}
}

func TestAKubeProxyThatKubeadmDoesNotMoveLimitsTheRoute(t *testing.T) {
	s := cluster("a=1.33.4/1.33.4")
	for _, c := range []struct {
		proxy, target int
		refused       bool
	}{{33, 38, false}, {32, 35, false}, {32, 36, true}} {
		if got := newRoute(Options{Version: version.V1(c.target).String()}).obstacles(s, []version.Minor{version.V1(c.proxy)}); (got != nil) != c.refused {
			t.Errorf("%+v: %v", c, got)
		}
	}
}

func TestTheSurveyChecksWhatEachNodeDoesNext(t *testing.T) {
	for text, want := range map[string]string{
		"a=1.31.4/1.31.4 b=1.31.4/1.31.4 x=1.31.4": "a --via=1.32,1.33 --apply; b --via=1.32,1.33; x --via=1.32,1.33; ",
		"a=1.31.4/1.32.3 b=1.31.4/1.31.4 x=1.31.4": "a --via=1.33; b --via=1.32.3,1.33; x --via=1.33; ",
		"a=1.31.4/1.34.3 x=1.31.4":                 "a; x; ",
	} {
		s, r, got := cluster(text), newRoute(Options{Version: "1.34.3"}), ""
		r.resolveFrom(s)
		for _, n := range s.nodes {
			_, rest, _ := strings.Cut(strings.Join(r.surveyOf(s, r.steps(s), n), " "), "--api-version=1.34.3")
			got += n.name + rest + "; "
		}
		if got != want {
			t.Errorf("%s: %s", text, got)
		}
	}
}

func TestTheOldRoleLabelMarksAControlPlane(t *testing.T) {
	var listed apiserver.ListedNode
	listed.Metadata.Labels = map[string]string{masterLabel: ""}
	if _, n := nodeOf(listed, labels.Everything()); !(state{}).isControlPlane(n) {
		t.Error("it counts as a worker")
	}
}
