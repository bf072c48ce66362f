package state

// Fault says what made a switch fail.
type Fault int

const (
	// TargetFault is the target kubelet or its configuration. It is also the value while nothing has failed.
	TargetFault Fault = 0
	// OutsideFault is an interruption, a missing runtime or someone else's action. The target is not blamed for it.
	OutsideFault Fault = 1 << 0
	// DiskFault is a file that could not be written, before anything had changed.
	DiskFault Fault = 1 << 1
	// PermissionFault is a DiskFault for lack of permission.
	PermissionFault = DiskFault | deniedBit

	deniedBit Fault = 1 << 2
)

// CouldNotBegin reports whether the switch ended on a write error before it changed anything.
func (f Fault) CouldNotBegin() bool { return f&DiskFault != 0 }

// Notice is what status must say about the last switch.
type Notice int

const (
	NoNotice Notice = iota
	// RestoreNotice means that the last good configuration has replaced the operator's edit.
	RestoreNotice
	// FailureNotice means that the target failed.
	FailureNotice
	// FallbackNotice means that the switch was automatic, because the selected kubelet could not run.
	FallbackNotice
)

// Notice returns the notice for a switch that has ended. A nil record has none.
func (r *Record) Notice() Notice {
	switch {
	case r == nil:
	case r.Outcome == RolledBack && len(r.Restored) > 0:
		if !r.Acknowledged {
			return RestoreNotice
		}
	case (r.Outcome == RolledBack || r.Outcome == Failed) && r.Fault != OutsideFault:
		return FailureNotice
	case r.Cause != "" && !r.Acknowledged:
		return FallbackNotice
	}
	return NoNotice
}

// Unrequested reports whether a switch changed the kubelet or a file in a way that the operator did not ask for.
func (r *Record) Unrequested() bool { return r != nil && (r.Cause != "" || len(r.Restored) > 0) }
