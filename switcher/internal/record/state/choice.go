package state

import (
	"bytes"
	"encoding/json"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// The triggers in the history that other code depends on.
const (
	UseTrigger      = "use"
	RollbackTrigger = "rollback"
	// UpgradeTrigger is the switch of an upgrade, and KubeadmTrigger is kubeadm's step before it.
	UpgradeTrigger = "upgrade"
	KubeadmTrigger = "kubeadm"
	// StartTrigger is a start of the unit that found a new kubelet or new arguments.
	StartTrigger = "start"
	ResetTrigger = "reset"
	// BootTrigger, UpdateTrigger and ApplyTrigger are a boot, a package, and an OS snapshot that was applied without a boot.
	BootTrigger   = "boot"
	UpdateTrigger = "update"
	ApplyTrigger  = "apply"
	// RestartTrigger is the command of that name.
	RestartTrigger = "restart"
)

// IsChoice reports whether a trigger is an operator's choice of a kubelet.
func IsChoice(trigger string) bool {
	return trigger == UseTrigger || trigger == RollbackTrigger || trigger == UpgradeTrigger
}

// Choice is what the selection alone does not say about the kubelet that is wanted. It is in /etc, so that an OS rollback reverts
// the two together.
type Choice struct {
	Format int `json:"format"`
	// Selected is the selection that the rest is about. Any other has been made by hand since.
	Selected version.Build `json:"selected"`
	// Wanted is a selection that was held back, and that Selected stands in for.
	Wanted version.Build `json:"wanted,omitzero"`
	// Chosen means that an operator has preferred Selected to the distribution's kubelet of that time.
	Chosen bool `json:"chosen,omitempty"`
	// Declined names the files of the distribution's that an operator has skipped.
	Declined []string `json:"declined,omitempty"`
}

// Choice returns the zero value if none can be read.
func (s Store) Choice() (c Choice) {
	if data, _ := s.Roots.Read(paths.Choice); json.Unmarshal(data, &c) != nil || c.Format > Format {
		return Choice{}
	}
	return c
}

// SaveChoice writes nothing if that is the stored one.
func (s Store) SaveChoice(c Choice) error {
	c.Format = Format
	data, err := json.Marshal(c)
	if old, _ := s.Roots.Read(paths.Choice); err != nil || bytes.Equal(bytes.TrimSpace(old), data) {
		return err
	}
	return s.write(paths.Choice, func(path string) error { return atomicfile.Write(path, append(data, '\n'), 0o644) })
}

// ForgetCluster removes all that is stored about the cluster that the node has left. The history stays.
func (s Store) ForgetCluster(st *State) error {
	for _, file := range []string{startFile, goodFile, upgradeFile} {
		if err := s.write(file, atomicfile.Remove); err != nil {
			return err
		}
	}
	*st = State{Snapshot: st.Snapshot}
	return s.Save(st)
}
