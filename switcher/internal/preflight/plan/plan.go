// Package plan decides whether a kubelet can run on a node, and what a switch to it changes. It is pure:
// no I/O, no clock and no goroutine. It looks only at what was observed, so check and use can't disagree.
package plan

import (
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Rules are what the operator allows.
type Rules struct {
	// Waived are the ids whose errors become warnings.
	Waived []finding.ID
	// Named are those of Waived that the operator has named, and not only forced.
	Named []finding.ID
	// Excused are errors that become warnings although nobody has ignored them. One without a message stands for all of its id.
	Excused []finding.Finding
	// OwnServer means that the version skew goes by the node's own API server, if the kubelet talks to no other.
	OwnServer bool
	NoRestart bool
	Drain     bool
	// NoDrain refuses a switch that may disturb a pod.
	NoDrain bool
	// Scripts means that the site's scripts run around the switch.
	Scripts      bool
	Fix          bool
	Unattended   bool
	Timeout      time.Duration
	Soak         time.Duration
	DrainTimeout time.Duration
	Rehearsal    Rehearsal
	// Acts means that the plan will be carried out, not only shown.
	Acts bool
	// AtStart means that systemd is about to start the unit, and waits for the plan.
	AtStart bool
}

// Verdict is the result of all checks of a switch, and what the switch would do.
type Verdict struct {
	Target version.Minor `json:"target"`
	From   version.Minor `json:"from"`
	// Pin and FromPin are the full versions of Target and From, unless those are the per-minor packages.
	Pin      string            `json:"pin,omitempty"`
	FromPin  string            `json:"fromPin,omitempty"`
	OK       bool              `json:"ok"`
	Findings []finding.Finding `json:"findings"`
	// Changed says whether the switch does anything.
	Changed bool `json:"changed"`
	Restart bool `json:"restart"`
	// NoRestart says why a change waits for the kubelet's next start.
	NoRestart string `json:"noRestart,omitempty"`
	// Diff is the change to the files, in unified form.
	Diff string `json:"diff"`
	// Differences are the settings that have changed since the last good configuration.
	Differences []launch.Difference `json:"differences,omitempty"`
	// Pods says what starting the target would do to the pods or, after a switch, what it did. It is nil if unknown.
	Pods *state.Pods `json:"pods"`
	// Rehearsal is the kind of rehearsal that the findings are based on, if any.
	Rehearsal Rehearsal `json:"rehearsal,omitempty"`
	// Kubeadm is kubeadm's step, in an upgrade.
	Kubeadm *state.KubeadmStep `json:"kubeadm,omitempty"`
	// Scripts are the site's scripts that the switch runs, in their order.
	Scripts []string `json:"scripts,omitempty"`
	// Via are the releases that the control plane takes before the target, in the check of an upgrade over several minor versions.
	Via []string `json:"via,omitempty"`
	// Downloads are the paths on a mirror that an upgrade needs, and this node lacks.
	Downloads []string `json:"downloads,omitempty"`
	// Published means that a check has written this verdict to the Node.
	Published bool `json:"published,omitempty"`
}

// Plan is a verdict, and the record that is needed to carry it out. The record lacks only who requested the switch.
type Plan struct {
	Verdict
	Record *state.Record
	Harm   Harm
}

// Hide removes the credentials from every part of a plan that is shown.
func (p *Plan) Hide(hide func(string) string) {
	p.Record.Hide(hide)
	p.Pods = p.Pods.Hidden(hide)
	p.Findings, p.Diff, p.Differences = p.Record.Findings, hide(p.Diff), launch.HideDifferences(p.Differences, hide)
}

// WithoutEdits returns the verdict to show before a switch starts. Findings that describe the switch's own edits are left
// for the result, because only then is it known whether the edits were kept.
func WithoutEdits(p Plan) Verdict {
	p.Findings = slices.DeleteFunc(slices.Clone(p.Findings), func(f finding.Finding) bool {
		return slices.ContainsFunc(p.Record.Wordings, func(w state.Wording) bool { return w.Planned == f })
	})
	return p.Verdict
}

// draft is a plan that is being built.
type draft struct {
	Verdict
	node         facts.Node
	rules        Rules
	target, back facts.Rehearsed
	changes      []state.Change
	checkpoints  state.Checkpoints
	fingerprint  string
	wordings     []state.Wording
	harm         Harm
	// evicts says why the target would evict pods, if the switch causes that.
	evicts string
	// excused are the ids of the errors that Rules.Excused has made warnings.
	excused []finding.ID
}

func (d *draft) add(found ...finding.Finding) { d.Findings = append(d.Findings, found...) }

var hintIsToIgnore = []finding.ID{finding.UnmanagedPod, finding.LocalData, finding.FailedBefore, finding.PodRejected, finding.Eviction}

// Switch plans a choice, using the rehearsals of its target and its rollback target.
func Switch(n facts.Node, rules Rules, c Choice, target, back facts.Rehearsed) Plan {
	d := draft{node: n, rules: rules, target: target, back: back}
	d.Target, d.Pin, d.From, d.FromPin = target.Minor, target.Pin, n.Current(), n.CurrentBuild().Pin
	d.Differences = n.Differences
	d.add(c.findings...)
	if !d.Target.IsZero() {
		if own, applies := SkewByOwnServer(n, d.Target); applies && rules.OwnServer {
			d.add(own...)
		} else {
			d.add(Skew(n, d.Target, rules.Unattended)...)
		}
		d.addComplaints()
		d.add(Pending(n, target.Build())...)
		d.planFiles()
		d.keepAside(c)
		d.planRestart(c.restart)
		d.checkStart()
		d.markOldFaults()
		d.addEviction()
		d.addFull()
		if rules.NoDrain && d.Restart && finding.OK(finding.Waive(d.Findings, rules.Waived)) {
			d.addUndisturbed()
		}
		d.addControlPlane(c.byKubeadm)
		d.addScripts()
		if c.rollback {
			d.planOldCheckpoints()
		}
		d.planCheckpoints()
	}
	d.refuseUnverified()
	if c.lastGood == nil {
		d.offerLastGood()
	}
	d.excuse()
	d.Findings = finding.Waive(d.Findings, rules.Waived)
	for i, f := range d.Findings {
		if f.Ignored && slices.Contains(hintIsToIgnore, f.ID) {
			d.Findings[i].Hint = ""
		}
	}
	d.OK = finding.OK(d.Findings)
	d.Changed, d.Restart = d.Changed && d.OK, d.Restart && d.OK
	return Plan{Verdict: d.Verdict, Record: d.record(), Harm: d.harm}
}

// Adopt returns a switch record for the kubelet that systemd has started, so that it is verified, recorded and
// undone like any other switch.
func Adopt(n facts.Node, timeout time.Duration) *state.Record {
	n.Unit = service.Status{State: service.Failing} // it has not been healthy yet
	d := draft{node: n, rules: Rules{Timeout: timeout}, fingerprint: Fingerprint(n, n.Selection(), n.Launch)}
	d.Target, d.From, d.Restart, d.Findings = n.Selected, n.State.Verified.Minor, true, []finding.Finding{}
	d.target.Minor, d.target.Pin, d.Pin, d.FromPin = n.Selected, n.Pin, n.Pin, n.VerifiedBuild().Pin
	d.back.Edits, d.checkpoints.Dir = rollbackEdits(n, n.Selection()), n.Launch.KubeletDir()
	d.planFiles()
	r := d.record()
	r.Started, r.Expect = true, AtBoot(n)
	return r
}

// planRestart decides from the unit's current state whether to restart the kubelet.
func (d *draft) planRestart(asked bool) {
	n := d.node
	switch {
	case n.Unit.State == service.Unknown:
		d.NoRestart = n.Unit.Unasked
	case !n.Joined:
		d.NoRestart = "the node has not joined a cluster"
	case n.Idle() && !asked:
		d.NoRestart = launch.UnitName + " is stopped"
	case d.rules.NoRestart:
		d.NoRestart = "no restart was asked for"
	default:
		d.Restart = asked || d.Changed || !n.RunsBuild(d.target.Build())
		d.Changed = d.Restart
	}
}

// checkStart runs the checks that matter only on a node that runs a kubelet.
func (d *draft) checkStart() {
	n := d.node
	if !n.Joined {
		return
	}
	d.add(unreportedFaults(n, d.target)...)
	d.add(crioMinor(n, d.Target)...)
	d.add(Labels(n, d.target.Result.DroppedLabels())...)
	if !d.Changed {
		d.add(Unapplied(n)...)
	}
	if !d.Changed || !n.Kubelets.Has(d.target.Build()) {
		return
	}
	if d.Restart {
		d.add(Restartable(n)...)
	}
	d.fingerprint = Fingerprint(n, d.target.Build(), d.target.Launch)
	d.add(FailedBefore(n, d.Target, d.fingerprint, d.rules.Unattended)...)
	d.add(d.restoreLastGood(d.faultsOfTheRollbackTarget())...)
	if d.rules.Drain && d.Restart {
		d.add(Drain(n)...)
	} else if !d.predicted() {
		d.add(Workload(n, d.Target, d.rules.Drain)...)
	}
	if d.Restart && !d.predicted() {
		d.addRestartOfAll()
	}
	if d.Restart {
		d.addUnverified()
	}
}

// Fingerprint names a generation. It changes with the binary, its arguments or its configuration. It holds no inode, so that it
// is the same in every OS snapshot.
func Fingerprint(n facts.Node, target version.Build, l launch.Launch) string {
	k, ok := n.Kubelets.Get(target)
	if !ok {
		k = n.System // it reports no version
	}
	return l.Digest(append(launch.Texts(l.Args), fmt.Sprint(k.Version, k.ID.Size, k.Modified.UnixNano())))
}

func (d *draft) record() *state.Record {
	n := d.node
	target, _ := n.Kubelets.Get(d.target.Build())
	origin, _ := n.Kubelets.Get(version.Build{Minor: d.From, Pin: d.FromPin})
	r := &state.Record{
		Entry: state.Entry{Time: n.Now.UTC().Truncate(time.Second), From: d.From, To: d.Target, FromPin: d.FromPin, Pin: d.Pin, Proof: string(target.Proof), Ignored: []finding.ID{}},
		Phase: state.Prepared, Findings: d.Findings, Wordings: d.wordings, Changes: d.changes, Fixed: len(d.target.Edits) > 0 || len(d.changes) > 1,
		Restart: d.Restart, Back: n.RollbackTarget().Minor, BackPin: n.RollbackTarget().Pin, FromVersion: n.Kubelets.PinOf(origin), Fix: d.rules.Fix, Timeout: d.rules.Timeout, Soak: d.rules.Soak, Version: target.Version, Fingerprint: d.fingerprint,
		Checkpoints: d.checkpoints, Edited: n.Edited, Original: n.Unit.Invocation, Kubeconfig: n.Cluster.Kubeconfig, MayStart: d.Restart && n.Idle(),
	}
	if earlier := n.State.Reversible; earlier != nil && earlier.Outcome == state.Selected && earlier.To == d.Target && earlier.From == d.From {
		r.Fixed = r.Fixed || earlier.Fixed
	}
	for _, f := range d.Findings {
		if f.Ignored && !slices.Contains(r.Ignored, f.ID) {
			r.Ignored = append(r.Ignored, f.ID)
		}
	}
	if d.OK {
		r.Fixes = fixes(d.target)
	}
	r.Reload = slices.ContainsFunc(d.changes, func(c state.Change) bool { return c.Path == n.Control.DropIn })
	if d.Restart {
		r.Expect = d.expect(slices.Concat(r.Ignored, d.excused))
	}
	if n.AtStart {
		expectAtStart(n, r)
	}
	if d.Restart && d.rules.Drain && !slices.Contains(r.Ignored, finding.Drain) {
		r.Drain, r.DrainTimeout = d.drain(), d.rules.DrainTimeout
	}
	return r
}

func (d *draft) drain() *state.Drain {
	return &state.Drain{
		Unmanaged: slices.Contains(d.rules.Waived, finding.UnmanagedPod), LocalData: slices.Contains(d.rules.Waived, finding.LocalData),
		Server: d.node.Cluster.OldestServer(), Spare: d.node.OwnPod,
	}
}
