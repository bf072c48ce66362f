// Package facts reads the node, the cluster and the results of rehearsals into plain values. It changes nothing and
// decides nothing. The running system, a tree (--root) and a snapshot differ only in how the Observer is set up.
package facts

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/scripts"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

// Systemd reports on the kubelet's unit.
type Systemd interface {
	Definition() (launch.Unit, error)
	Status(binaries.Kubelets) (service.Status, error)
	LastError(invocation, about string) string
	FollowLog(ctx context.Context, invocation string, each func(line string))
	Deaths(count int) []service.Death
}

// Observer collects the facts about one node.
type Observer struct {
	Roots   paths.Roots
	Layout  distro.Layout
	Systemd Systemd
	Host    Host
	Policy  policy.Policy
	// Version runs a kubelet to get its version, and Run runs one for a config rehearsal.
	Version binaries.Asker
	Run     config.Runner
	// Exec runs a program on the node, without a sandbox.
	Exec func(context.Context, child.Spec) (string, error)
	// RunFully is nil if there is no live node for a full rehearsal.
	RunFully FullRunner

	// Passed means that the very generation that is being checked has passed before. Its validation is then not repeated, nor is its
	// full rehearsal on the same inputs, however long ago that was.
	Passed bool
	// Room is set by StayWithin.
	Room *headroom.Room
	// Limit is the time that one run of a kubelet may take.
	Limit    time.Duration
	Progress func(step string)
	// Log gets each step and decision. At the debug level it also gets what a rehearsed kubelet prints.
	Log *slog.Logger

	// OwnPod is the UID of the pod that made the request, if any. It is not a workload, and is left out of every list.
	OwnPod string

	// Kubeconfig is the credential to use in place of the kubelet's own.
	Kubeconfig string
	// Tree means that the files are not this machine's. Their kubeconfig must not run a credential plugin, and what a
	// kubelet finds on this machine does not apply to them.
	Tree bool
	// Transport replaces the network, if it is set.
	Transport http.RoundTripper

	secretsMu  sync.Mutex
	secrets    *secret.Set
	unsearched []resolved

	sumsMu sync.Mutex
	sums   map[binaries.FileID]uint32

	clientsMu sync.Mutex
	clients   map[string]*apiserver.Client // by kubeconfig
	system    binaries.Kubelet             // cached result of the last version probe
}

// Disk gives access to the node's files.
func (o *Observer) Disk() edits.Disk { return edits.Disk{Roots: o.Roots} }

// Node reads the facts that are cheap to get: the files and the unit. It sends no API request, and runs a kubelet
// only to learn an unknown version, as Kubelets does.
func (o *Observer) Node(st *state.State) (n Node, err error) {
	n = Node{Now: time.Now(), Layout: o.Layout, State: st, OwnPod: o.OwnPod, Files: map[string][]byte{}}
	if n.Kubelets, n.System, err = o.Kubelets(); err != nil {
		return n, err
	}
	selection := o.Layout.SelectionFile()
	n.Files[selection], n.SelectionErr = o.Disk().Read(selection)
	if errors.Is(n.SelectionErr, fs.ErrPermission) {
		return n, n.SelectionErr
	}
	if st.Reversible != nil {
		for _, c := range st.Reversible.Changes {
			o.readFile(&n, c.Path)
		}
	}
	if n.Definition, n.StaleUnit, err = o.definition(); err != nil {
		return n, err
	}
	if n.Unit, err = o.Systemd.Status(n.Kubelets); err != nil {
		return n, err
	}
	n.Launch = launch.Resolve(o.Roots, n.Definition)
	o.noteSecrets(n.Definition, n.Launch)
	n.Program = o.program(n.Launch)
	n.Control = o.Layout.Control(o.Roots, n.Program)
	n.Policy, n.stored = o.Policy, state.Store{Roots: o.Roots}.Choice()
	if n.Control.Renewed != nil {
		o.readFile(&n, n.Control.DropIn)
	}
	selected, why := o.selection(n.Launch, n.Control, n.System)
	n.Selected, n.Pin, n.Unselected = selected.Minor, selected.Pin, why
	n.Kubelets.Mark(selected, n.Control.Pins)
	o.nameProcess(&n)
	n.Joined = n.Launch.Standalone ||
		o.Roots.Exists(n.Launch.Path("config", "", paths.KubeletConfig)) || o.Roots.Exists(n.Launch.Path("kubeconfig", "", paths.Kubeconfig))
	return n, nil
}

// readFile adds a file to n.Files, once. A read error is ignored: the switch later sees the file as changed.
func (o *Observer) readFile(n *Node, file string) {
	if _, known := n.Files[file]; !known {
		n.Files[file], _ = o.Disk().Read(file)
	}
}

func (o *Observer) writtenUnit() (launch.Unit, error) { return o.Layout.Unit(o.Roots) }

// definition returns the unit that systemd has loaded, or else the one on disk. stale means that the two differ.
func (o *Observer) definition() (unit launch.Unit, stale bool, err error) {
	written, readErr := o.writtenUnit()
	loaded, err := o.Systemd.Definition()
	if err != nil {
		return unit, false, err
	}
	if len(loaded.Commands) == 0 {
		return written, false, readErr
	}
	unit, stale = loaded.Locate(written)
	return unit, stale && readErr == nil, nil
}

// AfterReload makes n describe the unit as systemd would have it after a daemon-reload.
func (o *Observer) AfterReload(n *Node) {
	if written, err := o.writtenUnit(); n.StaleUnit && err == nil {
		n.Definition, n.Launch = written, launch.Resolve(o.Roots, written)
		n.Program = o.program(n.Launch)
	}
}

// unitWith returns the unit with some files replaced, of which only kubelet-switch's drop-in can change it.
func (o *Observer) unitWith(n Node, edits Edits) launch.Unit {
	unit := n.Definition
	if _, replaced := edits[n.Control.DropIn]; replaced {
		written, _ := o.Layout.Unit(paths.Overlay{Roots: o.Roots, Files: edits}) // Node has read the other files
		unit.Commands = written.Commands
	}
	return unit
}

// Launch returns how the kubelet would be started now, according to the files alone.
func (o *Observer) Launch() launch.Launch {
	unit, _ := o.writtenUnit() // an unreadable unit gives the kubelet's defaults
	return launch.Resolve(o.Roots, unit)
}

// Questions say what to find out in addition to the files and the unit.
type Questions struct {
	// Versions are the kubelets whose versions to probe.
	Versions []version.Minor
	// Servers, if set, are used instead of asking the API servers for their versions.
	Servers []version.Server
	// Node and Pods request the Node object and its pods from the cluster.
	Node, Pods bool
	// Drain asks what would stand in the way of evicting the pods.
	Drain bool
	Host  bool
}

// Ask adds the answers to n. It asks everything in parallel, so several hanging calls cost only one timeout.
func (o *Observer) Ask(ctx context.Context, n *Node, q Questions) {
	var wg sync.WaitGroup
	var busy bool
	wg.Go(func() { busy = o.Probe(ctx, n, q.Versions...) })
	if q.Host {
		wg.Go(func() { o.askHost(ctx, n) })
	}
	n.Cluster = o.askCluster(ctx, n.Launch, o.Credential(n.Launch, n.Joined), q)
	wg.Wait()
	// On a busy node, the version probes may have made the API requests time out.
	if busy && n.Cluster.Unreachable+n.Cluster.NodeUnknown+n.Cluster.PodsUnknown != "" {
		n.Cluster = o.askCluster(ctx, n.Launch, n.Cluster.Kubeconfig, q)
	}
	o.logNode(n)
}

func (o *Observer) askHost(ctx context.Context, n *Node) {
	n.Pending, n.Scripts = o.Host.PendingSnapshot(), scripts.List(o.Roots, scripts.Folders...)
	if !n.Joined {
		return
	}
	var cgroups []string
	for _, s := range n.Launch.ReservedCgroups() {
		cgroups = append(cgroups, s.Value)
	}
	n.Host = o.Host.Facts(n.Launch.KubeletDir(), cgroups...)
	if n.Host == nil {
		return
	}
	var err error
	if n.Checkpoints, err = o.Disk().Checkpoints(n.Launch.KubeletDir()); err != nil {
		n.CheckpointUnknown = err.Error()
	}
	n.PodFolders = o.podFolders(n.Launch)
	if socket, ok := cri.Socket(n.Launch.Endpoint()); ok {
		n.Runtime = o.Host.Runtime(ctx, socket)
		if n.Containers, err = o.Containers(ctx, socket); err != nil {
			n.ContainersUnknown = err.Error()
		}
	} else {
		n.ContainersUnknown = n.Launch.Endpoint() + " is not a Unix socket"
	}
	n.Signals = o.signals(ctx, *n)
}

// Containers lists the running containers, except those of OwnPod.
func (o *Observer) Containers(ctx context.Context, socket string) ([]cri.Container, error) {
	all, err := again(ctx, func() ([]cri.Container, error) { return o.Host.Containers(ctx, socket) }, func(error) bool { return true })
	return slices.DeleteFunc(all, func(c cri.Container) bool { return o.isOwn(c.PodUID) }), err
}

func (o *Observer) isOwn(pod string) bool {
	return pod != "" && pod == o.OwnPod
}

// again retries a lookup whose failure may be temporary, so that a single failure does not leave a fact unknown.
func again[T any](ctx context.Context, look func() (T, error), retryable func(error) bool) (T, error) {
	const attempts, pause = 3, time.Second / 2
	for attempt := 1; ; attempt++ {
		value, err := look()
		if err == nil || attempt == attempts || ctx.Err() != nil || !retryable(err) {
			return value, err
		}
		time.Sleep(pause)
	}
}

// MarkerFolder is the name of the empty folder that a verification puts among those of the pods.
const MarkerFolder = "kubelet-switch-marker"

func (o *Observer) podFolders(l launch.Launch) []string {
	pods, err := o.Roots.List(path.Join(l.KubeletDir(), "pods"))
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(append([]string{}, pods...), func(name string) bool { return name == MarkerFolder })
}

// Workload returns Node.Workload for the files as they are now.
func (o *Observer) Workload() string {
	l := o.Launch()
	return Node{PodFolders: o.podFolders(l)}.Workload(l)
}

// Probe asks kubelets for their versions, and reports progress if that takes long.
func (o *Observer) Probe(ctx context.Context, n *Node, minors ...version.Minor) (slow bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		n.Kubelets.Probe(ctx, o.Version, minors...)
	}()
	select {
	case <-done:
	case <-time.After(2 * time.Second):
		o.Progress("waiting for a kubelet's --version")
		<-done
		slow = true
	}
	for i, k := range n.Kubelets {
		if k.NoAnswer && n.RunsBuild(k.Build()) { // it is running, so the binary works
			n.Kubelets[i].Problem, n.Kubelets[i].NoAnswer = "", false
		}
	}
	n.Kubelets.Sort()
	return slow
}
