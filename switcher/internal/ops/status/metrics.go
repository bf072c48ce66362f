package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Metrics is a report in Prometheus's text format. A gauge whose value is unknown is left out.
func Metrics(r Report) string {
	var out strings.Builder
	gauge := func(name, help string, samples ...string) {
		if len(samples) > 0 {
			fmt.Fprintf(&out, "# HELP kubelet_switch_%s %s\n# TYPE kubelet_switch_%[1]s gauge\n", name, help)
		}
		for _, s := range samples {
			fmt.Fprintf(&out, "kubelet_switch_%s%s\n", name, s)
		}
	}
	minors := func(minors ...version.Minor) (samples []string) {
		for _, m := range minors {
			if !m.IsZero() {
				samples = append(samples, fmt.Sprintf(`{minor="%s"} 1`, m))
			}
		}
		return samples
	}
	truth := map[bool]string{false: " 0", true: " 1"}

	gauge("installed_info", "An installed kubelet.", minors(r.Installed...)...)
	gauge("selected_info", "The selected kubelet.", minors(r.Selected)...)
	if r.Running != nil && !r.Waiting {
		gauge("running_info", "The running kubelet.", minors(*r.Running)...)
		gauge("selected_running", "Whether the selected kubelet's installed binary is what runs.", truth[r.SelectedRuns()])
	}
	if r.Headroom != nil {
		gauge("skew_headroom_minors", "How many minors the control plane can still move up.", fmt.Sprint(" ", *r.Headroom))
	}
	gauge("last_switch_undone", "Whether the last switch failed.", truth[r.Last != nil && (r.Last.Outcome == state.RolledBack || r.Last.Outcome == state.Failed)])
	if r.Last != nil {
		gauge("last_switch_timestamp_seconds", "When the last switch began.", fmt.Sprint(" ", r.Last.Time.Unix()))
	}
	if r.Vetoed != nil {
		gauge("update_vetoed", "Whether the last OS update was vetoed.", truth[*r.Vetoed])
	}
	count := map[string]int{}
	for _, f := range r.Findings {
		count[string(f.Severity)]++
	}
	var samples []string
	for _, severity := range []string{"error", "warning", "info"} {
		samples = append(samples, fmt.Sprintf(`{severity="%s"} %d`, severity, count[severity]))
	}
	gauge("findings", "How many findings status has.", samples...)
	byID := map[string]int{}
	for _, f := range r.Findings {
		byID[fmt.Sprintf(`{id="%s",severity="%s"}`, f.ID, f.Severity)]++
	}
	samples = nil
	for _, labels := range slices.Sorted(maps.Keys(byID)) {
		samples = append(samples, fmt.Sprint(labels, " ", byID[labels]))
	}
	gauge("finding", "How many findings of one id status has.", samples...)
	return out.String()
}
