package facts

import (
	"cmp"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/version"
)

// Node is a node as it was observed.
type Node struct {
	Now      time.Time
	Layout   distro.Names
	Kubelets binaries.Kubelets
	// System is the distribution's one kubelet, on a node that has only one. It may be of no use.
	System   binaries.Kubelet
	Selected version.Minor
	// Pin is the selected stored build, if the selection is one.
	Pin string
	// Unselected says why Selected is none.
	Unselected finding.Finding
	// Joined is true too for a standalone kubelet, which has no cluster to wait for.
	Joined bool
	// Definition is the unit, and Launch what comes of it with the files as they are.
	Definition launch.Unit
	Launch     launch.Launch
	// Program is what the unit starts.
	Program launch.Program
	Control distro.Control
	// StaleUnit means that the unit's files have changed since systemd read them.
	StaleUnit bool
	Unit      service.Status
	State     *state.State
	// Files holds each file that a switch may change, and nil for one that is not there.
	Files map[string][]byte
	// SelectionErr says why Files lacks the selection file.
	SelectionErr error
	Cluster      Cluster
	// OwnPod is as in Observer.
	OwnPod string
	// Configuration is empty until ReadGood.
	Configuration

	// These are known only of the running system, and nil otherwise.
	Host        *host.Facts
	Runtime     *cri.Runtime
	Pending     *distro.Pending
	Checkpoints map[string][]byte
	// CheckpointUnknown says why Checkpoints lacks one.
	CheckpointUnknown string
	// PodFolders names the pods that the kubelet has on disk. It is nil if that is not known.
	PodFolders []string
	// Containers are those that run. ContainersUnknown says why there are none, if they were asked for.
	Containers        []cri.Container
	ContainersUnknown string
}

// Cluster is what the API servers said.
type Cluster struct {
	Servers []version.Server
	// Unasked says why Servers may be short.
	Unasked []string
	// Unreachable says why Servers is empty, if there is a cluster.
	Unreachable string
	// Manifest is the API server that this node itself runs, by the tag of its image.
	Manifest     *version.Server
	ManifestPath string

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

// Current is the kubelet that the node is on: the running one, else the selected one.
func (n Node) Current() version.Minor {
	return cmp.Or(n.Running(), n.Selected)
}

// Selection is the selected build.
func (n Node) Selection() version.Build { return version.Build{Minor: n.Selected, Pin: n.Pin} }

// Written is the stored build that the selection file names, even if that does not count just now.
func (n Node) Written() version.Build { return distro.Pin(n.Files[n.Layout.SelectionFile()]) }

// CurrentBuild is Current, down to the binary.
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

// VerifiedBuild is the last kubelet that ran well: our copy of it, if the distribution's is no longer the same.
func (n Node) VerifiedBuild() version.Build {
	verified := n.State.Verified
	stored, kept := n.Kubelets.Get(version.Pinned(verified.Version))
	own, installed := n.Kubelets.Get(version.Build{Minor: verified.Minor})
	same := installed && (own.Twin(stored) || !stored.Kept && own.Version == verified.Version)
	if kept && (n.Control.Pins && !same || stored.Build() == n.Selection()) {
		return stored.Build()
	}
	return version.Build{Minor: verified.Minor}
}

// RollbackTarget is where an undo goes: to what runs well, else to the last proven kubelet. What the file says
// comes last, since that may be the very fault. It is none if none of them is installed.
func (n Node) RollbackTarget() version.Build {
	current := n.CurrentBuild()
	candidates := []version.Build{n.VerifiedBuild(), current, n.Selection()}
	// A binary that was replaced may have been kept only as the proven one.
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

// Down reports whether the node is known to have no working kubelet.
func (n Node) Down() bool { return n.Unit.State == service.Stopped || n.Unit.State == service.Failing }

// Runs reports whether an installed binary of m is the running one: the selected one, if that is of m.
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

// Running is the kubelet that runs well, if there is one.
func (n Node) Running() version.Minor {
	if n.Unit.State != service.Running {
		return version.Minor{}
	}
	return n.Unit.Process.Minor
}

// Idle reports whether the kubelet is not meant to run: the node has not joined, or the unit was stopped.
func (n Node) Idle() bool { return !n.Joined || n.Unit.State == service.Stopped && !n.Unit.Starting }

// Repair reports whether the kubelet is down, or could not start again because its binary is gone.
// Only what would stop the target from running may refuse a switch then.
func (n Node) Repair() bool { return n.Down() || !n.Kubelets.Usable(n.Current()) }

// Workload is a digest of the pods and a configuration, on which checkpoints rest. It is empty if unknown.
func (n Node) Workload(l launch.Launch) string {
	if n.PodFolders == nil {
		return ""
	}
	return l.Digest(n.PodFolders)
}
