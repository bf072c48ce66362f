// Package facts reads the node, the cluster and the rehearsals into plain values. It changes nothing,
// and judges nothing. The running system, a tree and a snapshot differ only in what an Observer is given.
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
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

// Systemd tells of the kubelet's unit.
type Systemd interface {
	Definition() (launch.Unit, error)
	Status(binaries.Kubelets) (service.Status, error)
	LastError(invocation, about string) string
	Deaths(count int) []service.Death
}

// Observer looks at one node.
type Observer struct {
	Roots   paths.Roots
	Layout  distro.Layout
	Systemd Systemd
	Host    Host
	// Version and Run start the node's kubelets: for their version, and for a rehearsal.
	Version binaries.Asker
	Run     config.Runner
	// RunFully is nil where the kubelets have no node to see.
	RunFully FullRunner

	// Room is set by StayWithin.
	Room *headroom.Room
	// Limit is the time that one run of a kubelet may take.
	Limit    time.Duration
	Progress func(step string)
	// Log gets each step and decision. At the debug level it also gets what a rehearsed kubelet prints.
	Log *slog.Logger

	// OwnPod is the UID of the pod that has asked, if one has. It is no workload, and is left out of every list.
	OwnPod string

	// Kubeconfig is the credential to use in place of the kubelet's own.
	Kubeconfig string
	// Tree means that the files are not this machine's. Their kubeconfig may run no credential plugin, and what a
	// kubelet finds on this machine says nothing about them.
	Tree bool
	// Transport takes the place of the network, if it is set.
	Transport http.RoundTripper

	secretsMu  sync.Mutex
	secrets    *secret.Set
	unsearched []resolved

	clientsMu sync.Mutex
	clients   map[string]*apiserver.Client // by kubeconfig
	system    binaries.Kubelet             // as it last answered
}

// Disk is the node's files.
func (o *Observer) Disk() edits.Disk { return edits.Disk{Roots: o.Roots} }

// Node reads what is cheap: the files and the unit. It sends no request, and runs a kubelet only as Kubelets does.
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
	selected, why := o.selection(n.Launch, n.Control, n.System)
	n.Selected, n.Pin, n.Unselected = selected.Minor, selected.Pin, why
	n.Kubelets.Mark(selected, n.Control.Pins)
	o.nameProcess(&n)
	n.Joined = n.Launch.Standalone ||
		o.Roots.Exists(n.Launch.Path("config", "", paths.KubeletConfig)) || o.Roots.Exists(n.Launch.Path("kubeconfig", "", paths.Kubeconfig))
	return n, nil
}

// readFile adds a file to n.Files, once. If it can't be read, the switch finds that it is not as it was.
func (o *Observer) readFile(n *Node, file string) {
	if _, known := n.Files[file]; !known {
		n.Files[file], _ = o.Disk().Read(file)
	}
}

func (o *Observer) writtenUnit() (launch.Unit, error) { return o.Layout.Unit(o.Roots) }

// definition is the unit that systemd has loaded, else the one on disk. stale means that the two differ.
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

// Launch is how the kubelet would be started now, by the files alone.
func (o *Observer) Launch() launch.Launch {
	unit, _ := o.writtenUnit() // one that can't be read gives the kubelet's defaults
	return launch.Resolve(o.Roots, unit)
}

// Questions are what to find out beyond the files and the unit.
type Questions struct {
	// Versions are the kubelets to ask for theirs.
	Versions []version.Minor
	// Servers stand for the API servers, which are then not asked for their versions.
	Servers []version.Server
	// Node and Pods are asked of the cluster.
	Node, Pods bool
	Host       bool
}

// Ask adds the answers to n. It asks all at once, so that whatever hangs costs one time limit.
func (o *Observer) Ask(ctx context.Context, n *Node, q Questions) {
	var wg sync.WaitGroup
	var busy bool
	wg.Go(func() { busy = o.Probe(ctx, n, q.Versions...) })
	if q.Host {
		wg.Go(func() { o.askHost(ctx, n) })
	}
	n.Cluster = o.askCluster(ctx, n.Launch, o.Credential(n.Launch, n.Joined), q)
	wg.Wait()
	// On a busy node it may have been our own kubelets that kept us from the answer.
	if busy && n.Cluster.Unreachable+n.Cluster.NodeUnknown+n.Cluster.PodsUnknown != "" {
		n.Cluster = o.askCluster(ctx, n.Launch, n.Cluster.Kubeconfig, q)
	}
	o.logNode(n)
}

func (o *Observer) askHost(ctx context.Context, n *Node) {
	n.Pending = o.Host.PendingSnapshot()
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
}

// Containers lists those that run.
func (o *Observer) Containers(ctx context.Context, socket string) ([]cri.Container, error) {
	all, err := again(ctx, func() ([]cri.Container, error) { return o.Host.Containers(ctx, socket) }, func(error) bool { return true })
	return slices.DeleteFunc(all, func(c cri.Container) bool { return o.isOwn(c.PodUID) }), err
}

func (o *Observer) isOwn(pod string) bool {
	return pod != "" && pod == o.OwnPod
}

// again repeats a look-up whose failure may pass, so that one mishap makes nothing unknown.
func again[T any](ctx context.Context, look func() (T, error), mayPass func(error) bool) (T, error) {
	const attempts, pause = 3, time.Second / 2
	for attempt := 1; ; attempt++ {
		value, err := look()
		if err == nil || attempt == attempts || ctx.Err() != nil || !mayPass(err) {
			return value, err
		}
		time.Sleep(pause)
	}
}

func (o *Observer) podFolders(l launch.Launch) []string {
	pods, err := o.Roots.List(path.Join(l.KubeletDir(), "pods"))
	if err != nil {
		return nil
	}
	return append([]string{}, pods...)
}

// Workload is Node.Workload by the files as they are now.
func (o *Observer) Workload() string {
	l := o.Launch()
	return Node{PodFolders: o.podFolders(l)}.Workload(l)
}

// Probe asks kubelets for their versions, and says so if that takes long.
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
		if k.Silent && n.RunsBuild(k.Build()) { // that it runs is proof enough
			n.Kubelets[i].Problem, n.Kubelets[i].Silent = "", false
		}
	}
	n.Kubelets.Sort()
	return slow
}
