package upgrade

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/upgrade/controlplane"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// resumed returns the record of an earlier attempt at this step that did not succeed, or else the zero value.
func (u *upgrade) resumed() state.Upgrade {
	if u.last.Done || u.last.Cluster != u.route.after().Pin {
		return state.Upgrade{}
	}
	return u.last
}

// saveSnapshot saves etcd, or adds an error to the plan.
func (u *upgrade) saveSnapshot(ctx context.Context, p plan.Plan) (_ plan.Plan, err error) {
	if u.step.Snapshot, err = u.plane.SaveSnapshot(ctx, u.resumed().Snapshot); err != nil && ctx.Err() == nil {
		found := finding.Hide([]finding.Finding{controlplane.NoSnapshot(err)}, u.Observer.Hide)
		if !slices.ContainsFunc(p.Findings, func(f finding.Finding) bool { return f.Public() == found[0].Public() }) {
			u.add(found...)
			p.Findings = finding.Waive(append(p.Findings, u.findings[len(u.findings)-1]), nil)
			p.OK = finding.OK(p.Findings)
			p.Changed = p.Changed && p.OK
		}
	}
	return p, ctx.Err()
}

// runKubeadm makes, verifies and records kubeadm's step. If it returns a finding, the kubelet's files are as they were. If it
// returns an error, kubeadm has not run.
func (u *upgrade) runKubeadm(ctx context.Context) (_ state.Outcome, why finding.Finding, err error) {
	disk := u.Observer.Disk()
	u.KeepRollbackTarget(ctx, u.node.State) // the switch reports a copy that can't be made
	u.Observer.Probe(ctx, &u.node, u.node.Selected)
	u.NoteVerified(u.node.State, u.node)
	record, err := u.beginRecord()
	if err != nil {
		return "", why, err
	}
	if err := writeFiles(disk, u.keep); err != nil {
		return "", why, errors.Join(err, writeFiles(disk, record.Before))
	}
	before, earlier := u.Observer.Launch(), kubeadm.Backups(disk.Roots)
	u.Progress("running " + strings.Join(u.step.Command, " "))
	err = u.plane.Kubeadm.Run(ctx, u.call, func(line string) {
		u.noteBackups(&record, earlier)
		u.Progress("kubeadm: " + strings.TrimSpace(line))
		u.flush()
	})
	u.flush()
	u.noteBackups(&record, earlier)
	outcome := state.RolledBack
	if err != nil {
		why = finding.Kubeadm.Error("kubeadm failed: " + err.Error()).Publicly("kubeadm failed" + kubeadm.WhereItFailed(err)).WithHint("fix the cause, and run this again")
	} else {
		why = u.droppedAfterAll(before)
	}
	// After a failure kubeadm restores the manifests, which may not have helped.
	if u.route.controlPlane {
		if broken := u.plane.Verify(ctx, err == nil); broken.ID != "" {
			if why.ID != "" {
				broken.Message += "; " + why.Message
			}
			outcome, why = state.Failed, broken
		}
	}
	if why.ID == "" {
		outcome = state.Upgraded
	}
	why = finding.Hide([]finding.Finding{why}, u.Observer.Hide)[0]
	u.conclude(record, outcome, &why)
	return outcome, why, nil
}

// beginRecord saves the record of the step, with the files to restore if it fails.
func (u *upgrade) beginRecord() (record state.Upgrade, err error) {
	resumed := u.resumed()
	record = state.Upgrade{
		Cluster: u.route.after().Pin, Apply: u.route.apply, Written: u.last.Written, EtcdCopies: u.last.EtcdCopies, Snapshot: cmp.Or(resumed.Snapshot, u.step.Snapshot),
	}
	files := slices.AppendSeq(slices.Clone(kubeadmFiles), maps.Keys(u.keep))
	if u.dryRun.Server != nil {
		files = append(files, paths.Kubeconfig)
	}
	if record.Before, err = readFiles(u.Observer.Disk(), files); err != nil {
		return record, err
	}
	// After an interruption, the files are half upgraded. Those from before it are the ones to restore, unless that would
	// revert an edit that was made since.
	if resumed.Before != nil && untouchedSince(resumed.Before, u.files, u.dryRun) {
		for _, file := range append(slices.Clone(kubeadmFiles), paths.Kubeconfig) {
			if data, saved := resumed.Before[file]; saved {
				record.Before[file] = data
			}
		}
	}
	// An instance configuration that kubeadm adds must stay. It replaces an annotation of the Node, which kubeadm deletes, and
	// without either no kubeadm runs on this node again. The kubelet does not read it.
	if record.Before[paths.KubeadmInstance] == nil {
		delete(record.Before, paths.KubeadmInstance)
	}
	return record, u.Store.SaveUpgrade(record)
}

// noteBackups lists the folders that kubeadm has made so far. It records each copy of etcd at once, since the step may be killed.
func (u *upgrade) noteBackups(record *state.Upgrade, earlier []string) {
	u.step.Backups = slices.DeleteFunc(kubeadm.Backups(u.Observer.Roots), func(dir string) bool { return slices.Contains(earlier, dir) })
	for _, dir := range u.step.Backups {
		if strings.HasPrefix(path.Base(dir), "kubeadm-backup-etcd") && !slices.Contains(record.EtcdCopies, dir) {
			record.EtcdCopies = append(record.EtcdCopies, dir)
			_ = u.Store.SaveUpgrade(*record) // at worst the copy stays
		}
	}
}

// pruneCopies deletes all of these copies of etcd except the last that holds anything, and returns those that are left.
func (u *upgrade) pruneCopies(copies []string) (left []string) {
	for _, dir := range slices.Backward(copies) {
		files, _ := u.Observer.Roots.List(dir)
		resolved, err := u.Observer.Roots.Entry(dir)
		if left == nil && len(files) > 0 || err != nil || vfs.RemoveAll(resolved) != nil {
			left = slices.Insert(left, 0, dir)
		}
	}
	return left
}

// flush syncs what kubeadm has written. It syncs nothing itself, so after a power cut a manifest could be empty.
func (u *upgrade) flush() {
	for _, dir := range []string{paths.Manifests, paths.KubeletDir} {
		resolved, _ := u.Observer.Roots.Resolve(dir)
		if f, err := vfs.Open(resolved); err == nil {
			_ = f.SyncAll() // the kernel writes it later anyway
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
func (u *upgrade) conclude(record state.Upgrade, outcome state.Outcome, why *finding.Finding) {
	r := &state.Record{Entry: u.entry()}
	r.ID, r.Trigger, r.Outcome = u.job.KubeadmID(), state.KubeadmTrigger, outcome
	u.step.State, record.EtcdCopies = state.StepDone, u.pruneCopies(record.EtcdCopies)
	u.step.Backups = slices.DeleteFunc(u.step.Backups, func(dir string) bool { return !u.Observer.Roots.Exists(dir) })
	if why.ID != "" {
		if err := writeFiles(u.Observer.Disk(), record.Before); err != nil {
			why.Message += "; the kubelet's files could not be restored: " + err.Error()
		}
		record.Failure = &state.Failure{Fingerprint: u.fingerprint(), Time: r.Time, Reason: why.Summary()}
		if len(u.step.Backups) > 0 {
			why.Message += "; kubeadm's backups are in " + strings.Join(u.step.Backups, ", ")
		}
		if record.Snapshot != "" {
			why.Message += "; the snapshot of etcd from before the upgrade is " + record.Snapshot
		}
		u.step.State, r.Error, r.PublicError = state.StepFailed, why.Summary(), why.Public()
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
