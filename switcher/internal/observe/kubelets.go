package observe

import (
	"context"
	"errors"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/layout"
	"kubelet-switch/switcher/internal/store"
)

// Store holds the node's stored kubelets.
func (o *Observer) Store() store.Store { return store.Store{Roots: o.Roots, Room: o.Room} }

// Kubelets lists the distribution's and the store's. It runs only a system kubelet that it has not seen
// before, since nothing else tells its minor. One that does not tell is left out, and only returned as system.
func (o *Observer) Kubelets() (all inventory.Kubelets, system inventory.Kubelet, err error) {
	own, err := o.Layout.Kubelets(o.Roots)
	stored, storeErr := o.Store().List()
	all = slices.Concat(own, stored)
	all.Recall(o.Roots)
	if len(own) > 0 && own[0].Source == inventory.FromSystem {
		if o.system.ID != all[0].ID || o.system.Path == "" {
			all[:1].Probe(context.Background(), o.Version, all[0].Minor)
			o.system = all[0]
		}
		all[0], system = o.system, o.system
	}
	all = slices.DeleteFunc(all, func(k inventory.Kubelet) bool { return k.Minor.IsZero() })
	all.Sort()
	return all, system, errors.Join(err, storeErr)
}

// selection is what the unit would start, or why that is none.
func (o *Observer) selection(l launch.Launch, c layout.Control, system inventory.Kubelet) (kubever.Build, finding.Finding) {
	switch {
	case c.Refusal.ID != "":
		return kubever.Build{}, c.Refusal
	case c.Own && system.Silent:
		return kubever.Build{}, finding.Binary.Error(system.Path + " " + system.Problem).WithHint(inventory.BusyHint)
	case c.Own && system.Problem != "":
		return kubever.Build{}, finding.Binary.Error(system.Path + " " + system.Problem).WithHint("install it again: " + o.Layout.Command(layout.ReinstallKubelet, system.Minor))
	case c.Own:
		return system.Build(), finding.Finding{}
	}
	selected, why := layout.Selected(o.Layout, o.Roots, l.LookupEnv)
	if !c.Pins {
		selected.Pin = ""
	}
	return selected, why
}

// Control reads by the files alone how far the unit goes through our loader.
func (o *Observer) Control() layout.Control { return o.Layout.Control(o.Roots, o.program(o.Launch())) }

func (o *Observer) program(l launch.Launch) launch.Program {
	return launch.Identify(o.Roots, l.Program.Text, o.Layout.Loader())
}

// Selection reads it by the files alone.
func (o *Observer) Selection() (kubever.Build, error) {
	l := o.Launch()
	control := o.Layout.Control(o.Roots, o.program(l))
	var system inventory.Kubelet
	if control.Own {
		_, system, _ = o.Kubelets() // without one, none is selected
	}
	selected, why := o.selection(l, control, system)
	if selected.IsZero() {
		return selected, errors.New(why.Summary())
	}
	return selected, nil
}

// Selected is the minor of Selection.
func (o *Observer) Selected() (kubever.Minor, error) {
	selected, err := o.Selection()
	return selected.Minor, err
}

// nameProcess asks a running kubelet for its version, if the system has replaced its file and we have no copy.
func (o *Observer) nameProcess(n *Node) {
	p := &n.Unit.Process
	if !p.Replaced || !p.Minor.IsZero() {
		return
	}
	reported, _ := o.Version(context.Background(), p.Exe) // it stays unknown then
	running := kubever.Pinned(reported)
	p.Minor, p.Pin = running.Minor, running.Pin
}
