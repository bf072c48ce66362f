package facts

import (
	"cmp"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/scripts"
	"kubelet-switch/switcher/internal/version"
)

// Node is a node as it was observed.
type Node struct {
	Now      time.Time
	Layout   distro.Names
	Kubelets binaries.Kubelets
	// System is the distribution's kubelet, on a node that has only one. It may be unusable.
	System   binaries.Kubelet
	Selected version.Minor
	// Pin is the version of the selected stored build, if a stored build is selected.
	Pin string
	// Unselected says why Selected is zero.
	Unselected finding.Finding
	// Joined is also true for a standalone kubelet, which has no cluster to wait for.
	Joined bool
	// Definition is the unit, and Launch is what it resolves to with the current files.
	Definition launch.Unit
	Launch     launch.Launch
	// Program is what the unit starts.
	Program launch.Program
	Control distro.Control
	Policy  policy.Policy
	// stored is what Choice is derived from.
	stored state.Choice
	// AtStart means that systemd is about to start the unit, and waits for a decision.
	AtStart bool
	// StaleUnit means that the unit's files have changed since systemd read them.
	StaleUnit bool
	Unit      service.Status
	State     *state.State
	// Files holds each file that a switch may change. A missing file maps to nil.
	Files map[string][]byte
	// SelectionErr says why Files lacks the selection file.
	SelectionErr error
	Cluster      Cluster
	// OwnPod is as in Observer.
	OwnPod string
	// Configuration is empty until ReadGood.
	Configuration

	// These are set only for the running system, and are nil otherwise.
	Host        *host.Facts
	Runtime     *cri.Runtime
	Pending     *distro.Pending
	Scripts     []scripts.Script
	Checkpoints map[string][]byte
	// CheckpointUnknown says why a checkpoint is missing from Checkpoints.
	CheckpointUnknown string
	// PodFolders names the pods that the kubelet has on disk. It is nil if that is not known.
	PodFolders []string
	// Containers are the running containers. ContainersUnknown says why the list is empty, if it was requested.
	Containers        []cri.Container
	ContainersUnknown string
	// ControlPlane is empty until AskControlPlane.
	ControlPlane ControlPlane
	// Signals are the eviction signals that could be measured, by the kubelet's names.
	Signals map[string]headroom.Amount
	// ServesTLS means that a handshake with the running kubelet succeeds. It is false until AskTLS.
	ServesTLS bool
}

// Cluster is what the API servers said.
type Cluster struct {
	Servers []version.Server
	// Unasked says why Servers may be incomplete.
	Unasked []string
	// Unreachable says why Servers is empty, if there is a cluster.
	Unreachable string
	// Manifest is the API server that runs on this node, with the version taken from its image tag.
	Manifest     *version.Server
	ManifestPath string
	// Own is the API server on this node, if the kubelet talks to no other.
	Own *version.Server

	Node *apiserver.NodeStatus
	// NodeUnknown says why Node is nil, if it was asked for.
	NodeUnknown string
	Pods        []apiserver.Pod
	// PodsUnknown says why Pods is empty, if they were asked for.
	PodsUnknown string

	Kubeconfig string
	Expiry     time.Time
	Renewable  bool
}

// Current returns the minor of the running kubelet, or else of the selected one.
func (n Node) Current() version.Minor {
	return cmp.Or(n.Running(), n.Selected)
}

// Selection is the selected build.
func (n Node) Selection() version.Build { return version.Build{Minor: n.Selected, Pin: n.Pin} }

// Written returns the stored build that the selection file names, even if that setting currently has no effect.
func (n Node) Written() version.Build { return distro.Pin(n.Files[n.Layout.SelectionFile()]) }

// CurrentBuild is like Current, but identifies the exact build.
func (n Node) CurrentBuild() version.Build {
	running := n.Unit.Process.Build()
	switch {
	case n.Running().IsZero() || n.RunsBuild(n.Selection()):
		return n.Selection()
	case !n.Control.Pins && !n.Control.Own:
		running.Pin = ""
	}
	return running
}

// VerifiedBuild returns the last kubelet that was healthy. That is the stored copy if the distribution's binary has changed.
func (n Node) VerifiedBuild() version.Build {
	verified := n.State.Verified
	stored, kept := n.Kubelets.Get(verified.Stored())
	own, installed := n.Kubelets.Get(version.Build{Minor: verified.Minor})
	same := installed && (own.Twin(stored) || !stored.Automatic && own.Version == verified.Version)
	if kept && (n.Control.Pins && !same || stored.Build() == n.Selection()) {
		return stored.Build()
	}
	return version.Build{Minor: verified.Minor}
}

// RollbackTarget returns the build that an undo starts: the healthy running kubelet, or else the last verified one.
// The selected build comes last, since the selection may be the fault. It is zero if none of them is installed.
func (n Node) RollbackTarget() version.Build {
	current := n.CurrentBuild()
	candidates := []version.Build{n.VerifiedBuild(), current, n.Selection()}
	// If the running binary was replaced, its only copy may be the stored verified build.
	lost := n.Unit.Process.Replaced && current.Pin == "" && n.VerifiedBuild().Minor == current.Minor
	if n.Unit.State == service.Unknown || n.Unit.State == service.Running && n.Unit.Process.Stable && !lost {
		candidates = append([]version.Build{current}, candidates...)
	}
	for _, b := range candidates {
		if n.Kubelets.Has(b) {
			return b
		}
	}
	return version.Build{}
}

// Down reports whether the node is known to have no working kubelet. The pause within a restart or a boot does not count,
// unless a kubelet has run in this boot and left the Node not Ready.
func (n Node) Down() bool {
	if n.AtStart {
		return !n.Booting() && n.Cluster.Node != nil && !n.Cluster.Node.Ready
	}
	return n.Unit.State == service.Stopped || n.Unit.State == service.Failing
}

// Booting reports whether the unit is about to start for the first time in this boot.
func (n Node) Booting() bool { return n.AtStart && n.Unit.Invocation == "" }

// Runs reports whether the running kubelet is an installed binary of m. If m is selected, it must be the selected build.
func (n Node) Runs(m version.Minor) bool {
	if m == n.Selected {
		return n.RunsBuild(n.Selection())
	}
	return n.Unit.State == service.Running && n.Unit.Process.Minor == m && !n.Unit.Process.Replaced
}

// RunsBuild reports whether the binary of a build is the running one.
func (n Node) RunsBuild(b version.Build) bool {
	return n.Unit.State == service.Running && n.Unit.Process.Is(b)
}

// Running returns the minor of the running kubelet. It is zero if the unit is stopped, failing or in an unknown state.
func (n Node) Running() version.Minor {
	if n.Unit.State != service.Running {
		return version.Minor{}
	}
	return n.Unit.Process.Minor
}

// Idle reports whether the kubelet is not meant to run: the node has not joined, or the unit was stopped.
func (n Node) Idle() bool { return !n.Joined || n.Unit.State == service.Stopped && !n.Unit.Starting }

// Repair reports whether the kubelet is down, or could not restart because its binary is gone. A switch is then
// refused only for faults that would stop the target from running.
func (n Node) Repair() bool { return n.Down() || !n.Kubelets.Usable(n.Current()) }

// Workload returns a digest of the pods and the configuration, which checkpoints depend on. It is empty if unknown.
func (n Node) Workload(l launch.Launch) string {
	if n.PodFolders == nil {
		return ""
	}
	return l.Digest(n.PodFolders)
}
