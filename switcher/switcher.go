package switcher

import (
	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

type (
	// Options are what a caller chooses. The zero value works on the running system.
	Options = engine.Options
	// Minor is a release line, such as 1.33. The zero value means none.
	Minor = version.Minor
	// Server is an API server.
	Server = version.Server
	// Finding is one fact that an operator should know, and what to do about it.
	Finding = finding.Finding
	// Listing is the installed kubelets, in version order.
	Listing = status.Listing
	// Kubelet is one installed binary.
	Kubelet = status.Kubelet
	// Report is the state of a node.
	Report = status.Report
	// UnderWay is a switch that has not ended.
	UnderWay = status.UnderWay
	// Verdict holds the results of a switch's checks, and what the switch would do.
	Verdict = plan.Verdict
	// Result describes how a switch ended.
	Result = engine.Result
	// Entry is a switch as the history records it.
	Entry = state.Entry
	// Pods says what a switch does to the running pods.
	Pods = state.Pods
	// Harmed is a pod that a switch has harmed, or would harm.
	Harmed = state.Harmed
	// Difference is a setting that has changed since the last good configuration.
	Difference = launch.Difference
	// Restored is a file that was restored from the last good configuration.
	Restored = state.Restored
	// Amounts are a resource's quantity before and after a switch.
	Amounts = state.Amounts
	// Outcome is how a switch ended.
	Outcome = state.Outcome
	// Installation is what Install or Uninstall did.
	Installation = install.Installation
	// Error says why a verb could not run. Nothing has changed.
	Error = engine.Error
)

// The outcomes.
const (
	Switched   = state.Switched
	Unchanged  = state.Unchanged
	Selected   = state.Selected
	Refused    = state.Refused
	RolledBack = state.RolledBack
	Failed     = state.Failed
)

// IgnorableIDs returns the ids of the findings that Options.Ignore has an effect on.
func IgnorableIDs() (ids []string) {
	for _, id := range finding.IDs {
		if id.Ignorable() {
			ids = append(ids, string(id))
		}
	}
	return ids
}

// AsError converts any error of this package to an Error with the matching ID, and hides credentials in its message.
func AsError(err error) *Error {
	e := engine.AsError(err)
	return &Error{ID: e.ID, Message: secret.Hide(e.Message)}
}

// Printable escapes every character that could move a terminal's cursor, or reorder its text. Results hold raw text from
// files, kubelets and the cluster, so pass it through Printable before showing it.
func Printable(text string) string { return finding.Printable(text) }

// Metrics is a report in Prometheus's text format.
func Metrics(r Report) string { return status.Metrics(r) }
