package fleetcli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher/fleet"
)

func inWords(s fleet.State) string { return strings.ReplaceAll(string(s), "-", " ") }

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// report prints the summary last, so that it stays visible after a long table.
func (o output) report(r fleet.Report) {
	o.Findings(r.Findings)
	if len(r.Nodes) == 0 {
		o.Line("No node matches.")
		return
	}
	rows := [][]string{{"NAME", "KUBELET", "SKEW", "FOR " + r.Target}}
	if o.Format == console.Wide {
		rows[0] = append(rows[0], "RESTARTS", "REJECTS", "CHECKED", "SELECTED", "INSTALLED", "LAST SWITCH", "REASON")
	}
	for _, n := range r.Nodes {
		rows = append(rows, o.row(n))
	}
	o.Table(rows)
	o.Line("")
	o.causes(r.Warnings, "warning")
	o.causes(r.Causes, "cause")
	o.summary(r)
}

func few(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// causes limits its output: those that name a pod differ from node to node, so there can be many.
func (o output) causes(all []fleet.Cause, kind string) {
	const most = 20
	for _, c := range all[:min(len(all), most)] {
		o.Line("%s%s: %s [%s]", map[string]string{"warning": "warning for "}[kind], count(len(c.Nodes), "node"), c.Message, cmp.Or(string(c.ID), inWords(c.State)))
		o.Line("  %s", few(c.Nodes))
	}
	if len(all) > most {
		o.Line("And %s; -o json shows all.", count(len(all)-most, "other "+kind))
	}
}

func (o output) row(n fleet.Node) []string {
	skew := strings.ReplaceAll(string(n.Skew), "-", " ")
	if n.Behind != nil && *n.Behind > 0 {
		skew += fmt.Sprintf(", %d behind", *n.Behind)
	}
	row := []string{n.Name, cmp.Or(n.Kubelet, "-"), skew, inWords(n.State)}
	if o.Format != console.Wide {
		return row
	}
	restarts, rejects, checked := "-", "-", "-"
	if v := n.Verdict; v != nil {
		checked = v.Time.Local().Format(time.DateTime)
		if v.Pods != nil {
			restarts, rejects = fmt.Sprint(v.Pods.Restarted), fmt.Sprint(v.Pods.Rejected)
		}
	}
	return append(row, restarts, rejects, checked, cmp.Or(n.Selected, "-"), cmp.Or(n.Installed, "-"), cmp.Or(n.LastOutcome, "-"), n.Reason)
}

func (o output) summary(r fleet.Report) {
	var restarts, serversWereGiven int
	for _, n := range r.Nodes {
		if n.State != "ready" {
			continue
		}
		if n.Verdict.Pods != nil {
			restarts += n.Verdict.Pods.Restarted
		}
		if !n.Verdict.APIVersion.IsZero() {
			serversWereGiven++
		}
	}
	if restarts > 0 {
		o.Line("On the nodes that are ready, %s would restart.", count(restarts, "pod"))
	}
	if serversWereGiven > 0 {
		o.Line("%s passed with --api-version, so the API servers may have to move first.", count(serversWereGiven, "node"))
	}
	var parts []string
	for _, s := range fleet.States() {
		if r.Counts[s] > 0 {
			parts = append(parts, fmt.Sprint(r.Counts[s], " ", inWords(s)))
		}
	}
	o.Line("For kubelet %s, of %s: %s.", r.Target, count(len(r.Nodes), "node"), strings.Join(parts, ", "))
	if r.Counts["stale"]+r.Counts["never-checked"] > 0 {
		o.Line("To check the nodes: kubelet-switch fleet survey %s; or run on one: kubelet-switch check %[1]s --publish", r.Target)
	}
}
