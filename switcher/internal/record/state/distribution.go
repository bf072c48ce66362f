package state

import (
	"cmp"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/atomicfile"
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
)

// IsChoice reports whether a trigger is an operator's choice of a kubelet.
func IsChoice(trigger string) bool {
	return trigger == UseTrigger || trigger == RollbackTrigger || trigger == UpgradeTrigger
}

// HeldBack is why a start of the unit stayed on the previous kubelet or on the previous arguments.
type HeldBack struct {
	// Kubelet is the version of the distribution's kubelet. It is empty if only the unit's arguments had changed.
	Kubelet string          `json:"kubelet,omitempty"`
	Time    time.Time       `json:"time"`
	Cause   finding.Finding `json:"cause"`
	// Public is the form of Cause that is safe to publish.
	Public string `json:"public"`
}

func (st *State) concludeDistribution(r *Record) {
	switch {
	case r.Outcome == Switched || r.Outcome == Selected:
		st.Distribution = cmp.Or(r.Distribution, st.Distribution)
		if st.HeldBack != nil && (r.Distribution != "" || r.Reload && st.HeldBack.Kubelet == "") {
			st.HeldBack = nil
		}
	case r.AtStart:
		st.HeldBack = &HeldBack{r.Distribution, r.Time, finding.Start.Error(r.Error), r.PublicError}
	}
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
