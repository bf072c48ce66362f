package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
)

// upgrade is one upgrade of a node, as far as it has been checked.
type upgrade struct {
	*engine.Engine
	job     engine.Job
	node    facts.Node
	last    state.Upgrade
	route   route
	kubeadm kubeadm
	step    *state.KubeadmStep
	origins origins
	// files are the kubelet's files now, and keep are those that --keep-settings writes before kubeadm starts.
	files, keep facts.Edits
	// findings are about kubeadm's step. Those of the switch are in its plan.
	findings []finding.Finding
}

func begin(ctx context.Context, e *engine.Engine, j engine.Job, st *state.State) (u *upgrade, err error) {
	u = &upgrade{Engine: e, job: j}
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
		u.job.Goal.Version = u.route.target.Minor.String()
	}
	u.step = &state.KubeadmStep{Role: u.route.role(), Command: append([]string{"kubeadm"}, u.route.arguments(j.Options)...), State: state.StepPlanned, Settings: []state.Setting{}}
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
	if !u.stopped() && u.step.State == state.StepPlanned && u.route.target.Pin != "" {
		goal.After, goal.Restart = u.preview(ctx), true
	}
	if ctx.Err() != nil {
		return plan.Plan{}, ctx.Err()
	}
	if u.stopped() || u.step.State == state.StepDoneBefore && u.job.Options.KubeadmOnly {
		return u.verdict(plan.Plan{Verdict: plan.Verdict{Target: u.route.target.Minor, From: u.node.Current()}, Record: &state.Record{Entry: u.entry()}}), nil
	}
	rules := engine.Rules(u.job.Options)
	rules.Drain = rules.Drain && !u.job.Options.KubeadmOnly
	_, p, err := u.Plan(ctx, u.node.State, goal, rules)
	if err != nil {
		return p, err
	}
	if goal.After != nil {
		p.Differences = nil // the step lists them
		u.findings = append(u.findings, u.dropped(u.step.Settings)...)
	}
	if goal.After != nil && p.OK && u.job.Options.KubeadmOnly {
		u.checkSelected(ctx, goal.After)
	}
	for i, f := range p.Findings {
		if f.ID == finding.Skew && f.Severity == finding.Error && u.route.controlPlane {
			p.Findings[i].Hint = "no kubelet may move until every API server has: add --kubeadm-only on each control-plane node first, and then run this again"
		}
	}
	return u.verdict(p), nil
}

// checkSelected refuses files that the selected kubelet can't start on. It stays selected if no switch follows.
func (u *upgrade) checkSelected(ctx context.Context, after *plan.Kubeadm) {
	if why := u.selectedFault(ctx, after); why.ID != "" {
		why.Message = "the selected kubelet could not start again on the files that kubeadm would write: " + why.Message
		u.findings = append(u.findings, finding.Waive([]finding.Finding{why}, engine.Rules(u.job.Options).Waived)...)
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

// preview finds kubeadm, and returns what its step would change. It returns nil after it has added an error.
func (u *upgrade) preview(ctx context.Context) *plan.Kubeadm {
	target := u.route.target
	u.kubeadm = findKubeadm(ctx, u.Engine, target)
	if u.kubeadm.path == "" || u.route.apply && !u.kubeadm.covers(target) {
		u.findings = append(u.findings, finding.Kubeadm.Error("this node has no kubeadm "+target.Pin).Plain().
			WithHint("add --add to download it; or install its package, or add the system extension that has it: kubelet-switch add FILE"))
		return nil
	}
	u.step.Command[0], u.step.Version = u.kubeadm.path, u.kubeadm.version.Pin
	u.Progress("asking kubeadm what it would change")
	files, err := u.askKubeadm(ctx)
	if err != nil {
		u.findings = append(u.findings, finding.Kubeadm.Error("kubeadm's dry run failed: "+err.Error()).Publicly("kubeadm's dry run failed"+whereItFailed(err)).
			WithHint("fix the cause; --kubeadm-config can give kubeadm other options"))
		return nil
	}
	u.step.Settings = u.changedSettings(u.node.Launch, launch.Resolve(paths.Overlay{Roots: u.Observer.Roots, Files: files}, u.node.Definition))
	u.planKeeping()
	maps.Copy(files, u.keep)
	after := &plan.Kubeadm{Files: files, AllServers: u.job.Options.KubeadmOnly}
	if u.route.controlPlane {
		after.Server = u.route.after()
	}
	return after
}

// askKubeadm returns the files that kubeadm would write, and sets the origins.
func (u *upgrade) askKubeadm(ctx context.Context) (facts.Edits, error) {
	d, err := u.kubeadm.dryRun(ctx, u.route.arguments(u.job.Options))
	if err != nil {
		return nil, err
	}
	defaults, err := u.kubeadm.defaults(ctx)
	if err != nil {
		return nil, err
	}
	u.origins = origins{defaults: leavesOf(defaults)}
	if u.last.Written != nil {
		u.origins.written = leavesOf(u.last.Written[paths.KubeletConfig])
	}
	cluster, _ := readConfigMap(ctx, u.Observer, u.node, "kubelet-config") // without it, more settings count as local
	u.origins.weigh(u.Observer.Roots, u.files[paths.KubeletConfig], cluster)
	return predict(u.files, d)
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
