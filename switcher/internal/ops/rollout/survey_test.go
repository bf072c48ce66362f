package rollout

import "testing"

// The report is read after the last Job. By then the node may be Ready again, and its old verdict must not count.
func TestASurveyRecordsANodeThatWasNeverReady(t *testing.T) {
	down, unchecked := node{name: "w1", ready: "False"}, map[string]string{}
	r := Rollout{Options: Options{Version: "1.34", Notice: func(string) {}}}
	r.route, r.nodes.objects = newRoute(r.Options), map[string]node{down.name: down}
	if err := r.check(t.Context(), nil, []node{down}, unchecked); err != nil || unchecked[down.name] != "its Node was not Ready during the survey" {
		t.Errorf("unchecked: %q, error: %v", unchecked, err)
	}
}
