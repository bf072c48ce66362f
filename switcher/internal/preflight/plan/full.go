package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/version"
)

// Rehearsal is how far a kubelet is started before a switch.
type Rehearsal string

const (
	// ConfigRehearsal stops it after it has validated its configuration.
	ConfigRehearsal Rehearsal = "config"
	// FullRehearsal lets it start completely, in a sandbox.
	FullRehearsal Rehearsal = "full"
)

// A full rehearsal always runs on cgroup v2, which kubelets support from this release on. Source: KEP-2254.
var cgroupV2Since = version.V1(19)

// WantsFull reports whether to plan again with a full rehearsal. That is not worth the node's time if the kubelet is
// known to fail, if the switch is refused anyway, if the switch has nothing to do, or if the node forbids a sandbox.
func WantsFull(n facts.Node, rules Rules, target facts.Rehearsed, p Plan) bool {
	matters := p.Changed || !rules.Acts
	possible := target.Rehearse && !target.Result.Skipped && target.Result.Denied == nil
	return rules.Rehearsal == FullRehearsal && possible && p.OK && matters && finding.OK(append(complaints(target), unreportedFaults(n, target)...))
}

// predicted reports whether the full rehearsal got far enough to predict what happens to the pods.
func (d *draft) predicted() bool {
	full := d.target.Full
	return full != nil && !full.NotUnderstood && full.NotRun+full.StartupError+full.Inconclusive+full.OtherNode == ""
}

// addFull adds what the full rehearsal found.
func (d *draft) addFull() {
	if d.target.Rehearse && !d.target.Result.Skipped {
		d.Rehearsal = ConfigRehearsal
	}
	full := d.target.Full
	if full == nil {
		return
	}
	d.addHidden(full)
	notRun := onlyConfig + full.NotRun
	switch {
	case full.BadCredential != "":
	case full.Unsupported:
		d.add(finding.Rehearsal.Info(notRun))
	case full.Denied:
		d.add(fullDenied(full))
	case full.NoHeadroom:
		d.add(finding.Rehearsal.Warning(notRun).Publicly("there was no full rehearsal, since the node has too little memory above its eviction threshold").
			WithHint(headroom.Hint + "; or add --rehearsal config"))
	case full.NotRun != "":
		d.add(finding.Rehearsal.Warning(notRun).WithHint("fix the cause, or add --rehearsal config"))
	case full.NotUnderstood:
		d.addNotUnderstood()
	case full.Inconclusive != "":
		d.add(finding.Rehearsal.Warning(fmt.Sprintf("the full rehearsal of kubelet %s was inconclusive: %s", d.Target, log.Short(full.Inconclusive))).
			WithHint("try again with a longer --timeout, or add --rehearsal config"))
	default:
		d.Rehearsal = FullRehearsal
		d.addStart(full)
	}
	if d.predicted() {
		d.addPods(full)
	}
}

const onlyConfig = "there was no full rehearsal, so only the configuration was checked: "

func fullDenied(full *facts.Full) finding.Finding {
	return finding.Rehearsal.Warning(onlyConfig + full.NotRun).WithHint(config.DeniedHint + "; or add --rehearsal config")
}

// addNotUnderstood adds nothing if the config rehearsal has said the same.
func (d *draft) addNotUnderstood() {
	if slices.ContainsFunc(d.target.Result.Causes, func(c config.Cause) bool { return c.Kind == config.NotUnderstood }) {
		return
	}
	d.add(finding.Rehearsal.Warning(fmt.Sprintf("the log of kubelet %s is not understood: it lacks the lines that the full rehearsal reads, so nothing is predicted for the pods", d.Target)).
		Plain().WithHint(config.NewerHint + "; or add --rehearsal config"))
}

func (d *draft) addStart(full *facts.Full) {
	if full.OtherNode != "" {
		d.add(finding.Start.Error(fmt.Sprintf("kubelet %s would use the node name %s, and its credential is for another Node", d.Target, full.OtherNode)).
			At(d.target.Result.OnDisk(d.target.Launch.Get("hostname-override", "").Source)).WithHint("give the host its old name again, or set --hostname-override to that"))
	}
	if full.StartupError == "" {
		return
	}
	message := fmt.Sprintf("kubelet %s fails at startup: %s", d.Target, log.Short(full.StartupError))
	if full.CurrentToo {
		message += d.currentFailsToo()
	}
	f := judge.Subject(full.StartupError).Error(message).Publicly(fmt.Sprintf("kubelet %s fails at startup", d.Target)).At(d.blame(full.StartupError)).WithHint("correct the setting that the error names")
	if d.Target.Before(cgroupV2Since) { // the kubelet's own error doesn't name this cause
		f = finding.Cgroup.Error(fmt.Sprintf("kubelet %s can't run on cgroup v2, which this node uses: %s", d.Target, log.Short(full.StartupError))).
			WithHint("choose " + cgroupV2Since.String() + " or newer, or boot with systemd.unified_cgroup_hierarchy=0")
	}
	d.add(f)
}

const currentToo = "; the current kubelet "

func (d *draft) currentFailsToo() string {
	return fmt.Sprintf("%s%s can't start again either, so this node would not survive a reboot", currentToo, d.back.Build())
}

// markOldFaults marks the target's faults, found without a full rehearsal, that the running kubelet also has.
func (d *draft) markOldFaults() {
	current := d.back
	if current.Build() == d.target.Build() && len(d.target.Edits) == 0 {
		current = d.target
	}
	if !current.Rehearse || !d.node.RunsBuild(current.Build()) {
		return
	}
	old := append(complaints(current), unreportedFaults(d.node, current)...)
	for i, f := range d.Findings {
		same := func(o finding.Finding) bool {
			return o.Severity == finding.Error && o.ID == f.ID && o.Source == f.Source
		}
		if f.Severity == finding.Error && !slices.Contains(d.rules.Waived, f.ID) && slices.ContainsFunc(old, same) {
			d.Findings[i].Message += d.currentFailsToo()
		}
	}
}

func (d *draft) blame(said string) finding.Source {
	return d.target.Result.OnDisk(judge.Blame(said, d.target.Launch))
}

// addHidden adds the faults that the sandbox hides from the kubelet.
func (d *draft) addHidden(full *facts.Full) {
	if why := cmp.Or(full.BadCredential, full.Unauthorized); why != "" {
		f := finding.Certificate.Error("the kubelet's credential does not work: " + why).At(finding.Source{File: d.target.Launch.Path("kubeconfig", "", "")}).
			WithHint("restore the file, or make a new one on a control-plane node: kubeadm kubeconfig user --org system:nodes --client-name system:node:NAME")
		if d.node.Cluster.Renewable {
			f.Severity = finding.Warning
		}
		d.add(f)
	}
	for _, program := range full.MissingExecStartPre {
		d.add(finding.Start.Error("systemd can't start any kubelet: ExecStartPre names " + program.Text + ", which is not there").
			At(program.Source).WithHint("install it, or remove the line and run systemctl daemon-reload"))
	}
	for _, taken := range full.Taken {
		d.add(finding.Start.Error(fmt.Sprintf("no kubelet can listen on %s: %s holds that port", taken.Address, taken.Holder)).
			At(d.target.Result.OnDisk(taken.Source)).WithHint("stop that process, or give the kubelet another port"))
	}
}

// badCheckpoints reports the checkpoints that made the target fail in its full rehearsal.
func (d *draft) badCheckpoints() []finding.Finding {
	if d.target.Full == nil {
		return nil
	}
	var found []finding.Finding
	bad := d.target.Full.BadCheckpoints
	for _, file := range slices.Sorted(maps.Keys(bad)) {
		found = append(found, finding.BadCheckpoint(file, log.Short(bad[file])))
	}
	return found
}
