package main

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher"
)

func upgradeFlags() []cli.Flag {
	return []cli.Flag{
		console.Toggle("apply", "allow kubeadm upgrade apply, which upgrades the whole cluster and can't be undone"),
		console.Toggle("kubeadm-only", "stop after kubeadm's step: the first pass over several control-plane nodes"),
		console.Toggle("keep-settings", "keep the local kubelet settings that kubeadm would drop"),
		&cli.StringFlag{Name: "kubeadm-config", Usage: "pass `FILE` to kubeadm as its --config"},
		&cli.StringSliceFlag{Name: "via", Usage: "make kubeadm's step for the first of the versions `V[,V]`, which the control plane takes before VERSION", Hidden: true},
	}
}

func upgrade(ctx context.Context, c *call) (code int, err error) {
	o := &c.options
	o.Apply, o.KubeadmOnly, o.KeepSettings = c.flags.Bool("apply"), c.flags.Bool("kubeadm-only"), c.flags.Bool("keep-settings")
	o.Via = c.flags.StringSlice("via")
	if file := c.flags.String("kubeadm-config"); file != "" {
		if o.KubeadmConfig, err = filepath.Abs(file); err != nil {
			return 0, err
		}
	}
	if c.flags.Bool("dry-run") {
		return c.checked(ctx, switcher.CheckUpgrade, c.out.upgradeVerdict)
	}
	result, err := switcher.Upgrade(ctx, *o, c.args[0])
	return exitOf(result), showDone(c.out, result, err, func(r switcher.Result) { c.out.upgraded(r, o.KubeadmOnly) })
}

// kubeadmStep prints the step's plan, if there is one.
func (o *output) kubeadmStep(step *switcher.KubeadmStep) {
	switch {
	case step == nil || o.early.Kubeadm != nil:
		return
	case step.State == switcher.StepDoneBefore:
		o.Line("kubeadm's step on this %s node is done already.", step.Role)
		return
	}
	o.Line("kubeadm's step on this %s node: %s", step.Role, strings.Join(step.Command, " "))
	var rows [][]string
	for _, s := range step.Settings {
		origin := "by kubeadm or the cluster's ConfigMap"
		switch {
		case s.Kept:
			s.To, origin = s.From, "a local setting, kept in a drop-in"
		case s.Local:
			origin = "a local setting, dropped"
		}
		rows = append(rows, []string{"", s.Setting + ":", *cmp.Or(s.From, new("not set")) + " -> " + *cmp.Or(s.To, new("not set")), origin})
	}
	o.Table(rows)
	rows = nil
	for _, c := range step.ControlPlane {
		rows = append(rows, []string{"", c.Object, c.Setting + ": " + *cmp.Or(c.From, new("not set")) + " -> " + *cmp.Or(c.To, new("not set"))})
	}
	if rows != nil {
		o.Line("In the control plane, kubeadm itself or its configuration changes:")
		o.Table(rows)
	}
	if step.Snapshot != "" {
		o.Line("A snapshot of etcd is saved as %s.", step.Snapshot)
	}
}

func (o *output) upgradeVerdict(v switcher.Verdict) {
	o.kubeadmStep(v.Kubeadm)
	o.Findings(v.Findings)
	o.prediction(v)
	if len(v.Downloads) > 0 {
		o.Line("With --add, these files are downloaded from the mirror:")
	}
	for _, file := range v.Downloads {
		o.Line("  %s", file)
	}
	if len(v.Via) > 0 {
		o.Line("The control plane goes via %s. Only kubeadm's step to %s can be checked now.", strings.Join(v.Via, ", "), v.Via[0])
	}
	if v.Published {
		o.Line("The verdict is published on the Node.")
	}
	switch {
	case !v.OK:
		o.Line("The upgrade would be refused. Nothing was changed.")
	case v.Restart:
		o.Line("The upgrade passes the checks, and would end with kubelet %s. Nothing was changed.", build(v.Target, v.Pin))
	default:
		o.Line("The upgrade passes the checks, and would not restart the kubelet. Nothing was changed.")
	}
}

func (o *output) upgraded(r switcher.Result, kubeadmOnly bool) {
	o.kubeadmStep(r.Kubeadm)
	step := cmp.Or(r.Kubeadm, &switcher.KubeadmStep{}).State
	switch {
	case step == switcher.StepFailed && r.Outcome == switcher.Failed:
		o.newFindings(r.Findings)
		o.Line("The control plane on this node needs manual repair. The kubelet was not restarted.")
	case step == switcher.StepFailed:
		o.newFindings(r.Findings)
		o.Line("The upgrade failed in kubeadm's step. The kubelet was not restarted. Undoing a change of the control plane is kubeadm's job.")
	case r.OK && kubeadmOnly:
		o.newFindings(r.Findings)
		o.Line("kubeadm's step is done. To switch the kubelet, run this again without --kubeadm-only.")
	case step == switcher.StepDone && r.Outcome == switcher.Refused && len(r.Evicted) == 0:
		o.newFindings(r.Findings)
		o.Line("kubeadm's step is done, but the kubelet was not switched. Fix the cause, and run this again.")
	default:
		o.result(r)
		if step == switcher.StepDone && !r.OK && r.Outcome != switcher.Switched {
			o.Line("kubeadm's step is done, and was not undone. Running this again repeats only what is left.")
		}
	}
}
