package state

import (
	"log/slog"
	"slices"
)

// Phase is how far a switch has come. It is saved before the phase's work begins.
type Phase string

const (
	Checking  Phase = "checking"  // nothing is saved yet
	Prepared  Phase = "prepared"  // the plan is saved; next the files are staged and the node is drained
	Drained   Phase = "drained"   // next the files are written
	Written   Phase = "written"   // next the kubelet is restarted
	Verifying Phase = "verifying" // the target has been started
	Undoing   Phase = "undoing"   // the files are reverted, and the previous kubelet is started
	Restoring Phase = "restoring" // the previous kubelet fails too, so its last good configuration is restored
	Ended     Phase = "ended"     // Record.Outcome says how
)

// IsUndo reports whether the phase is one of those that undo a switch.
func (p Phase) IsUndo() bool { return p == Undoing || p == Restoring }

// Outcome is how a switch ended.
type Outcome string

const (
	Switched   Outcome = "switched"
	Unchanged  Outcome = "unchanged"
	Selected   Outcome = "selected" // written, and not started
	Refused    Outcome = "refused"
	RolledBack Outcome = "rolled-back"
	Failed     Outcome = "failed" // the undo failed too
	// Upgraded is the outcome of kubeadm's step, and of an upgrade that stops after it. No switch ends so.
	Upgraded Outcome = "upgraded"
)

// Transitions lists a switch's phases and outcomes. After a kill or a power cut, a switch resumes in its saved phase. Each
// phase can lead to Failed, the outcome of a switch that was interrupted too many times.
var Transitions = map[Phase][]Phase{
	Checking:  {Prepared, Phase(Unchanged), Phase(Refused)},
	Prepared:  {Drained, Undoing, Phase(Refused), Phase(Failed)},
	Drained:   {Written, Undoing, Phase(Selected), Phase(Failed)},
	Written:   {Verifying, Undoing, Phase(Switched), Phase(Failed)},
	Verifying: {Written, Undoing, Phase(Switched), Phase(Failed)},
	Undoing:   {Restoring, Phase(RolledBack), Phase(Switched), Phase(Failed)},
	Restoring: {Phase(RolledBack), Phase(Switched), Phase(Failed)},
}

// LogTransition logs one of a switch. One that is not listed is a bug, and is logged as an error, which fails a test.
// It is not refused: on a real node, stopping halfway would do more harm than going on.
func LogTransition(log *slog.Logger, from, to Phase) {
	switch {
	case from == to:
	case slices.Contains(Transitions[from], to):
		log.Info("switch state", "from", from, "to", to)
	default:
		log.Error("unexpected switch state", "from", from, "to", to)
	}
}
