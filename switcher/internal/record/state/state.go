// Package state keeps what must outlive a process and a boot: the switch under way, the last proven
// selection, and the history. A later release opens all of it; an earlier one refuses what it can't.
package state

import (
	"cmp"
	"io/fs"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/version"
)

// Format is the version of state.json and of each line of history.jsonl.
const Format = 1

// State is state.json.
type State struct {
	Format int `json:"format"`
	// Current is the switch under way.
	Current *Record `json:"current,omitempty"`
	// Last is the last switch that got past its checks, and has ended.
	Last *Record `json:"last,omitempty"`
	// Reversible is the last successful switch, which rollback reverses.
	Reversible *Record  `json:"reversible,omitempty"`
	Verified   Verified `json:"proven,omitzero"`
	// Failures are the switches that were undone, by target.
	Failures map[version.Minor]Failure `json:"failures,omitempty"`
	// Cordoned means that a cordon of ours may still stand.
	Cordoned bool `json:"cordoned,omitempty"`
	// Snapshot is the newest OS snapshot on which a kubelet has run, or none was meant to.
	Snapshot uint64 `json:"snapshot,omitempty"`
}

// NeedsRepair reports whether the last switch failed, and its undo too.
func (st *State) NeedsRepair() bool { return st.Last != nil && st.Last.Outcome == Failed }

// Verified is the last kubelet that was seen to run well.
type Verified struct {
	Minor   version.Minor `json:"minor"`
	Version string        `json:"version"`
}

// Failure is why a target was undone, and a digest of its binary, arguments and configuration then.
type Failure struct {
	Fingerprint string    `json:"fingerprint"`
	Time        time.Time `json:"time"`
	Reason      string    `json:"reason"`
}

// Entry is a switch as the history tells it.
type Entry struct {
	ID      string        `json:"id"`
	Time    time.Time     `json:"time"`
	User    string        `json:"user"`
	Trigger string        `json:"trigger"`
	From    version.Minor `json:"from"`
	To      version.Minor `json:"to"`
	Outcome Outcome       `json:"outcome"`
	Ignored []finding.ID  `json:"ignored"`
	Error   string        `json:"error"`
	// FromPin and Pin are the full versions of From and To, if those are stored builds.
	FromPin string `json:"fromPin,omitempty"`
	Pin     string `json:"pin,omitempty"`
	// Cause says why nobody was asked: what was wrong with the selected kubelet.
	Cause string `json:"cause,omitempty"`
	// Fixes are what --fix changed, and Evicted the pods that the drain removed.
	Fixes   []string `json:"fixes,omitempty"`
	Evicted []string `json:"evicted,omitempty"`
	// Restored are the files that were taken back to the last good configuration.
	Restored []Restored `json:"restored,omitempty"`
	// Pods is nil if no kubelet was restarted, or the runtime could not tell.
	Pods *Pods `json:"pods,omitempty"`
	// Allocatable holds the Node's resources that changed.
	Allocatable map[string]Amounts `json:"allocatable,omitempty"`
}

// Origin and Target are the builds that a switch is from and to.
func (e Entry) Origin() version.Build { return version.Build{Minor: e.From, Pin: e.FromPin} }
func (e Entry) Target() version.Build { return version.Build{Minor: e.To, Pin: e.Pin} }

// Record is a switch, with all that it takes to finish or undo it after a crash.
type Record struct {
	Entry
	Phase    Phase             `json:"phase"`
	Findings []finding.Finding `json:"findings"`
	// PublicError and PublicCause are Error and Cause in words that may leave the node: see finding.Finding.Public.
	PublicError string `json:"publicError,omitempty"`
	PublicCause string `json:"publicCause,omitempty"`
	// Wordings are for those of Findings that tell of a change.
	Wordings []Wording `json:"wordings,omitempty"`
	Changes  []Change  `json:"changes"`
	// Unwritten are the paths of the changes that had not been made when the switch turned round.
	Unwritten []string `json:"unwritten,omitempty"`
	// LastGoodChanges gives the old kubelet its last good files. It is set once the undo has come to that.
	LastGoodChanges []Change `json:"lastResort,omitempty"`
	// Edited means that the kubelet which ran before had started with other settings than the target gets.
	Edited bool `json:"edited,omitempty"`
	// Back is the kubelet that an undo goes to.
	Back    version.Minor `json:"back,omitzero"`
	BackPin string        `json:"backPin,omitempty"`
	// FromVersion names the copy that a rollback takes if From's package is gone.
	FromVersion string `json:"fromVersion,omitempty"`
	// Fix means that --fix was given.
	Fix bool `json:"fix,omitempty"`
	// Fixed means that Changes hold more than the selection.
	Fixed bool `json:"fixed,omitempty"`
	// Kubeconfig is the credential for the drain, and for telling the cluster.
	Kubeconfig string `json:"kubeconfig,omitempty"`

	// Restart is false if the switch only selects.
	Restart bool `json:"restart"`
	// Started means that the boot, not we, started the target.
	Started bool          `json:"started,omitempty"`
	Timeout time.Duration `json:"timeout"`
	Soak    time.Duration `json:"soak,omitempty"`
	Drain   *Drain        `json:"drain,omitempty"`
	Expect  Expect        `json:"expect"`
	// Version is the target's; Fingerprint is as in Failure.
	Version     string `json:"version"`
	Fingerprint string `json:"fingerprint,omitempty"`

	Checkpoints Checkpoints `json:"checkpoints,omitzero"`

	// Original is the unit's invocation before the switch, and Failed that of the target that failed.
	Original string `json:"original,omitempty"`
	Failed   string `json:"failed,omitempty"`
	// Boot is the boot in which the switch began.
	Boot    string `json:"boot,omitempty"`
	Resumes int    `json:"resumes,omitempty"`
	// Fault says what made the switch fail, if it did.
	Fault Fault `json:"-"`
	// Explained means that Error holds the target's own last error.
	Explained bool `json:"explained,omitempty"`
	// Acknowledged means that the operator has since selected this kubelet, which clears a fallback or restore notice.
	Acknowledged bool `json:"accepted,omitempty"`
	// Runs is the kubelet that was verified in the end.
	Runs Verified `json:"runs,omitzero"`
}

// RollbackTarget is the kubelet that an undo starts.
func (r *Record) RollbackTarget() version.Build {
	return cmp.Or(version.Build{Minor: r.Back, Pin: r.BackPin}, r.Origin())
}

// Drain says which pods may be evicted.
type Drain struct {
	Unmanaged bool `json:"unmanaged"` // those with no controller too
	LocalData bool `json:"localData"` // those with an emptyDir too
	// Server is the oldest API server, if that is known.
	Server version.Minor `json:"server"`
	// Spare is the UID of the pod that has asked for the switch.
	Spare string `json:"spare,omitempty"`
}

// Change is one file's part in a switch. A nil content means that there is no file.
type Change struct {
	Path   string `json:"path"`
	Before []byte `json:"before"`
	After  []byte `json:"after"`
	// Undo is Before, but selects the kubelet that was running: what the file said may be the very fault.
	Undo []byte `json:"undo"`
	// Aside is where Before is kept for good, if it is another's edit that the change takes back.
	Aside string `json:"aside,omitempty"`
	// Mode is for a file that the change makes. Zero means 0644.
	Mode fs.FileMode `json:"mode,omitempty"`
}

// Checkpoints are the kubelet's own state files, by path. A newer kubelet may rewrite them so that an
// older can't start.
type Checkpoints struct {
	Dir string `json:"dir"`
	// Saved is what they held before the switch, and Workload a digest of the pods and configuration then.
	Saved    map[string][]byte `json:"saved,omitempty"`
	Workload string            `json:"workload,omitempty"`
	// Replace is what the target gets in their place; nil sets one aside.
	Replace map[string][]byte `json:"replace,omitempty"`
	// SetAside allows setting aside one that the target dies on.
	SetAside bool `json:"setAside,omitempty"`
}

// Fit reports whether Saved still tells the truth, given a digest of the pods and configuration now.
func (c Checkpoints) Fit(workload string) bool { return workload != "" && workload == c.Workload }

// Expect is what a kubelet must show, beyond staying up.
type Expect struct {
	Healthz string `json:"healthz,omitempty"` // a URL
	// Kubeconfig is set if the Node must show the kubelet's version.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Ready      bool   `json:"ready,omitempty"`
	// Heartbeat is the Node's from before the switch, which proves nothing.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	Socket    string    `json:"socket,omitempty"`
	// StaticContainers must run, by the word of the runtime at Socket.
	StaticContainers []string `json:"staticContainers,omitempty"`
	// Containers are all that ran before the restart. It is nil if that is not known.
	Containers []Container `json:"containers,omitzero"`
	// Replaced are the pods that are expected to restart, so an old container of theirs proves nothing at first.
	Replaced []string `json:"replaced,omitempty"`
	// Foreseen are the containers that the target stopped in its full rehearsal, and whether it starts each again.
	Foreseen map[string]bool `json:"foreseen,omitempty"`
	// Allocatable is the Node's from before the switch.
	Allocatable map[string]string `json:"allocatable,omitempty"`
	// NodeUnknown means that the Node could not be read before, so a kubelet may pass without it.
	NodeUnknown bool `json:"nodeUnknown,omitempty"`
}

// Conclude ends the switch under way, and keeps what it has taught.
func (st *State) Conclude() {
	r := st.Current
	st.Current, st.Last = nil, r
	r.Expect.Containers, r.Expect.Replaced, r.Expect.Foreseen = nil, nil, nil // large, and of no more use
	if r.Runs.Version != "" && (r.Outcome == Switched || r.Outcome == RolledBack) {
		st.Verified = r.Runs
	}
	// The boot only tries a selection that was made before, unless it has found a patch update.
	earlier := st.Reversible
	confirms := r.Started && earlier != nil && earlier.To == r.To && (r.From != r.To || r.Origin() == r.Target() || earlier.Version == r.Version)
	switch r.Outcome {
	case Switched, Selected:
		if r.Outcome == Switched {
			delete(st.Failures, r.To)
		}
		// A restart on a patch update has nothing to reverse if no copy of the old binary was kept.
		if !r.From.IsZero() && !confirms && (r.Origin() != r.Target() || r.Fixed) {
			st.Reversible = r
		}
	case RolledBack, Failed:
		if confirms {
			st.Reversible = nil
		}
		// The first reason is the one to keep: later ones may be its consequences.
		if r.Fault != OutsideFault && r.Fingerprint != "" && st.Failures[r.To].Fingerprint != r.Fingerprint {
			if st.Failures == nil {
				st.Failures = map[version.Minor]Failure{}
			}
			st.Failures[r.To] = Failure{r.Fingerprint, r.Time, r.Error}
		}
	}
}
