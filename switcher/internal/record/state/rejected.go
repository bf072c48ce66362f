package state

import (
	"maps"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/version"
)

// maxRejected is more than the generations that a node can want at one time.
const maxRejected = 8

// Rejection is why a generation did not come to run. A generation is a kubelet with its arguments and its configuration.
type Rejection struct {
	// Generation is a digest. It is empty if an earlier release recorded only Kubelet.
	Generation string `json:"generation"`
	// Kubelet is the version that the target reports.
	Kubelet string          `json:"kubelet,omitempty"`
	Time    time.Time       `json:"time"`
	Cause   finding.Finding `json:"cause"`
	// Public is the form of Cause that is safe to publish.
	Public string `json:"public"`
	// Failed means that it was started, and was to blame. Unrepaired means that the kubelet from before failed as well.
	Failed     bool `json:"failed,omitempty"`
	Unrepaired bool `json:"unrepaired,omitempty"`
	// Servers are the versions of the API servers, and Boot is the id of the boot, at that time.
	Servers string `json:"servers,omitempty"`
	Boot    string `json:"boot,omitempty"`
	// Repeats counts the later tries that ended in the same way.
	Repeats int `json:"repeats,omitempty"`
}

// Rejection returns that of a generation, or nil.
func (st *State) Rejection(generation string) *Rejection {
	if i := slices.IndexFunc(st.Rejected, func(r Rejection) bool { return r.Generation == generation }); i >= 0 {
		return &st.Rejected[i]
	}
	return nil
}

// Reject replaces the generation's earlier rejection.
func (st *State) Reject(r Rejection) {
	if old := st.Rejection(r.Generation); old != nil {
		r.Repeats = old.Repeats + 1
	}
	st.Forgive(r.Generation)
	st.Rejected = append(st.Rejected[max(0, len(st.Rejected)+1-maxRejected):], r)
}

// Forgive deletes a generation's rejection, and one that an earlier release has made.
func (st *State) Forgive(generation string) {
	st.Rejected = slices.DeleteFunc(st.Rejected, func(r Rejection) bool { return r.Generation == generation || r.Generation == "" })
}

// rejectTarget records a switch that was undone. One whose target was not to blame counts only if nobody asked for it, so that it
// is not repeated at once.
func (st *State) rejectTarget(r *Record) {
	failed := r.Outcome != Refused && r.Fault == TargetFault && !r.UndoBlocked
	if r.Fingerprint == "" || r.Stopped || !failed && !r.Automatic {
		return
	}
	rejection := Rejection{
		Generation: r.Fingerprint, Kubelet: r.Version, Time: r.Time, Cause: finding.Start.Error(r.Error), Public: r.PublicError,
		Failed: failed, Unrepaired: failed && r.Outcome == Failed, Boot: r.Boot,
	}
	if old := st.Rejection(r.Fingerprint); old != nil && old.Failed && !r.Automatic { // later failures may be consequences of the first
		rejection.Time, rejection.Cause, rejection.Public = old.Time, old.Cause, old.Public
	}
	st.Reject(rejection)
}

// earlierRejections are the fields in which releases up to 0.2.0 stored rejections.
type earlierRejections struct {
	Failures map[version.Minor]Failure `json:"failures"`
	HeldBack *Rejection                `json:"heldBack"`
}

func (e earlierRejections) migrated() (all []Rejection) {
	for _, minor := range slices.SortedFunc(maps.Keys(e.Failures), version.Minor.Compare) {
		f := e.Failures[minor]
		all = append(all, Rejection{Generation: f.Fingerprint, Time: f.Time, Cause: finding.Start.Error(f.Reason), Public: "it failed", Failed: true})
	}
	if e.HeldBack != nil {
		all = append(all, *e.HeldBack)
	}
	return all
}
