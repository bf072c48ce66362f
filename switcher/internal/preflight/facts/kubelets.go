package facts

import (
	"context"
	"errors"
	"slices"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/version"
)

// Store holds the node's stored kubelets.
func (o *Observer) Store() binaries.Store {
	return binaries.Store{Roots: o.Roots, Room: o.Room, Model: o.Model}
}

// Kubelets lists the distribution's kubelets and the stored ones. It runs only a system kubelet that it has not seen
// before, since there is no other way to learn its minor. If that kubelet reports no version, it is left out of all
// and only returned as system.
func (o *Observer) Kubelets() (all binaries.Kubelets, system binaries.Kubelet, err error) {
	own, err := o.Layout.Kubelets(o.Roots)
	stored, storeErr := o.Store().List()
	all = slices.Concat(own, stored)
	all.Recall(o.Roots)
	o.sumsMu.Lock()
	if o.sums == nil {
		o.sums = map[binaries.FileID]uint32{}
	}
	all.Compare(o.sums)
	o.sumsMu.Unlock()
	if len(own) > 0 && own[0].Source == binaries.FromSystem {
		if o.system.ID != all[0].ID || o.system.Path == "" {
			all[:1].Probe(context.Background(), o.Version, all[0].Minor)
			o.system = all[0]
		}
		system = o.system
		system.Sum = all[0].Sum
		if system.Pin != "" {
			system.Pin = all.PinOf(system)
		}
		all[0] = system
	}
	all = slices.DeleteFunc(all, func(k binaries.Kubelet) bool { return k.Minor.IsZero() })
	all.Sort()
	return all, system, errors.Join(err, storeErr)
}

// selection returns the build that the unit would start, or a finding that says why there is none.
func (o *Observer) selection(l launch.Launch, c distro.Control, system binaries.Kubelet) (version.Build, finding.Finding) {
	switch {
	case c.Refusal.ID != "":
		return version.Build{}, c.Refusal
	case c.Own && system.NoAnswer:
		return version.Build{}, finding.Binary.Error(system.Path + " " + system.Problem).WithHint(binaries.BusyHint)
	case c.Own && system.Problem != "":
		return version.Build{}, finding.Binary.Error(system.Path + " " + system.Problem).WithHint("install it again: " + o.Layout.Command(distro.ReinstallKubelet, system.Minor))
	case c.Own:
		return system.Build(), finding.Finding{}
	}
	selected, why := distro.Selected(o.Layout, o.Roots, l.LookupEnv)
	if !c.Pins {
		selected.Pin = ""
	}
	return selected, why
}

// Control reports, from the files alone, to what extent the unit uses kubelet-switch's loader.
func (o *Observer) Control() distro.Control { return o.Layout.Control(o.Roots, o.program(o.Launch())) }

func (o *Observer) program(l launch.Launch) launch.Program {
	return launch.Identify(o.Roots, l.Program.Text, o.Layout.Loader())
}

// Selection returns the selected build, from the files alone.
func (o *Observer) Selection() (version.Build, error) {
	l := o.Launch()
	control := o.Layout.Control(o.Roots, o.program(l))
	var system binaries.Kubelet
	if control.Own {
		_, system, _ = o.Kubelets() // without a system kubelet, nothing is selected
	}
	selected, why := o.selection(l, control, system)
	if selected.IsZero() {
		return selected, errors.New(why.Summary())
	}
	return selected, nil
}

// Selected is the minor of Selection.
func (o *Observer) Selected() (version.Minor, error) {
	selected, err := o.Selection()
	return selected.Minor, err
}

// nameProcess asks the running kubelet for its version, if the system has replaced its binary and the store has no copy.
func (o *Observer) nameProcess(n *Node) {
	p := &n.Unit.Process
	if !p.Replaced || !p.Minor.IsZero() {
		return
	}
	reported, _ := o.Version(context.Background(), p.Exe) // on an error, the version stays unknown
	running := version.Pinned(reported)
	p.Minor, p.Pin = running.Minor, running.Pin
}
