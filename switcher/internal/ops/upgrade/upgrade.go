// Package upgrade makes a node's whole kubeadm upgrade: it checks the kubelet on the files that kubeadm would write, runs
// kubeadm's step, and then switches. It reimplements none of kubeadm. After any interruption, it does only what is left.
package upgrade

import (
	"context"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
)

// Check returns the node as it was seen, and the verdict on its upgrade with the plan of both steps. It changes nothing.
func Check(ctx context.Context, e *engine.Engine, j engine.Job) (facts.Node, plan.Plan, error) {
	e.Observer.OwnPod, j.DryRun = j.Pod, true
	u, err := begin(ctx, e, j, e.Store.Peek())
	if err != nil {
		return facts.Node{}, plan.Plan{}, err
	}
	p, err := u.check(ctx)
	p.Downloads = u.downloads(ctx)
	return u.node, p, err
}

// Run makes an upgrade. Cancelling ctx lets kubeadm finish, and then stops or undoes the switch.
func Run(ctx context.Context, e *engine.Engine, j engine.Job) (engine.Result, error) {
	e.Observer.OwnPod = j.Pod
	begun := e.Store.Peek().Current
	unlock, err := e.Lock(ctx, j, begun != nil && begun.ID == j.ID)
	if err != nil {
		return engine.Result{}, err
	}
	defer unlock()
	st, err := e.Recover(ctx, j.ID)
	if err != nil {
		return engine.Result{}, err
	}
	if st.Last != nil && st.Last.ID == j.ID { // this is a restarted worker, and its switch has ended
		return e.Use(ctx, j)
	}
	e.Progress("checking")
	if err := mendFiles(e); err != nil {
		return engine.Result{}, err
	}
	u, err := begin(ctx, e, j, st)
	if err != nil {
		return engine.Result{}, err
	}
	if u.stopped() || u.step.State == state.StepPlanned || j.Options.KubeadmOnly {
		result, err := u.checkAndRunKubeadm(ctx)
		if err != nil || !result.OK || j.Options.KubeadmOnly {
			e.CleanUp(ctx, st)
			return result, err
		}
	}
	return u.switchKubelet(ctx)
}

func (u *upgrade) checkAndRunKubeadm(ctx context.Context) (engine.Result, error) {
	u.plane.MayPull = true
	p, err := u.check(ctx)
	if err == nil && p.OK && u.route.apply && u.step.State == state.StepPlanned {
		p, err = u.saveSnapshot(ctx, p)
	}
	if err != nil {
		return engine.Result{}, err
	}
	// The checks may take minutes, and kubeadm would overwrite what they have not seen.
	if now, _ := readFiles(u.Observer.Disk(), kubeadmFiles); p.OK && !maps.EqualFunc(now, u.files, edits.Same) {
		p.OK, p.Findings = false, slices.Insert(p.Findings, 0, finding.Config.Error("the kubelet's files were edited during the checks").Plain().WithHint("run this again"))
	}
	result := engine.Result{Verdict: p.Verdict, Outcome: state.Unchanged, Evicted: []string{}}
	result.Pods, result.Restart = nil, false // a result reports what has happened
	if first, refused := finding.FirstError(p.Findings); refused {
		u.Refuse(u.job, p.Record, first)
		result.Outcome, result.Reason = state.Refused, p.Record.Error
		return result, nil
	}
	if u.step.State == state.StepDoneBefore {
		return result, nil
	}
	if u.job.Options.BeforeSwitch != nil {
		u.job.Options.BeforeSwitch(plan.WithoutEdits(p))
	}
	result.Outcome, result.Findings, result.Diff = state.Upgraded, plan.WithoutEdits(p).Findings, ""
	outcome, why, err := u.runKubeadm(context.WithoutCancel(ctx))
	if why.ID != "" {
		result.OK, result.Outcome, result.Reason, result.Findings = false, outcome, why.Summary(), slices.Insert(result.Findings, 0, why)
		result.Changed = result.Changed || outcome == state.Failed
	}
	return result, err
}

// switchKubelet checks again, on the real files, and switches as use does.
func (u *upgrade) switchKubelet(ctx context.Context) (engine.Result, error) {
	ran := u.step.State == state.StepDone
	if ran && u.route.controlPlane {
		u.Observer.ForgetClients() // kubeadm may have renewed or rewritten the credential
		readCluster(ctx, u.Engine, u.node, engine.Rules(u.job.Options).Timeout)
	}
	if n, err := u.Observer.Node(u.node.State); err == nil {
		u.Observer.ReadGood(&n)
		u.job.Goal.Restart = n.Edited || ran && u.dryRun.Server != nil // the target may be running already, on the old files
	}
	u.job.Findings = nil // they are among those of the step
	result, err := u.Use(ctx, u.job)
	if err != nil && !ran {
		return result, err
	}
	if err != nil { // an error would claim that nothing has changed
		why := finding.Unverified.Error("the switch did not begin: " + strings.TrimSuffix(err.Error(), "; nothing was changed")).WithHint("run this again")
		result = engine.Result{Outcome: state.Refused, Reason: why.Summary(), Evicted: []string{}}
		result.Target, result.From, result.Findings = u.route.target.Minor, u.node.Current(), []finding.Finding{why}
	}
	if ran && result.Outcome == state.Refused {
		u.keepStartable(context.WithoutCancel(ctx))
	}
	result.Kubeadm, result.Changed = u.step, result.Changed || ran
	result.Findings = finding.Waive(slices.Concat(finding.Hide(u.findings, u.Observer.Hide), result.Findings), nil)
	if result.OK {
		_ = u.Observer.Disk().Remove(binaries.Kubeadm) // the next download replaces it
	}
	return result, nil
}

// keepStartable restores the files from before kubeadm's step, if the kubelet that stays could not start on the new ones.
func (u *upgrade) keepStartable(ctx context.Context) {
	why := u.selectedFault(ctx, nil)
	if why.ID == "" {
		return
	}
	message := "the selected kubelet can't start on the files that kubeadm wrote, so the previous files were restored"
	if err := writeFiles(u.Observer.Disk(), u.files); err != nil {
		message = "the selected kubelet can't start on the files that kubeadm wrote, and they could not be restored: " + err.Error()
	}
	u.findings = append(u.findings, finding.Rollback.Warning(message).At(why.Source))
}
