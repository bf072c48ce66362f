// Package observe reads the node, the cluster and the rehearsals into plain values. It changes nothing,
// and judges nothing. The running system, a tree and a snapshot differ only in what an Observer is given.
package observe

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/files"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/layout"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/rehearsal"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// Systemd tells of the kubelet's unit.
type Systemd interface {
	Definition() (launch.Unit, error)
	Status(inventory.Kubelets) (service.Status, error)
	LastError(invocation string) string
}

// Observer looks at one node.
type Observer struct {
	Roots   paths.Roots
	Layout  layout.Layout
	Systemd Systemd
	Host    Host
	// Version and Run start the node's kubelets: for their version, and for a rehearsal.
	Version inventory.Asker
	Run     rehearsal.Runner

	// Kubeconfig is the credential to use in place of the kubelet's own.
	Kubeconfig string
	// Plugins allows a kubeconfig to run its credential plugin.
	Plugins bool
	// Transport takes the place of the network, if it is set.
	Transport http.RoundTripper

	clients map[string]*apiserver.Client // by kubeconfig
}

// Disk is the node's files.
func (o *Observer) Disk() files.Disk { return files.Disk{Roots: o.Roots} }

// Node reads what is cheap: the files and the unit. It runs no kubelet, and sends no request.
func (o *Observer) Node(st *state.State) (n Node, err error) {
	n = Node{Now: time.Now(), Layout: o.Layout, State: st, Files: map[string][]byte{}}
	if n.Kubelets, err = o.Layout.Kubelets(o.Roots); err != nil {
		return n, err
	}
	n.Kubelets.Recall(o.Roots)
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
	n.Selected, n.Unselected = layout.Selected(o.Layout, o.Roots, n.Launch.LookupEnv)
	n.Program = launch.Identify(o.Roots, n.Launch.Program.Text, o.Layout.Loader())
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

func (o *Observer) writtenUnit() (launch.Unit, error) {
	return launch.ReadUnit(o.Roots, o.Layout.Loader(), o.Layout.SelectionFile())
}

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

// Selected reads the selection by the files alone.
func (o *Observer) Selected() (kubever.Minor, error) {
	selected, why := layout.Selected(o.Layout, o.Roots, o.Launch().LookupEnv)
	if selected.IsZero() {
		return selected, errors.New(why.Summary())
	}
	return selected, nil
}

// Questions are what to find out beyond the files and the unit.
type Questions struct {
	// Versions are the kubelets to ask for theirs.
	Versions []kubever.Minor
	// Servers stand for the API servers, which are then not asked for their versions.
	Servers []kubever.Server
	// Node and Pods are asked of the cluster.
	Node, Pods bool
	Host       bool
}

// Ask adds the answers to n. It asks all at once, so that whatever hangs costs one time limit.
func (o *Observer) Ask(ctx context.Context, n *Node, q Questions) {
	var wg sync.WaitGroup
	wg.Go(func() { n.Kubelets.Probe(ctx, o.Version, q.Versions...) })
	if q.Host {
		wg.Go(func() { o.askHost(ctx, n) })
	}
	n.Cluster = o.askCluster(ctx, n.Launch, o.Credential(n.Launch, n.Joined), q)
	wg.Wait()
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
	n.Checkpoints, _ = o.Disk().Checkpoints(n.Launch.KubeletDir()) // a switch reads them again, and minds the error
	n.PodFolders = o.PodFolders(n.Launch)
	if socket, ok := cri.Socket(n.Launch.Endpoint()); ok {
		n.Runtime = o.Host.Runtime(ctx, socket)
		// One that has only just started may be crash-looping.
		n.Static, _ = o.Host.StaticContainers(ctx, socket, service.StableAfter)
	}
}

// PodFolders names the pods that the kubelet has on disk.
func (o *Observer) PodFolders(l launch.Launch) []string {
	pods, _ := o.Roots.List(path.Join(l.KubeletDir(), "pods"))
	return pods
}
