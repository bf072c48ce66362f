// Package upgrade makes a node's whole kubeadm upgrade: it checks the kubelet on the files that kubeadm would write, runs
// kubeadm's step, and then switches. It reimplements none of kubeadm. After any interruption, it does only what is left.
package upgrade

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/fetch"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
)

// Provide downloads the kubelet and the kubeadm that the node lacks, unless the upgrade is refused anyway.
func Provide(ctx context.Context, f fetch.Fetcher, j engine.Job) error {
	u, err := begin(ctx, f.Engine, j, f.Store.Peek())
	if err != nil || u.stopped() {
		return err
	}
	// The mirror's newest patch release may be newer than the control plane, and would then ask for an apply.
	if u.route.target.Pin == "" && u.route.target.Minor == u.route.cluster.Minor {
		u.job.Goal.Version = u.route.cluster.String()
	}
	if err := f.Provide(ctx, u.job.Goal); err != nil {
		return err
	}
	if u, err = begin(ctx, f.Engine, j, f.Store.Peek()); err != nil || u.stopped() || u.step.State == state.StepDoneBefore {
		return err
	}
	if k := findKubeadm(ctx, f.Engine, u.route.target); k.path != "" && (k.covers(u.route.target) || !u.route.apply) {
		return nil
	}
	return f.AddKubeadm(ctx, u.route.target.Pin)
}

// Check returns the verdict on an upgrade, with the plan of both steps. It changes nothing.
func Check(ctx context.Context, e *engine.Engine, j engine.Job) (plan.Verdict, error) {
	e.Observer.OwnPod = j.Pod
	u, err := begin(ctx, e, j, e.Store.Peek())
	if err != nil {
		return plan.Verdict{}, err
	}
	p, err := u.check(ctx)
	return p.Verdict, err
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
	p, err := u.check(ctx)
	if err != nil {
		return engine.Result{}, err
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
	why, err := u.runKubeadm(context.WithoutCancel(ctx))
	if why.ID != "" {
		result.OK, result.Outcome, result.Reason, result.Findings = false, state.RolledBack, why.Summary(), slices.Insert(result.Findings, 0, why)
	}
	return result, err
}

// runKubeadm makes and records kubeadm's step. If it returns a finding, the kubelet's files are as they were. If it returns
// an error, kubeadm has not run.
func (u *upgrade) runKubeadm(ctx context.Context) (why finding.Finding, err error) {
	disk := u.Observer.Disk()
	u.KeepRollbackTarget(ctx, u.node.State) // the switch reports a copy that can't be made
	u.Observer.Probe(ctx, &u.node, u.node.Selected)
	u.NoteVerified(u.node.State, u.node)
	record := state.Upgrade{Cluster: u.route.after().Pin, Apply: u.route.apply, Written: u.last.Written}
	if record.Before, err = readFiles(disk, slices.AppendSeq(slices.Clone(kubeadmFiles), maps.Keys(u.keep))); err != nil {
		return why, err
	}
	if err := u.Store.SaveUpgrade(record); err != nil {
		return why, err
	}
	if err := writeFiles(disk, u.keep); err != nil {
		return why, errors.Join(err, writeFiles(disk, record.Before))
	}
	before, earlier := u.Observer.Launch(), backups(disk.Roots)
	u.Progress("running " + strings.Join(u.step.Command, " "))
	err = u.kubeadm.run(ctx, nil, u.report, u.route.arguments(u.job.Options)...)
	u.flush()
	u.step.Backups = slices.DeleteFunc(backups(disk.Roots), func(dir string) bool { return slices.Contains(earlier, dir) })
	if err != nil {
		why = finding.Kubeadm.Error("kubeadm failed: " + err.Error()).Publicly("kubeadm failed" + whereItFailed(err)).WithHint("fix the cause, and run this again")
	} else {
		why = u.droppedAfterAll(before)
	}
	u.conclude(record, &why)
	return why, nil
}

// report shows one of kubeadm's lines. kubeadm syncs nothing that it writes, so after a power cut a manifest could be empty.
func (u *upgrade) report(line string) {
	u.Progress("kubeadm: " + strings.TrimSpace(line))
	u.flush()
}

func (u *upgrade) flush() {
	for _, dir := range []string{paths.Manifests, paths.KubeletDir} {
		resolved, _ := u.Observer.Roots.Resolve(dir)
		if f, err := os.Open(resolved); err == nil {
			_ = unix.Syncfs(int(f.Fd())) // the kernel writes it later anyway
			f.Close()
		}
	}
}

// droppedAfterAll returns an error for a setting that the real files have lost, although the dry run kept it.
func (u *upgrade) droppedAfterAll(before launch.Launch) finding.Finding {
	why, _ := finding.FirstError(u.dropped(u.changedSettings(before, u.Observer.Launch())))
	return why
}

// conclude saves and announces the end of kubeadm's step. After a failure it restores the kubelet's files first.
func (u *upgrade) conclude(record state.Upgrade, why *finding.Finding) {
	r := &state.Record{Entry: u.entry()}
	r.ID, r.Trigger, r.Outcome = u.job.ID+"-kubeadm", state.KubeadmTrigger, state.Upgraded
	u.step.State = state.StepDone
	if why.ID != "" {
		if err := writeFiles(u.Observer.Disk(), record.Before); err != nil {
			why.Message += "; the kubelet's files could not be restored: " + err.Error()
		}
		if len(u.step.Backups) > 0 {
			why.Message += "; kubeadm's backups are in " + strings.Join(u.step.Backups, ", ")
		}
		u.step.State, r.Outcome, r.Error, r.PublicError = state.StepFailed, state.RolledBack, why.Summary(), why.Public()
	} else if written, err := readFiles(u.Observer.Disk(), kubeadmFiles); err == nil {
		record.Written, record.Done = written, true
	}
	record.Before = nil
	_ = u.Store.SaveUpgrade(record) // at worst the step is repeated
	_ = u.Store.Append(r.Entry)     // the journal has it too
	u.Report.Announce(r)
}

// mendFiles restores each file that an interrupted kubeadm has left empty.
func mendFiles(e *engine.Engine) error {
	last, err := e.Store.Upgrade()
	if err != nil {
		return err
	}
	maps.DeleteFunc(last.Before, func(file string, _ []byte) bool {
		now, err := e.Observer.Disk().Read(file)
		return err != nil || len(bytes.Trim(now, "\x00")) > 0
	})
	return writeFiles(e.Observer.Disk(), last.Before)
}

// switchKubelet checks again, on the real files, and switches as use does.
func (u *upgrade) switchKubelet(ctx context.Context) (engine.Result, error) {
	ran := u.step.State == state.StepDone
	if ran && u.route.controlPlane {
		u.Observer.ForgetClients() // kubeadm may have renewed or rewritten the credential
		clusterVersion(ctx, u.Engine, u.node, engine.Rules(u.job.Options).Timeout)
	}
	if n, err := u.Observer.Node(u.node.State); err == nil {
		u.Observer.ReadGood(&n)
		u.job.Goal.Restart = n.Edited // the target may be running already, on the old files
	}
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
