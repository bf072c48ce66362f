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

// Boot is how far the verification of a boot has come.
type Boot string

const (
	BootWaiting     Boot = "waiting"      // for the container runtime and the network
	BootResuming    Boot = "resuming"     // an interrupted switch, if there is one
	BootChecking    Boot = "checking"     // whether the kubelet and its files are the verified ones
	BootVerifying   Boot = "verifying"    // a switch to the kubelet that the boot has started
	BootFallingBack Boot = "falling-back" // a switch to another kubelet
	BootUnchanged   Boot = "unchanged"    // nothing needed verifying, or no kubelet is meant to run
	BootVerified    Boot = "verified"
	BootRolledBack  Boot = "rolled-back"
	BootFellBack    Boot = "fell-back"
	BootNoKubelet   Boot = "no-kubelet"
)

// Update is how far the reaction to a package transaction has come. Its last value is the outcome.
type Update string

const (
	UpdateEnded      Update = "ended"      // the package manager is done, and the selection was held meanwhile
	UpdateReselected Update = "reselected" // a package changed the selection despite the hold, and that was reverted
	UpdateReplaced   Update = "replaced"   // the selected kubelet was removed; a switch to its copy or another has begun
	UpdateNoKubelet  Update = "no-kubelet" // it was removed, and no other passes the checks and runs
	UpdateFollowed   Update = "followed"   // the policy follow has begun a switch
	UpdateUnchanged  Update = "unchanged"
)

// Transitions says which states may follow each state of one procedure.
type Transitions[S ~string] struct {
	Name string
	Next map[S][]S
}

// Switches lists a switch's phases and outcomes. After a kill or a power cut, a switch resumes in its saved phase. Each
// phase can lead to Failed, the outcome of a switch that was interrupted too many times.
var Switches = Transitions[Phase]{"switch", map[Phase][]Phase{
	Checking:  {Prepared, Phase(Unchanged), Phase(Refused)},
	Prepared:  {Drained, Undoing, Phase(Refused), Phase(Failed)},
	Drained:   {Written, Undoing, Phase(Selected), Phase(Failed)},
	Written:   {Verifying, Undoing, Phase(Switched), Phase(Failed)},
	Verifying: {Written, Undoing, Phase(Switched), Phase(Failed)},
	Undoing:   {Restoring, Phase(RolledBack), Phase(Switched), Phase(Failed)},
	Restoring: {Phase(RolledBack), Phase(Switched), Phase(Failed)},
}}

// Boots lists the states of a boot. They are not saved: after a power cut the next boot starts over.
var Boots = Transitions[Boot]{"boot", map[Boot][]Boot{
	BootWaiting:     {BootResuming},
	BootResuming:    {BootChecking},
	BootChecking:    {BootUnchanged, BootVerifying, BootFallingBack},
	BootVerifying:   {BootVerified, BootRolledBack, BootFallingBack, BootNoKubelet},
	BootFallingBack: {BootFellBack, BootNoKubelet},
}}

// Updates has the states of an update on the running system.
var Updates = Transitions[Update]{"update", map[Update][]Update{
	UpdateEnded:      {UpdateUnchanged, UpdateReselected, UpdateReplaced, UpdateNoKubelet, UpdateFollowed},
	UpdateReselected: {UpdateFollowed},
	UpdateReplaced:   {UpdateNoKubelet, UpdateFollowed},
	UpdateNoKubelet:  {UpdateFollowed},
}}

// Log logs one transition. One that is not listed is a bug, and is logged as an error, which fails a test.
// It is not refused: on a real node, stopping halfway would do more harm than going on.
func (t Transitions[S]) Log(log *slog.Logger, from, to S) {
	switch {
	case from == to:
	case slices.Contains(t.Next[from], to):
		log.Info(t.Name+" state", "from", from, "to", to)
	default:
		log.Error("unexpected "+t.Name+" state", "from", from, "to", to)
	}
}

// Tracker holds the current state of a procedure that saves none.
type Tracker[S ~string] struct {
	Now         S
	transitions Transitions[S]
	log         *slog.Logger
}

// Track returns a Tracker that starts in the state first.
func (t Transitions[S]) Track(log *slog.Logger, first S) *Tracker[S] {
	return &Tracker[S]{first, t, log}
}

// Enter moves to the next state.
func (t *Tracker[S]) Enter(next S) {
	t.transitions.Log(t.log, t.Now, next)
	t.Now = next
}
