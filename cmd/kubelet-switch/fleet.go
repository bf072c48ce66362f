package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"kubelet-switch/switcher"
)

// pluginName is the file that kubectl runs for `kubectl kubelet-switch`.
const pluginName = "kubectl-kubelet_switch"

// asPlugin turns the kubectl plugin's arguments into a fleet command, so that the plugin can never switch a workstation.
func asPlugin(args []string) []string {
	if words := sortArgs(args).words; len(words) > 0 && words[0] == "fleet" {
		return args
	}
	return append([]string{"fleet"}, args...)
}

func fleetFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "print `FORMAT`: text, wide or json"},
		&cli.StringFlag{Name: "kubeconfig", Usage: "reach the cluster with `FILE`, not with $KUBECONFIG or ~/.kube/config"},
		&cli.StringFlag{Name: "context", Usage: "use the kubeconfig's context `NAME`"},
		&cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "read only the nodes whose labels match `SELECTOR`"},
		&cli.StringSliceFlag{Name: "api-version", Usage: "check the version skew against `V[,V]`"},
		&cli.DurationFlag{Name: "timeout", Usage: "wait `TIME` for each answer", DefaultText: "2m"},
	}
}

func fleet(ctx context.Context, c *call) (int, error) {
	options := switcher.FleetOptions{
		Kubeconfig: c.flags.String("kubeconfig"), Context: c.flags.String("context"), Selector: c.flags.String("selector"),
		APIVersions: c.flags.StringSlice("api-version"), Timeout: c.flags.Duration("timeout"),
	}
	report, err := switcher.Fleet(ctx, options, strings.Join(c.args, ""))
	return refusedUnless(report.OK), show(c.out, report, err, c.out.fleet)
}

func inWords(s switcher.FleetState) string { return strings.ReplaceAll(string(s), "-", " ") }

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// fleet prints the summary last, so that it stays visible after a long table.
func (o *output) fleet(r switcher.FleetReport) {
	o.findings(r.Findings)
	if len(r.Nodes) == 0 {
		o.line("No node matches.")
		return
	}
	rows := [][]string{{"NAME", "KUBELET", "SKEW", "FOR " + r.Target}}
	if o.format == wideFormat {
		rows[0] = append(rows[0], "RESTARTS", "REJECTS", "CHECKED", "SELECTED", "INSTALLED", "LAST SWITCH", "REASON")
	}
	for _, n := range r.Nodes {
		rows = append(rows, o.fleetRow(n))
	}
	o.table(rows)
	o.line("")
	// Limit the output: causes that name a pod differ from node to node, so there can be many.
	const mostCauses, mostNames = 20, 5
	for _, c := range r.Causes[:min(len(r.Causes), mostCauses)] {
		names := strings.Join(c.Nodes[:min(len(c.Nodes), mostNames)], ", ")
		if len(c.Nodes) > mostNames {
			names += fmt.Sprintf(" and %d more", len(c.Nodes)-mostNames)
		}
		o.line("%s: %s [%s]", count(len(c.Nodes), "node"), c.Message, cmp.Or(string(c.ID), inWords(c.State)))
		o.line("  %s", names)
	}
	if len(r.Causes) > mostCauses {
		o.line("And %s; -o wide shows each node's.", count(len(r.Causes)-mostCauses, "other cause"))
	}
	o.fleetSummary(r)
}

func (o *output) fleetRow(n switcher.FleetNode) []string {
	skew := strings.ReplaceAll(string(n.Skew), "-", " ")
	if n.Behind != nil && *n.Behind > 0 {
		skew += fmt.Sprintf(", %d behind", *n.Behind)
	}
	row := []string{n.Name, cmp.Or(n.Kubelet, "-"), skew, inWords(n.State)}
	if o.format != wideFormat {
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

func (o *output) fleetSummary(r switcher.FleetReport) {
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
		o.line("On the nodes that are ready, %s would restart.", count(restarts, "pod"))
	}
	if serversWereGiven > 0 {
		o.line("%s passed with --api-version, so the API servers may have to move first.", count(serversWereGiven, "node"))
	}
	var parts []string
	for _, s := range switcher.FleetStates() {
		if r.Counts[s] > 0 {
			parts = append(parts, fmt.Sprint(r.Counts[s], " ", inWords(s)))
		}
	}
	o.line("For kubelet %s, of %s: %s.", r.Target, count(len(r.Nodes), "node"), strings.Join(parts, ", "))
	if r.Counts["stale"]+r.Counts["never-checked"] > 0 {
		o.line("To check a node, run there: kubelet-switch check %s --publish", r.Target)
	}
}
