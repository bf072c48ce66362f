package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// Harm is what a switch is predicted to do to the pods.
type Harm struct {
	// Lost counts the faults that lose a pod, or keep a new pod from starting. Restarted counts containers.
	Lost, Restarted int
}

// addPods reports what the target would do to the existing pods.
func (d *draft) addPods(full *facts.Full) {
	d.Pods = state.NoPods()
	var containers, doubts []string
	atRisk := d.podsAtRisk()
	for _, pod := range full.Pods {
		if d.drains(pod.Name) {
			continue
		}
		switch {
		case d.evicts != "" && pod.Fate != judge.Rejected && slices.Contains(atRisk, pod.Name):
			d.Pods.Harmed = append(d.Pods.Harmed, state.Harmed{Pod: pod.Name, Reason: "Evicted", Message: d.evicts})
		case pod.Fate == judge.Kept:
			d.Pods.Kept++
		case pod.Fate == judge.Restarted:
			d.addCreateError(pod)
			d.Pods.Restarted = append(d.Pods.Restarted, pod.Name)
			for _, c := range pod.Containers {
				containers = append(containers, pod.Name+"/"+c.Name)
				d.addMissingImage(pod.Name, c)
			}
		case pod.Fate == judge.Rejected:
			d.Pods.Harmed = append(d.Pods.Harmed, state.Harmed{Pod: pod.Name, Reason: cmp.Or(pod.Reason, "Rejected"), Message: log.Short(pod.Why)})
			d.Pods.Rejected = append(d.Pods.Rejected, pod.Name)
			d.addHarm(finding.PodRejected.Error(fmt.Sprintf("kubelet %s would reject the pod %s: %s", d.Target, pod.Name, log.Short(pod.Why))).
				Publicly(fmt.Sprintf("kubelet %s would reject the pod %s", d.Target, pod.Name)).
				At(finding.Source{File: pod.Manifest}).WithHint("make the pod fit, or move it away first; to accept the loss, add --ignore pod-rejected"))
		case pod.NeedsPlugin:
			d.Pods.Unjudged = append(d.Pods.Unjudged, pod.Name)
			d.add(finding.Workload.Warning(fmt.Sprintf("kubelet %s rejects the pod %s unless its device plugin registers again first, which the rehearsal can't predict", d.Target, pod.Name)).
				Plain().WithHint("move the pod away first, with --drain for example"))
		default:
			d.Pods.Unjudged = append(d.Pods.Unjudged, pod.Name)
			doubts = append(doubts, pod.Name+" ("+log.Short(pod.Why)+")")
		}
	}
	d.harm.Restarted = len(containers)
	if len(containers) > 0 {
		d.add(finding.PodRestart.Warning(fmt.Sprintf("kubelet %s would restart these containers: %s", d.Target, finding.Names(containers))).Plain())
	}
	if len(doubts) > 0 {
		d.add(finding.Workload.Info("the rehearsal can't predict what happens to these pods: " + finding.Names(doubts)))
	}
	d.addNewPod(full)
	d.addShrinks(full.Shrinks)
}

// drains reports whether the drain evicts a pod before the target starts.
func (d *draft) drains(pod string) bool {
	return d.rules.Drain && d.Restart && slices.ContainsFunc(d.node.Cluster.Pods, func(p apiserver.Pod) bool { return p.String() == pod && p.Evictable() })
}

// addHarm adds a fault that harms a pod but lets the kubelet run. Such a fault must not block starting a
// kubelet that is down.
func (d *draft) addHarm(f finding.Finding) {
	d.harm.Lost++
	if d.node.Down() {
		f.Severity = finding.Warning
	}
	d.add(f)
}

func (d *draft) addCreateError(pod judge.Pod) {
	if pod.CreateError == "" {
		return
	}
	d.Pods.Harmed = append(d.Pods.Harmed, state.Harmed{Pod: pod.Name, Reason: pod.Reason, Message: log.Short(pod.CreateError)})
	lead := fmt.Sprintf("kubelet %s would stop the pod %s, and could not create its containers again", d.Target, pod.Name)
	d.addHarm(finding.PodRestart.Error(lead + ": " + log.Short(pod.CreateError)).Publicly(lead).WithHint("correct the pod or the kubelet's setting, or move the pod away first"))
}

// Drained returns the UIDs of the pods that a plan's drain would evict.
func Drained(n facts.Node, p Plan) (uids []string) {
	for _, pod := range n.Cluster.Pods {
		if p.Record.Drain != nil && pod.Evictable() && !pod.Finished {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func (d *draft) addMissingImage(pod string, c judge.Container) {
	if !c.Missing {
		return
	}
	message := fmt.Sprintf("%s/%s would restart, and its image %s is not on the node", pod, c.Name, c.Image.Name)
	f := finding.PodRestart.Error(message + " and may not be pulled, so the pod would be lost")
	if c.Image.PullPolicy != "Never" {
		// A pull changes the node, so no rehearsal tries one.
		f.Message = message + "; if it can't be pulled, the pod is lost"
		if !d.rules.Unattended {
			f.Severity = finding.Warning
		}
	}
	d.addHarm(f.WithHint("pull or import the image first"))
}

func (d *draft) addNewPod(full *facts.Full) {
	if full.NewPodUntried {
		d.add(finding.Rehearsal.Warning(fmt.Sprintf("the full rehearsal did not show that kubelet %s can start a new pod", d.Target)).Plain().WithHint("increase --timeout, or try again when the node is less busy"))
	}
	if full.NewPod == "" {
		return
	}
	message := fmt.Sprintf("kubelet %s could not start a new pod: %s", d.Target, log.Short(full.NewPod))
	if full.CurrentToo {
		message += fmt.Sprintf("; nor could the current kubelet %s, after its next start", d.back.Minor)
	}
	d.addHarm(finding.NewPod.Error(message).At(d.blame(full.NewPod)).WithHint("correct the setting that the error names"))
}

func (d *draft) addShrinks(shrinks []judge.Shrink) {
	var parts []string
	for _, s := range shrinks {
		parts = append(parts, fmt.Sprintf("%s from %s to %s", s.Resource, s.From, s.To))
	}
	if len(parts) > 0 {
		d.add(finding.Allocatable.Warning("the Node's allocatable would shrink: " + strings.Join(parts, ", ")).Plain().WithHint("make sure that the pods' requests still fit"))
	}
}

// predictedStops returns the containers that the target is predicted to stop, and whether it restarts each.
func (d *draft) predictedStops() map[string]bool {
	if d.Pods == nil {
		return nil
	}
	stopped := map[string]bool{}
	for _, pod := range d.target.Full.Pods {
		for _, c := range pod.Containers {
			stopped[pod.Name+"/"+c.Name] = true
		}
	}
	for _, c := range d.node.Containers {
		if slices.Contains(d.Pods.Rejected, path.Dir(c.Name)) {
			stopped[c.Name] = false
		}
	}
	return stopped
}
