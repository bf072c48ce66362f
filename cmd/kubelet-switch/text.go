package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher"
)

// output prints the results of the commands for one node.
type output struct {
	*console.Output
	// early is what was printed before the switch, so that its result does not repeat it.
	early switcher.Verdict
	// errorsLast is for the Job of a rollout, which gets to see only the end of the log.
	errorsLast bool
}

func (o *output) listing(l switcher.Listing) {
	rows := [][]string{{"", "MINOR", "VERSION", "SOURCE", "STATE", "SKEW"}}
	for _, k := range l.Kubelets {
		var states []string
		mark, skew := " ", cmp.Or(k.Reason, "ok")
		if k.Selected {
			mark, states = "*", append(states, "selected")
		}
		if k.Running != nil && *k.Running {
			states = append(states, "running")
		}
		if k.Allowed == nil {
			skew = "unknown"
		}
		rows = append(rows, []string{mark, k.Minor.String(), cmp.Or(k.Version, "-"), k.Source, strings.Join(states, ", "), skew})
	}
	if !slices.ContainsFunc(l.Kubelets, func(k switcher.Kubelet) bool { return k.Source != "package" }) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 3, 4)
		}
	}
	if len(l.Kubelets) > 0 {
		o.Table(rows)
	} else if l.HowToGet != "" {
		o.Line("No kubelet is installed. To get one: %s", l.HowToGet)
	}
	if (len(l.Kubelets) > 0 || l.HowToGet != "") && (len(l.Findings) > 0 || !l.Latest.IsZero()) {
		o.Line("")
	}
	o.Findings(l.Findings)
	switch {
	case l.Latest.IsZero():
	case l.APIServers[0].Address == "": // the versions were given, and the real API servers may not allow it
		o.Line("%s is installed, and would be allowed.", l.Latest)
	default:
		o.Line("%s is installed and allowed. To move: kubelet-switch use %[1]s", l.Latest)
	}
}

func orNone(m switcher.Minor) string { return cmp.Or(m.String(), "none") }

// build returns a kubelet's full version if it is pinned, or else its minor version.
func build(m switcher.Minor, pin string) string {
	return cmp.Or(strings.TrimPrefix(pin, "v"), orNone(m))
}

func when(e switcher.Entry) string { return e.Time.Local().Format(time.DateTime) }

func (o *output) report(r switcher.Report) {
	running := "unknown"
	if r.Starting {
		running = "the kubelet is starting"
	} else if r.Running != nil {
		running = cmp.Or(r.RunningVersion, orNone(*r.Running))
	}
	var servers []string
	for _, s := range r.APIServers {
		servers = append(servers, fmt.Sprintf("%s (%s)", strings.TrimPrefix(s.String(), "v"), cmp.Or(s.Address, "as given")))
	}
	rows := [][]string{
		{"Selected:", build(r.Selected, r.SelectedVersion)}, {"Running:", running}, {"Reported:", cmp.Or(strings.TrimPrefix(r.Reported, "v"), "unknown")},
		{"API servers:", cmp.Or(strings.Join(servers, ", "), "unknown")}, {"Last switch:", "none"},
	}
	describe := func(e switcher.Entry, end string) string {
		return fmt.Sprintf("%s to %s, %s (%s by %s, %s)", build(e.From, e.FromPin), build(e.To, e.Pin), end, e.Trigger, e.User, when(e))
	}
	if r.Last != nil {
		last := *r.Last
		last.FromPin, last.Pin = r.LastFrom, r.LastTo
		rows[len(rows)-1][1] = describe(last, string(last.Outcome))
	}
	if r.UnderWay != nil {
		rows = append(rows, []string{"Under way:", describe(r.UnderWay.Entry, r.UnderWay.Phase)})
	}
	o.Table(rows)
	if r.Waiting {
		o.Line("The node has not joined a cluster, and is waiting.")
	}
	if len(r.Findings)+len(r.Differences) > 0 {
		o.Line("")
	}
	o.differences(r.Differences)
	o.Findings(r.Findings)
}

func (o *output) differences(all []switcher.Difference) {
	if len(all) == 0 {
		return
	}
	o.Line("Changed since the last good configuration:")
	var rows [][]string
	for _, d := range all {
		rows = append(rows, []string{"", d.Setting + ":", *cmp.Or(d.From, new("not set")) + " -> " + *cmp.Or(d.To, new("not set")), d.String()})
	}
	o.Table(rows)
}

func (o *output) diff(diff string) {
	for line := range strings.Lines(diff) {
		parts := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i := range parts {
			parts[i] = switcher.Printable(parts[i])
		}
		text := strings.Join(parts, "\t")
		if colour, ok := map[byte]string{'-': "31", '+': "32"}[line[0]]; ok {
			text = o.Paint(colour, text)
		}
		o.Write(text + "\n")
	}
}

func (o *output) verdict(v switcher.Verdict) {
	o.differences(v.Differences)
	o.Findings(v.Findings)
	if v.OK {
		o.diff(v.Diff)
	}
	o.prediction(v)
	target := build(v.Target, v.Pin)
	if v.Published {
		o.Line("The verdict is published on the Node.")
	}
	switch {
	case !v.OK:
		o.Line("The switch would be refused. Nothing was changed.")
	case !v.Changed:
		o.Line("kubelet %s passes the checks, and is selected already.", target)
	case v.Restart:
		o.Line("kubelet %s passes the checks. A switch would restart the kubelet. Nothing was changed.", target)
	default:
		o.Line("kubelet %s passes the checks. A switch would only select it, since %s. Nothing was changed.", target, v.NoRestart)
	}
}

func (o *output) prediction(v switcher.Verdict) {
	for _, script := range v.Scripts {
		o.Line("would run: %s", script)
	}
	switch p := v.Pods; {
	case v.OK && v.Rehearsal == "config":
		o.Line("Only its configuration was rehearsed.")
	case p == nil:
	case len(p.Restarted)+len(p.Rejected)+len(p.Unjudged)+len(p.Harmed) > 0:
		o.Line("pods, as rehearsed: %s", p)
		o.harmed("would be harmed", p.Harmed)
	case p.Kept == 1:
		o.Line("The one pod keeps running.")
	case p.Kept > 1:
		o.Line("All %d pods keep running.", p.Kept)
	}
}

func (o *output) harmed(lead string, pods []switcher.Harmed) {
	for _, pod := range pods {
		o.Line("%s: %s", lead, pod)
	}
}

func (o *output) restarted(r switcher.Result) {
	if r.Outcome != switcher.Unchanged {
		o.result(r)
		return
	}
	o.differences(r.Differences)
	o.Findings(r.Findings)
	o.Line("kubelet %s was not restarted: %s.", r.Target, r.NoRestart)
}

// beforeSwitch prints the warnings while the operator can still interrupt.
func (o *output) beforeSwitch(v switcher.Verdict) {
	if o.Format != console.Text {
		return
	}
	o.EndProgress()
	o.kubeadmStep(v.Kubeadm)
	if o.early.Kubeadm == nil { // an upgrade has listed its settings already
		o.differences(v.Differences)
	}
	o.newFindings(v.Findings)
	v.Findings, v.Kubeadm = append(o.early.Findings, v.Findings...), cmp.Or(v.Kubeadm, o.early.Kubeadm)
	o.early = v
}

// newFindings prints those that beforeSwitch has not.
func (o *output) newFindings(found []switcher.Finding) {
	var first, last []switcher.Finding
	for _, f := range found {
		same := func(early switcher.Finding) bool {
			return early.Summary() == f.Summary() && early.Severity == f.Severity
		}
		switch {
		case slices.ContainsFunc(o.early.Findings, same):
		case o.errorsLast && f.Severity == "error":
			last = append(last, f)
		default:
			first = append(first, f)
		}
	}
	o.Findings(append(first, last...))
}

func (o *output) result(r switcher.Result) {
	if len(o.early.Differences) == 0 {
		o.differences(r.Differences)
	}
	o.newFindings(r.Findings)
	// Name every evicted pod, because its owner needs to know.
	for _, pod := range r.Evicted {
		o.Line("evicted: %s", pod)
	}
	var pods switcher.Pods
	if r.Pods != nil {
		pods = *r.Pods
	}
	o.harmed("harmed", pods.Harmed)
	pods.Harmed = nil
	for _, effect := range (switcher.Entry{Pods: &pods, Allocatable: r.Allocatable}).Effects() {
		o.Line("%s", effect)
	}
	from, target := build(r.From, r.FromPin), build(r.Target, r.Pin)
	what := fmt.Sprint("The switch to ", target)
	if from == target {
		what = fmt.Sprint("The restart of kubelet ", target)
	}
	switch r.Outcome {
	case switcher.Refused:
		if len(r.Findings) == 0 && r.Reason != "" { // only the history still knows of it
			o.Line("%s was refused: %s", what, r.Reason)
		}
		switch {
		case len(r.Evicted) > 0:
			o.Line("The kubelet was not changed, but the drain had evicted the pods above.")
		case r.Changed:
			o.Line("The kubelet was not switched, but the site's scripts have run.")
		default:
			o.Line("Nothing was changed.")
		}
	case switcher.Unchanged:
		if r.NoRestart == "" {
			o.Line("kubelet %s is selected and running already.", target)
		} else {
			o.Line("kubelet %s is selected already.", target)
		}
	case switcher.Selected:
		o.Line("Selected kubelet %s, and did not start it: %s. The change waits for the kubelet's next start.", target, cmp.Or(r.NoRestart, "no restart was asked for"))
	case switcher.Switched:
		if r.From == r.Target && r.FromPin == r.Pin || r.From.IsZero() {
			o.Line("Restarted: kubelet %s %s.", r.Running, howItRuns(r))
		} else {
			o.Line("Switched from %s to %s: kubelet %s %s.", from, target, r.Running, howItRuns(r))
		}
	case switcher.RolledBack:
		o.Line("%s failed: %s", what, r.Reason)
		if r.Running == "" {
			o.Line("It was undone.")
		} else {
			o.Line("It was undone: kubelet %s runs again.", r.Running)
		}
	case switcher.Failed:
		o.Line("%s failed: %s", what, r.Reason)
		if r.Running == "" {
			o.Line("No kubelet is known to be healthy, so this node needs manual repair. Read journalctl -u kubelet, fix the cause, and see: kubelet-switch status")
		} else {
			o.Line("kubelet %s runs, but this node needs manual repair. Fix the cause of the pod's failure, and the kubelet will start it.", r.Running)
		}
	}
}

// howItRuns claims no more than was verified.
func howItRuns(r switcher.Result) string {
	switch {
	case slices.ContainsFunc(r.Findings, func(f switcher.Finding) bool { return f.ID == "unverified" || f.ID == "api-unreachable" && f.Ignored }):
		return "runs, but is not fully verified"
	case r.Pods != nil && len(r.Pods.Rejected)+len(r.Pods.Unjudged)+len(r.Pods.Harmed) > 0:
		return "runs, but not every pod does"
	}
	return "is healthy"
}

func (o *output) history(h historyDocument) {
	o.Findings(h.Findings)
	if len(h.History) == 0 {
		o.Line("No switch has been made.")
		return
	}
	rows := [][]string{{"TIME", "USER", "TRIGGER", "FROM", "TO", "OUTCOME", "WHY"}}
	for _, e := range h.History {
		why := e.Error
		if len(e.Ignored) > 0 {
			why = strings.TrimSpace(fmt.Sprintf("ignored %v %s", e.Ignored, why))
		}
		proof := map[string]string{"signature": "signed", "checksum": "checksum only"}[e.Proof]
		why = strings.Join(slices.DeleteFunc(append([]string{e.Cause, why, proof}, e.Counts()...), func(s string) bool { return s == "" }), "; ")
		rows = append(rows, []string{when(e), e.User, e.Trigger, cmp.Or(e.Origin().String(), "-"), cmp.Or(e.Target().String(), "-"), string(e.Outcome), why})
	}
	o.Table(rows)
	if slices.ContainsFunc(h.History, func(e switcher.Entry) bool { return e.Pods != nil || e.Details != "" || len(e.Evicted) > 0 }) {
		o.Line("For the names of the pods, add -o json.")
	}
}

func (o *output) installation(i switcher.Installation, done string, dryRun bool) {
	o.Findings(i.Findings)
	if !i.Changed {
		o.Line("Nothing was changed.")
		return
	}
	if dryRun {
		o.Line("Nothing was changed. Without --dry-run, these would be written or removed:")
	} else {
		o.Line("%s, without a restart. Changed:", done)
	}
	for _, path := range slices.Sorted(slices.Values(i.Paths)) {
		o.Line("  %s", path)
	}
}
