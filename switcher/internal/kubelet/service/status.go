package service

import (
	"encoding/hex"
	"fmt"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// StableAfter is how long a kubelet must stay up to count as stable.
const StableAfter = 10 * time.Second

// State is the state of the kubelet's unit.
type State string

const (
	Unknown State = "" // systemd was not asked
	Stopped State = "stopped"
	Running State = "running"
	Failing State = "crash-looping"
)

// Status is the kubelet's unit at one moment.
type Status struct {
	State      State
	Invocation string
	// Starting is true while the unit is alive or queued, and has no kubelet yet.
	Starting bool
	// Skipped means that a condition of the unit has kept systemd from starting it.
	Skipped bool
	// Process is the kubelet, if one is running. A crash-looping unit has one only part of the time.
	Process Process
	// Exit says how the last kubelet ended.
	Exit string
	// Restarts counts the automatic restarts of the running unit since the last manual start.
	Restarts int
	// Unasked says why State is Unknown.
	Unasked string
}

// StoppedByHand reports whether the kubelet is not meant to run.
func (s Status) StoppedByHand() bool { return s.State == Stopped && !s.Starting && !s.Skipped }

// Status returns the unit's status, and identifies which of the kubelets it runs.
func (s *Systemd) Status(kubelets binaries.Kubelets) (Status, error) {
	p := &properties{systemd: s, unit: launch.UnitName}
	queued := p.hasJob()
	st := Status{Invocation: hex.EncodeToString(property[[]byte](p, false, "InvocationID"))}
	sub := property[string](p, false, "SubState")
	switch sub {
	case "dead", "":
		st.State, st.Starting = Stopped, queued
		st.Skipped = !property[bool](p, false, "ConditionResult") && property[uint64](p, false, "ConditionTimestampMonotonic") != 0
	case "auto-restart", "auto-restart-queued", "failed", "dead-before-auto-restart", "failed-before-auto-restart":
		const exited = 1 // CLD_EXITED
		how := "signal"
		if property[int32](p, true, "ExecMainCode") == exited {
			how = "exit status"
		}
		st.State, st.Exit = Failing, fmt.Sprintf("%s %d", how, property[int32](p, true, "ExecMainStatus"))
	default:
		st.State = Running
		st.Process = findKubelet(property[string](p, true, "ControlGroup"), int(property[uint32](p, true, "MainPID")), kubelets)
		st.Starting = st.Process.PID == 0
		st.Restarts = int(property[uint32](p, true, "NRestarts"))
		if !st.Process.Stable && st.Restarts > 0 {
			st.State = Failing
		}
	}
	return st, p.err
}
