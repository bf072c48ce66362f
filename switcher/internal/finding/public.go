package finding

import (
	"cmp"
	"slices"
)

// Public returns a text that is safe to publish in an Event, an annotation or the login notice, which anyone can
// read. A message may quote a kubelet or a setting's value, so it is used only if it was marked with Plain.
func (f Finding) Public() string { return cmp.Or(f.public, meanings[f.ID]) }

// IsPublic reports whether Plain or Publicly was called on the finding. If so, its hint is safe to publish too.
func (f Finding) IsPublic() bool { return f.public != "" }

// Plain marks the message as safe to publish. It must hold only kubelet-switch's own sentences, versions, and the
// names of flags, settings and pods.
func (f Finding) Plain() Finding { return f.Publicly(f.Message) }

// Publicly sets a separate sentence for Public to return. The same rule applies to it as to a Plain message.
func (f Finding) Publicly(sentence string) Finding { f.public = sentence; return f }

// Hide returns a copy of the findings without credentials.
func Hide(found []Finding, hide func(string) string) []Finding {
	found = slices.Clone(found)
	for i, f := range found {
		found[i].Message, found[i].Hint, found[i].public, found[i].Details = hide(f.Message), hide(f.Hint), hide(f.public), hide(f.Details)
	}
	return found
}

var meanings = map[ID]string{
	NotInstalled:     "the kubelet is not installed",
	Binary:           "a kubelet's binary can't be run, or is not the one that should run",
	Sysconfig:        "the kubelet can't be selected, or the selection can't be read",
	Skew:             "the kubelet is outside the version skew",
	APIUnreachable:   "an API server can't be reached",
	Flag:             "the kubelet rejects or warns about one of its flags",
	FeatureGate:      "the kubelet rejects or warns about a feature gate",
	Config:           "the kubelet's configuration or its unit has a fault",
	Label:            "a node label is not allowed, or is deprecated",
	Reserved:         "a reservation or an eviction threshold is not valid",
	Rehearsal:        "the rehearsal was not complete",
	Cgroup:           "the kubelet does not fit the node's cgroup version or driver",
	Swap:             "swap is on, and so is failSwapOn",
	Runtime:          "the container runtime does not answer, or does not fit the kubelet",
	Certificate:      "the kubelet's credential has expired, or does not work",
	Checkpoint:       "the kubelet may not start on one of its checkpoints",
	Workload:         "pods run on the node, and may be affected",
	Drain:            "the node could not be drained or uncordoned",
	UnmanagedPod:     "the drain would delete a pod that has no controller",
	LocalData:        "the drain would delete the data of an emptyDir",
	PendingSnapshot:  "the next boot uses an OS snapshot that would lose the selection",
	FailedBefore:     "a switch to this kubelet has failed before",
	Rollback:         "a rollback may not be possible",
	Start:            "the kubelet fails at startup",
	Unverified:       "something could not be read, and so is not verified",
	Unstable:         "the kubelet keeps exiting",
	PodRejected:      "the kubelet would reject a running pod",
	PodRestart:       "the kubelet would restart containers",
	NewPod:           "the kubelet could not start a new pod",
	Allocatable:      "the Node's allocatable would shrink",
	Eviction:         "the kubelet would evict pods",
	Veto:             "the last OS update was vetoed",
	Unsupported:      "another tool manages this node's kubelet",
	ControlPlane:     "an API server or etcd would restart",
	DroppedSetting:   "kubeadm would drop a kubelet setting that is in effect",
	Kubeadm:          "kubeadm is missing, can't make this upgrade, or failed",
	Manifest:         "kubeadm would drop or change a setting of a static pod, or another file shadows its manifest",
	Component:        "a component of the control plane would not start, or is not ready",
	Addon:            "kubeadm would reset an object of the cluster, or create it again",
	Etcd:             "etcd can't be backed up, has an alarm, or advises against this upgrade",
	RemovedAPI:       "a client has used an API that the target no longer serves",
	DisruptionBudget: "a disruption budget would block the drain",
	Script:           "one of the site's scripts has failed, or is not safe to run",
	Signature:        "the signature of a download is wrong or missing",
}
