package state

import (
	"encoding/json"
	"fmt"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
)

const upgradeFile = paths.State + "/upgrade.json"

// Upgrade is the last run of kubeadm's step. It is saved before kubeadm starts, and again when kubeadm has succeeded.
type Upgrade struct {
	Format int `json:"format"`
	// Cluster is the version of the control plane that the step is for.
	Cluster string `json:"cluster"`
	Apply   bool   `json:"apply,omitempty"`
	// Before holds the kubelet's files from before the step, with nil for a missing one. It is empty once the step has ended.
	Before map[string][]byte `json:"before,omitempty"`
	// Written holds the kubelet's files as kubeadm left them, when it last succeeded. Done means that this was for Cluster.
	Written map[string][]byte `json:"written,omitempty"`
	Done    bool              `json:"done,omitempty"`
	// Failure is set if the step has failed. Its fingerprint is of what kubeadm was given.
	Failure *Failure `json:"failure,omitempty"`
	// Snapshot is the snapshot of etcd from before the first attempt at this step.
	Snapshot string `json:"snapshot,omitempty"`
	// EtcdCopies are the copies of etcd that kubeadm has made in steps that kubelet-switch ran, the oldest first.
	EtcdCopies []string `json:"etcdCopies,omitempty"`
}

// KubeadmStep describes kubeadm's step of an upgrade.
type KubeadmStep struct {
	// Role is worker or control-plane.
	Role    string   `json:"role"`
	Command []string `json:"command"`
	// Version is that of kubeadm.
	Version string    `json:"version"`
	State   StepState `json:"state"`
	// Settings are the kubelet's settings that the step changes.
	Settings []Setting `json:"settings"`
	// ControlPlane is what the step changes in the static pods and the add-ons, other than the operator's edits.
	ControlPlane []ObjectChange `json:"controlPlane,omitempty"`
	// Snapshot is the file with the snapshot of etcd from before this step.
	Snapshot string `json:"snapshot,omitempty"`
	// Backups are the folders that kubeadm has made in this step.
	Backups []string `json:"backups,omitempty"`
}

// ObjectChange is a change of a static pod or of an object of the cluster.
type ObjectChange struct {
	Object string `json:"object"`
	launch.Difference
}

// StepState says what has become of kubeadm's step.
type StepState string

const (
	StepPlanned    StepState = "planned"
	StepDone       StepState = "done"
	StepDoneBefore StepState = "done-before"
	StepFailed     StepState = "failed"
)

// Setting is a setting that kubeadm changes. Local means that it was set on this node, and Kept that it stays in effect.
type Setting struct {
	launch.Difference
	Local bool `json:"local"`
	Kept  bool `json:"kept"`
}

// Upgrade returns the last run of kubeadm's step. A damaged record counts as none, since the step can be repeated.
func (s Store) Upgrade() (Upgrade, error) {
	var u Upgrade
	data, err := s.read(upgradeFile)
	parseErr := json.Unmarshal(data, &u)
	if u.Format > Format {
		return Upgrade{}, fmt.Errorf("%s has format %d, and this kubelet-switch knows only %d", upgradeFile, u.Format, Format)
	}
	if parseErr != nil {
		u = Upgrade{}
	}
	return u, err
}

func (s Store) SaveUpgrade(u Upgrade) error {
	u.Format = Format
	data, err := json.Marshal(u)
	if err != nil {
		return err
	}
	return s.write(upgradeFile, func(path string) error { return atomicfile.Write(path, append(data, '\n'), 0o600) })
}
