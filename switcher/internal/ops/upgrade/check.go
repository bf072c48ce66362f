package upgrade

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/upgrade/controlplane"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
)

// upgrade is one upgrade of a node, as far as it has been checked.
type upgrade struct {
	*engine.Engine
	job   engine.Job
	node  facts.Node
	last  state.Upgrade
	route route
	// plane has kubeadm and its step on any node. The rest of it is used on a control-plane node.
	plane   controlplane.Upgrade
	call    kubeadm.Call
	dryRun  kubeadm.DryRun
	step    *state.KubeadmStep
	origins origins
	// files are the kubelet's files now, and keep are those that are written before kubeadm starts.
	files, keep facts.Edits
	// findings are about kubeadm's step. Those of the switch are in its plan.
	findings []finding.Finding
}

func begin(ctx context.Context, e *engine.Engine, j engine.Job, st *state.State) (u *upgrade, err error) {
	u = &upgrade{Engine: e, job: j, findings: slices.Clone(j.Findings)}
	if u.last, err = e.Store.Upgrade(); err != nil {
		return nil, err
	}
	if u.node, err = e.Observer.Node(st); err != nil {
		return nil, err
	}
	if u.files, err = readFiles(e.Observer.Disk(), kubeadmFiles); err != nil {
		return nil, err
	}
	var why finding.Finding
	if u.route, why = findRoute(ctx, e, u.node, j, u.last); why.ID != "" {
		u.findings = append(u.findings, why)
		return u, nil
	}
	if j.Goal.IsLatest() {
		u.job.Goal.Version = u.route.kubelet.Minor.String()
	}
	u.plane = controlplane.Upgrade{
		Observer: e.Observer, Node: u.node, Cluster: u.route.config, Target: u.route.after(), Programs: j.Programs, NoPrograms: j.NoPrograms,
		MayPull: j.Options.Add, Unattended: j.Options.Unattended, Assumed: u.route.assumed && !u.route.apply,
	}
	if u.plane.Step, err = u.route.step(e.Observer.Roots, j.Options); err == nil {
		u.call, err = u.plane.Step.Call(u.route.target.Minor)
	}
	if err != nil {
		u.findings = append(u.findings, finding.Kubeadm.Error("--kubeadm-config can't be used: "+err.Error()).Publicly("--kubeadm-config can't be used"))
		return u, nil //nolint:nilerr // it is a finding
	}
	u.step = &state.KubeadmStep{Role: u.route.role(), Command: append([]string{"kubeadm"}, u.call.Args...), State: state.StepPlanned, Settings: []state.Setting{}}
	if u.last.Done && u.last.Cluster == u.route.after().Pin && maps.EqualFunc(u.last.Written, u.files, edits.Same) {
		u.step.State = state.StepDoneBefore
	}
	return u, nil
}

// stopped reports whether there is a fault that can't be ignored, since kubeadm's step can't be made with it.
func (u *upgrade) stopped() bool { return !finding.OK(u.findings) }

// check returns the verdict on the whole upgrade. It changes nothing.
func (u *upgrade) check(ctx context.Context) (plan.Plan, error) {
	goal := u.job.Goal
	if !u.stopped() && u.step.State == state.StepPlanned && u.route.kubelet.Pin != "" {
		goal.After, goal.Restart = u.preview(ctx), true
	}
	if ctx.Err() != nil {
		return plan.Plan{}, ctx.Err()
	}
	if u.stopped() || u.step.State == state.StepDoneBefore && u.job.Options.KubeadmOnly {
		return u.verdict(plan.Plan{Verdict: plan.Verdict{Target: u.route.kubelet.Minor, From: u.node.Current()}, Record: &state.Record{Entry: u.entry()}}), nil
	}
	rules := engine.Rules(u.job.Options)
	rules.Drain, rules.Scripts = rules.Drain && !u.job.Options.KubeadmOnly, !u.job.Options.KubeadmOnly
	_, p, err := u.Plan(ctx, u.node.State, goal, rules)
	if err != nil {
		return p, err
	}
	if goal.After != nil {
		p.Differences = nil // the step lists them
		u.findings = append(u.findings, u.dropped(u.step.Settings)...)
		u.add(u.failedBefore()...)
	}
	if goal.After != nil && u.route.controlPlane {
		u.Progress("checking what kubeadm would do to the control plane")
		foreseen := u.plane.Check(ctx, u.dryRun)
		u.step.ControlPlane = foreseen.Changes
		u.add(foreseen.Findings...)
	}
	if goal.After != nil && p.OK && u.job.Options.KubeadmOnly {
		u.checkSelected(ctx, goal.After)
	}
	for i, f := range p.Findings {
		if f.ID == finding.Skew && f.Severity == finding.Error && u.route.controlPlane {
			p.Findings[i].Hint = "no kubelet may move until every API server has: add --kubeadm-only on each control-plane node first, and then run this again"
		}
	}
	return u.verdict(p), ctx.Err()
}

// add adds findings that the operator may ignore.
func (u *upgrade) add(found ...finding.Finding) {
	u.findings = append(u.findings, finding.Waive(found, engine.Rules(u.job.Options).Waived)...)
}

// fingerprint is a digest of what kubeadm is given, and of what it would write.
func (u *upgrade) fingerprint() string {
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q %q %q", u.plane.Kubeadm.Version.Pin, u.call.Args, u.plane.Step.Text, u.dryRun.Files)
	_, _ = sum.Write(u.route.config.Edited(staticpod.Etcd, func(kubeadm.Section) {})["etcd"]) // the dry run does not show etcd
	return hex.EncodeToString(sum.Sum(nil))
}

// failedBefore keeps automation from repeating a step that has failed, and with it the restart of etcd and the API server.
func (u *upgrade) failedBefore() []finding.Finding {
	if u.last.Failure == nil || u.last.Failure.Fingerprint != u.fingerprint() {
		return nil
	}
	return plan.Repeats("this same step of kubeadm, with the same configuration,", *u.last.Failure, u.job.Options.Unattended)
}

// checkSelected refuses files that the selected kubelet can't start on. It stays selected if no switch follows.
func (u *upgrade) checkSelected(ctx context.Context, after *plan.Kubeadm) {
	if why := u.selectedFault(ctx, after); why.ID != "" {
		why.Message = "the selected kubelet could not start again on the files that kubeadm would write: " + why.Message
		u.add(why)
	}
}

// selectedFault returns why the selected kubelet can't start on the kubelet's files, as they are or after kubeadm's step.
func (u *upgrade) selectedFault(ctx context.Context, after *plan.Kubeadm) finding.Finding {
	rules := engine.Rules(engine.Options{Timeout: u.job.Options.Timeout, Rehearsal: string(plan.ConfigRehearsal)})
	_, p, _ := u.Plan(ctx, u.node.State, plan.Goal{KeepArguments: true, After: after}, rules) // without a plan, no fault is known
	return plan.FileFault(p)
}

// verdict adds kubeadm's step to a plan.
func (u *upgrade) verdict(p plan.Plan) plan.Plan {
	p.Findings = finding.Waive(slices.Concat(finding.Hide(u.findings, u.Observer.Hide), p.Findings), nil)
	p.OK, p.Kubeadm = finding.OK(p.Findings), u.step
	for _, b := range u.route.via {
		p.Via = append(p.Via, b.String())
	}
	p.Changed, p.Restart = p.Changed && p.OK, p.Restart && p.OK && !u.job.Options.KubeadmOnly
	return p
}

// entry begins the history's entry for a step.
func (u *upgrade) entry() state.Entry {
	from, to := u.node.CurrentBuild(), u.route.target
	e := state.Entry{Time: time.Now().UTC().Truncate(time.Second), User: u.job.User, From: from.Minor, FromPin: from.Pin, To: to.Minor, Pin: to.Pin, Ignored: []finding.ID{}}
	for _, f := range u.findings {
		if f.Ignored && !slices.Contains(e.Ignored, f.ID) {
			e.Ignored = append(e.Ignored, f.ID)
		}
	}
	return e
}

func (u *upgrade) findKubeadm(ctx context.Context) {
	u.plane.Kubeadms = kubeadm.Installed(ctx, u.Observer, u.job.Programs["kubeadm"])
	u.plane.Kubeadm = kubeadm.Pick(u.plane.Kubeadms, u.route.target)
}

// preview finds kubeadm, and returns what its step would change. It returns nil after it has added an error.
func (u *upgrade) preview(ctx context.Context) *plan.Kubeadm {
	target := u.route.target
	u.findKubeadm(ctx)
	if k := u.plane.Kubeadm; k.Path == "" || target.Pin == "" || u.route.apply && !k.Covers(target) {
		hint := "add --add to download it"
		if other := u.node.Layout.Command(distro.InstallKubeadm, target.Minor); other != "" {
			hint += ", or " + other
		}
		u.findings = append(u.findings, finding.Kubeadm.Error("this node has no kubeadm "+cmp.Or(target.Pin, target.String())).Plain().WithHint(hint))
		return nil
	}
	u.step.Command[0], u.step.Version = u.plane.Kubeadm.Path, u.plane.Kubeadm.Version.Pin
	u.Progress("asking kubeadm what it would change")
	files, err := u.askKubeadm(ctx)
	if err != nil {
		u.findings = append(u.findings, finding.Kubeadm.Error("kubeadm's dry run failed: "+err.Error()).Publicly("kubeadm's dry run failed"+kubeadm.WhereItFailed(err)).
			WithHint("fix the cause; --kubeadm-config can give kubeadm other options"))
		return nil
	}
	u.step.Settings = u.changedSettings(u.node.Launch, launch.Resolve(paths.Overlay{Roots: u.Observer.Roots, Files: files}, u.node.Definition))
	if server := u.dryRun.Server; server != nil {
		moved := launch.Difference{Setting: "server", From: &server[0], To: &server[1], Source: finding.Source{File: paths.Kubeconfig}}
		u.step.Settings = append(u.step.Settings, state.Setting{Difference: launch.HideDifferences([]launch.Difference{moved}, u.Observer.Hide)[0]})
	}
	u.planKeeping()
	maps.Copy(files, u.keep)
	u.planSkippedEdits()
	after := &plan.Kubeadm{Files: files, AllServers: u.job.Options.KubeadmOnly}
	switch {
	case u.route.assumed: // the API servers are as given
	case u.route.via != nil:
		after.Server = u.route.kubelet
	case u.route.controlPlane:
		after.Server = u.route.after()
	}
	return after
}

// askKubeadm returns the files that kubeadm would write, and sets the origins.
func (u *upgrade) askKubeadm(ctx context.Context) (facts.Edits, error) {
	var err error
	if u.dryRun, err = u.plane.Kubeadm.DryRun(ctx, u.call); err != nil {
		return nil, err
	}
	defaults, err := u.plane.Kubeadm.Defaults(ctx)
	if err != nil {
		return nil, err
	}
	u.origins = origins{defaults: leavesOf(defaults)}
	if u.last.Written != nil {
		u.origins.written = leavesOf(u.last.Written[paths.KubeletConfig])
	}
	cluster, _ := readConfigMap(ctx, u.Observer, u.node, "kubelet-config") // without it, more settings count as local
	u.origins.weigh(u.Observer.Roots, u.files[paths.KubeletConfig], cluster)
	for _, removal := range removals {
		if !u.route.kubelet.Minor.Before(removal.by) {
			u.dryRun.RemovedFlags = append(u.dryRun.RemovedFlags, removal.flag)
		}
	}
	return predict(u.files, u.dryRun)
}

func (u *upgrade) changedSettings(before, after launch.Launch) []state.Setting {
	settings := changedSettings(u.node.Definition, before, after, u.origins)
	for i, s := range settings {
		settings[i].Difference = launch.HideDifferences([]launch.Difference{s.Difference}, u.Observer.Hide)[0]
	}
	return settings
}

func (u *upgrade) planKeeping() {
	var local []string
	for _, s := range u.step.Settings {
		if s.Local {
			local = append(local, s.Setting)
		}
	}
	if local == nil || !u.job.Options.KeepSettings {
		return
	}
	var err error
	if u.keep, err = keeping(u.Observer.Disk(), u.node, u.route.target.Minor, local); err != nil {
		u.findings = append(u.findings, finding.DroppedSetting.Warning("--keep-settings can't keep the settings: "+err.Error()).
			WithHint("put them into a patch for kubeadm, and name its folder in --kubeadm-config"))
		return
	}
	for i, s := range u.step.Settings {
		u.step.Settings[i].Kept = s.Local
	}
}

// planSkippedEdits makes the edits of the kubeadms that the node has skipped.
func (u *upgrade) planSkippedEdits() {
	flags := u.files[paths.KubeadmFlags]
	for _, removal := range removals {
		if removal.by.Before(u.route.target.Minor) {
			flags = edits.WithoutFlag(flags, kubeadmVariable, removal.flag)
		}
	}
	if !bytes.Equal(flags, u.files[paths.KubeadmFlags]) {
		u.keep = maps.Collect(maps.All(u.keep))
		u.keep[paths.KubeadmFlags] = flags
	}
}

// dropped returns an error for each local setting that is not kept, unless the operator ignores it.
func (u *upgrade) dropped(settings []state.Setting) (found []finding.Finding) {
	for _, s := range settings {
		if !s.Local || s.Kept {
			continue
		}
		what := "drop it"
		if s.To != nil {
			what = "change it to " + *s.To
		}
		f := finding.DroppedSetting.Error(fmt.Sprintf("%s is set to %s on this node only, and kubeadm would %s", s.Setting, *cmp.Or(s.From, new("")), what)).
			Publicly("kubeadm would drop the local setting " + s.Setting).At(s.Source).
			WithHint("to keep it, add --keep-settings, or put it into the ConfigMap kubelet-config; to let it go, add --ignore dropped-setting")
		found = append(found, f)
	}
	return finding.Waive(found, engine.Rules(u.job.Options).Waived)
}
