package switcher

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/files"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/phases"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// machine is the node that a verb works on: the running system, a tree, or a snapshot of the running system.
type machine struct {
	Options
	roots paths.Roots
	// live means that roots is the running system. systemd may be nil even so, and noSystemd says why.
	live      bool
	systemd   *service.Systemd
	noSystemd error
	store     state.Store
	disk      files.Disk

	clients map[string]*apiserver.Client // by kubeconfig
	// apiAway saves waiting again for a cluster that has just failed to answer.
	apiAway bool
}

func (o Options) roots() (paths.Roots, error) {
	if o.Root == "" {
		return paths.Host, nil
	}
	root, err := filepath.Abs(o.Root)
	if err != nil {
		return paths.Roots{}, err
	}
	if info, err := os.Stat(root); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return paths.Roots{}, fmt.Errorf("the root %s is not a folder", o.Root)
	} else if err != nil {
		return paths.Roots{}, err
	}
	return paths.Under(root), nil
}

func open(o Options) (*machine, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	roots, err := o.roots()
	if err != nil {
		return nil, err
	}
	m := newMachine(o, roots)
	if m.live = o.Root == ""; m.live {
		m.systemd, m.noSystemd = service.Connect()
	}
	return m, nil
}

func newMachine(o Options, roots paths.Roots) *machine {
	if o.Timeout = cmp.Or(o.Timeout, phases.DefaultTimeout); o.Progress == nil {
		o.Progress = func(string) {}
	}
	return &machine{Options: o, roots: roots, store: state.Store{Roots: roots}, disk: files.Disk{Roots: roots}, clients: map[string]*apiserver.Client{}}
}

func (m *machine) close() {
	if m.systemd != nil {
		m.systemd.Close()
	}
}

// with returns the same node under other options.
func (m *machine) with(change func(*Options)) *machine {
	other := *m
	change(&other.Options)
	return &other
}

// peek reads the state for a verb that only looks, and so does without what it may not or can't read.
func (m *machine) peek() *state.State {
	st, _ := m.store.Load()
	return st
}
