// Package state stores what must survive a crash or a reboot: the switch in progress, the last verified kubelet, the last
// good configurations and the history. It also defines the node's lock and the state transitions. A later release reads
// all stored files; an earlier one refuses a format that it doesn't know.
package state

import (
	"cmp"
	"encoding/json"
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
	// Current is the switch in progress.
	Current *Record `json:"current,omitempty"`
	// Last is the last switch that passed its checks and has ended.
	Last *Record `json:"last,omitempty"`
	// Reversible is the last successful switch, which rollback reverses.
	Reversible *Record  `json:"reversible,omitempty"`
	Verified   Verified `json:"proven,omitzero"`
	// Rejected has the newest last.
	Rejected []Rejection `json:"rejected,omitempty"`
	// Cordoned means that the node may still be cordoned by kubelet-switch.
	Cordoned bool `json:"cordoned,omitempty"`
	// Snapshot is the newest OS snapshot on which a kubelet has run, or on which none was meant to run.
	Snapshot uint64 `json:"snapshot,omitempty"`
	// Distribution is what release 0.2.0 stored in place of a Choice: the version that the distribution's only kubelet had when the
	// selection was last decided.
	Distribution string `json:"distribution,omitempty"`
}

// NeedsRepair reports whether the last switch failed, and its undo too.
func (st *State) NeedsRepair() bool { return st.Last != nil && st.Last.Outcome == Failed }

// Verified is the last kubelet that was verified as healthy.
type Verified struct {
	Minor   version.Minor `json:"minor"`
	Version string        `json:"version"`
	// Pin is its name in the store, if that is not its version.
	Pin string `json:"pin,omitempty"`
	// Modified is its file's time, in seconds.
	Modified int64 `json:"modified,omitempty"`
}

// Stored is the build of its copy in the store.
func (v Verified) Stored() version.Build { return version.Pinned(cmp.Or(v.Pin, v.Version)) }

// Failure records why a step failed, with a digest of all that it depended on.
type Failure struct {
	Fingerprint string    `json:"fingerprint"`
	Time        time.Time `json:"time"`
	Reason      string    `json:"reason"`
}

// Entry is a switch as the history records it.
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
	// Details are the lines below a short Error.
	Details string `json:"details,omitempty"`
	// FromPin and Pin are the full versions of From and To, if those are stored builds.
	FromPin string `json:"fromPin,omitempty"`
	Pin     string `json:"pin,omitempty"`
	// Proof is signature or checksum if the target was downloaded.
	Proof string `json:"proof,omitempty"`
	// Cause is set for an automatic switch, and says what was wrong with the selected kubelet.
	Cause string `json:"cause,omitempty"`
	// Fixes are what --fix changed, and Evicted the pods that the drain removed.
	Fixes   []string `json:"fixes,omitempty"`
	Evicted []string `json:"evicted,omitempty"`
	// Restored are the files that were restored from the last good configuration.
	Restored []Restored `json:"restored,omitempty"`
	// Scripts are the site's scripts that have run.
	Scripts []ScriptRun `json:"scripts,omitempty"`
	// Pods is nil if no kubelet was restarted, or if the runtime could not be queried.
	Pods *Pods `json:"pods,omitempty"`
	// Allocatable holds the Node's resources that changed.
	Allocatable map[string]Amounts `json:"allocatable,omitempty"`
}

// ScriptRun is one run of a script.
type ScriptRun struct {
	Path    string `json:"path"`
	Seconds int    `json:"seconds"`
	// Error is empty if it has succeeded.
	Error string `json:"error,omitempty"`
}

// Origin and Target are the builds that a switch is from and to.
func (e Entry) Origin() version.Build { return version.Build{Minor: e.From, Pin: e.FromPin} }
func (e Entry) Target() version.Build { return version.Build{Minor: e.To, Pin: e.Pin} }

// Record is a switch, with everything that is needed to finish or undo it after a crash.
type Record struct {
	Entry
	Phase    Phase             `json:"phase"`
	Findings []finding.Finding `json:"findings"`
	// PublicError and PublicCause are the forms of Error and Cause that are safe to publish: see finding.Finding.Public.
	PublicError string `json:"publicError,omitempty"`
	PublicCause string `json:"publicCause,omitempty"`
	// Wordings hold the planned and the past-tense form of each finding that describes a change.
	Wordings []Wording `json:"wordings,omitempty"`
	Changes  []Change  `json:"changes"`
	// Unwritten are the paths of the changes that had not been applied when the undo began.
	Unwritten []string `json:"unwritten,omitempty"`
	// LastGoodChanges restore the previous kubelet's last good configuration. They are set once the undo needs them.
	LastGoodChanges []Change `json:"lastResort,omitempty"`
	// Edited means that the target gets different settings from those that the previous kubelet started with.
	Edited bool `json:"edited,omitempty"`
	// Back and BackPin are the rollback target: the kubelet that an undo starts.
	Back    version.Minor `json:"back,omitzero"`
	BackPin string        `json:"backPin,omitempty"`
	// FromVersion names the stored copy that a rollback uses if From's package was removed.
	FromVersion string `json:"fromVersion,omitempty"`
	// Choice is stored if the switch succeeds, or is Automatic.
	Choice *Choice `json:"choice,omitempty"`
	// Automatic means that no operator has asked for the switch.
	Automatic bool `json:"automatic,omitempty"`
	// MayStart means that the unit is stopped because of the switch, or that the operator has asked to start it.
	MayStart bool `json:"mayStart,omitempty"`
	// Stopped means that someone else has stopped the unit, which ends the switch.
	Stopped bool `json:"stopped,omitempty"`
	// UndoBlocked means that the undo failed for a cause other than a kubelet, such as a full disk.
	UndoBlocked bool `json:"undoBlocked,omitempty"`
	// Reload means that systemd must read the unit's files again before each start.
	Reload bool `json:"reload,omitempty"`
	// Fix means that --fix was given.
	Fix bool `json:"fix,omitempty"`
	// Fixed means that Changes hold more than the selection.
	Fixed bool `json:"fixed,omitempty"`
	// Kubeconfig is the credential for the drain, and for reporting to the cluster.
	Kubeconfig string `json:"kubeconfig,omitempty"`

	// Restart is false if the switch only selects.
	Restart bool `json:"restart"`
	// Started means that the boot started the target, so the switch did not have to.
	Started bool `json:"started,omitempty"`
	// AtStart means that the switch is made for a start of the unit that someone else has asked for.
	AtStart bool          `json:"atStart,omitempty"`
	Timeout time.Duration `json:"timeout"`
	Soak    time.Duration `json:"soak,omitempty"`
	Drain   *Drain        `json:"drain,omitempty"`
	// DrainTimeout replaces Timeout for the drain.
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
	// Request is set if the site's scripts run around the switch. The checks are repeated from it, after those before the restart.
	Request json.RawMessage `json:"request,omitempty"`
	Expect  Expect          `json:"expect"`
	// Version is the target's full version. Fingerprint is the digest of its generation.
	Version     string `json:"version"`
	Fingerprint string `json:"fingerprint,omitempty"`

	Checkpoints Checkpoints `json:"checkpoints,omitzero"`

	// Original is the unit's systemd invocation id before the switch. Failed is the one in which the target failed.
	Original string `json:"original,omitempty"`
	Failed   string `json:"failed,omitempty"`
	// Boot is the id of the boot in which the switch began.
	Boot    string `json:"boot,omitempty"`
	Resumes int    `json:"resumes,omitempty"`
	// Fault says what made the switch fail, if it did.
	Fault Fault `json:"-"`
	// Harmful means that the target itself was healthy, and failed by what it did to the pods or the Node.
	Harmful bool `json:"harmful,omitempty"`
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
	Unmanaged bool `json:"unmanaged"` // also evict pods with no controller
	LocalData bool `json:"localData"` // also evict pods with an emptyDir
	// Server is the oldest API server, if that is known.
	Server version.Minor `json:"server"`
	// Spare is the UID of the pod that requested the switch, which is not evicted.
	Spare string `json:"spare,omitempty"`
}

// Change is one file's part in a switch. A nil content means that there is no file.
type Change struct {
	Path   string `json:"path"`
	Before []byte `json:"before"`
	After  []byte `json:"after"`
	// Undo is like Before, but selects the kubelet that was running, because the selection in Before may be the fault.
	Undo []byte `json:"undo"`
	// SaveAs is where Before is saved permanently, if the change reverts someone else's edit.
	SaveAs string `json:"aside,omitempty"`
	// Mode is used if the change creates the file. Zero means 0644.
	Mode fs.FileMode `json:"mode,omitempty"`
}

// Checkpoints are the kubelet's own state files, by path. A newer kubelet may rewrite them so that an
// older can't start.
type Checkpoints struct {
	Dir string `json:"dir"`
	// Saved is their content before the switch, and Workload is a digest of the pods and configuration at that time.
	Saved    map[string][]byte `json:"saved,omitempty"`
	Workload string            `json:"workload,omitempty"`
	// Replace holds the checkpoints to write before the target starts. A nil content sets that checkpoint aside.
	Replace map[string][]byte `json:"replace,omitempty"`
	// SetAside allows setting aside a checkpoint that the target fails on.
	SetAside bool `json:"setAside,omitempty"`
}

// Fit reports whether Saved is still valid, given a digest of the current pods and configuration.
func (c Checkpoints) Fit(workload string) bool { return workload != "" && workload == c.Workload }

// Expect lists the conditions that a kubelet must meet, besides staying up.
type Expect struct {
	Healthz string `json:"healthz,omitempty"` // a URL
	// Kubeconfig is set if the Node must show the kubelet's version.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Ready      bool   `json:"ready,omitempty"`
	// Heartbeat is the Node's heartbeat from before the switch. Only a different one can come from the new kubelet.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	Socket    string    `json:"socket,omitempty"`
	// StaticContainers must be running, according to the runtime at Socket.
	StaticContainers []string `json:"staticContainers,omitempty"`
	// Containers are all the containers that ran before the restart. It is nil if they are not known.
	Containers []Container `json:"containers,omitzero"`
	// Replaced are the pods that are expected to restart, so their old containers don't count as kept at first.
	Replaced []string `json:"replaced,omitempty"`
	// PredictedStops are the containers that the target stopped in its full rehearsal, and whether it restarted each one.
	PredictedStops map[string]bool `json:"foreseen,omitempty"`
	// Allocatable is the Node's allocatable resources before the switch.
	Allocatable map[string]string `json:"allocatable,omitempty"`
	// NodeUnknown means that the Node could not be read before the switch, so a kubelet may pass without it.
	NodeUnknown bool `json:"nodeUnknown,omitempty"`

	// Pods must be no worse off afterwards. They are keyed by namespace/name. It is nil if the cluster could not list
	// them, or if the kubelet was down, since their statuses are stale then.
	Pods map[string]Pod `json:"pods,omitzero"`
	// Pressure has the Node's pressure conditions before the switch. It counts only with Pods.
	Pressure []string `json:"pressure,omitempty"`
	// Tolerated are the findings that the operator has ignored. The harm that they describe causes no undo.
	Tolerated []finding.ID `json:"tolerated,omitempty"`
	// TLS is the address of the kubelet's port, if a handshake with the previous kubelet succeeded.
	TLS string `json:"tls,omitempty"`
	// Admits means that every source of pods is there, so the kubelet must show that it has admitted them.
	Admits bool `json:"admits,omitempty"`
	// Manifests are the staticPodPaths from before and after. A static pod with a manifest in neither was removed.
	Manifests []string `json:"manifests,omitempty"`
}

// Conclude moves the current switch to Last, and updates Verified, Reversible and Rejected from its outcome.
func (st *State) Conclude() {
	r := st.Current
	st.Current, st.Last = nil, r
	r.Expect.Containers, r.Expect.Replaced, r.Expect.PredictedStops, r.Expect.Pods = nil, nil, nil, nil // large, and no longer needed
	if r.Runs.Version != "" && (r.Outcome == Switched || r.Outcome == RolledBack) {
		st.Verified = r.Runs
	}
	// A boot only confirms the selection of an earlier switch, unless it has found a patch update.
	earlier := st.Reversible
	confirms := r.Started && earlier != nil && earlier.To == r.To && (r.From != r.To || r.Origin() == r.Target() || earlier.Version == r.Version)
	switch r.Outcome {
	case Switched, Selected:
		if r.Outcome == Switched {
			st.Forgive(r.Fingerprint)
		}
		// A restart on a patch update has nothing to reverse if no copy of the old binary was kept.
		if !r.From.IsZero() && !confirms && (r.Origin() != r.Target() || r.Fixed) {
			st.Reversible = r
		}
	case RolledBack, Failed:
		if confirms {
			st.Reversible = nil
		}
		st.rejectTarget(r)
	case Refused: // by the drain, or by a file that could not be written
		st.rejectTarget(r)
	}
}
