package switcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// reactInSnapshot applies the policy to a snapshot's selection. It writes nothing else, and restarts
// nothing: /var belongs to the running system, and the boot unit verifies.
func (m *machine) reactInSnapshot(ctx context.Context, r policy.Reaction, was Minor) error {
	var errs []error
	if r.Enable {
		errs = append(errs, m.enable(launch.UnitName))
	}
	try := func(target Minor, change func(*Options)) (Outcome, error) {
		other := m.with(func(o *Options) { change(o); o.Drain, o.Fix = false, false })
		// What is forced needs no checks, and so no time.
		if !other.Force {
			if why, err := other.refusal(ctx, target); err != nil || why != "" {
				service.Log(true, fmt.Sprintf("the new snapshot does not select kubelet %s: %s", target, Printable(why)), nil)
				return Refused, err
			}
		}
		return Selected, m.selectInSnapshot(target)
	}
	if errs = append(errs, m.mend(r, was, try)); r.Follow {
		errs = append(errs, m.followUp(try))
	}
	err := errors.Join(errs...)
	if err != nil {
		service.Log(true, "in the new snapshot: "+Printable(err.Error()), nil)
	}
	return err
}

// refusal returns the first error that the checks find with a kubelet, or nothing.
func (m *machine) refusal(ctx context.Context, target Minor) (string, error) {
	p, err := m.plan(ctx, m.peek(), goal{Version: target.String()}, false)
	first, _ := finding.FirstError(p.Findings)
	return first.Summary(), err
}

func (m *machine) selectInSnapshot(target Minor) error {
	n, err := m.observe(&state.State{})
	if err != nil {
		return err
	}
	now := paths.Overlay{Roots: m.roots}
	tree, err := m.selecting(now, target, n, false)
	if err == nil {
		err = m.disk.Apply(m.changes(tree, now)[0])
	}
	if err == nil {
		service.Log(false, fmt.Sprintf("the new snapshot selects kubelet %s", target), nil)
	}
	return err
}

// ErrVeto means that nobody should reboot into a snapshot. It comes only if the settings ask for it.
var ErrVeto = errors.New("the new snapshot has no usable kubelet")

// FinalizeSnapshot applies the policy to a snapshot that is about to be closed, by how it differs from
// the running system.
func FinalizeSnapshot(ctx context.Context, s Settings, dir string) error {
	live, m := newMachine(Options{}, paths.Host), newMachine(s.unattended(nil), paths.Roots{System: dir, Data: "/"})
	before, after := live.packaged(), m.packaged()
	was := before.Selected
	// Only the package that brings the template overwrites the selection. Any other difference is meant.
	if _, kept := after.Kubelets[after.Selected]; kept && maps.Equal(live.templates(), m.templates()) {
		before.Selected = after.Selected
	}
	before.Enabled = before.Enabled && !maps.Equal(live.templates(), m.templates())
	err := m.reactInSnapshot(ctx, policy.React(s.OnUpdate, before, after), was)
	if n, observeErr := live.observe(&state.State{}); !s.Veto || observeErr != nil || !n.Joined || maps.Equal(before.Kubelets, after.Kubelets) {
		return err
	}
	return errors.Join(err, m.veto(ctx, after))
}

// veto fails a snapshot in which no kubelet passes. What can't be judged counts as passing.
func (m *machine) veto(ctx context.Context, d policy.Disk) error {
	lenient := m.with(func(o *Options) { o.Drain, o.Fix, o.Ignore = false, false, []string{string(finding.APIUnreachable)} })
	var reasons []string
	for _, k := range slices.Backward(slices.SortedFunc(maps.Keys(d.Kubelets), Minor.Compare)) {
		why, err := lenient.refusal(ctx, k)
		if err != nil || why == "" {
			return err
		}
		reasons = append(reasons, why)
	}
	return fmt.Errorf("%w: %s", ErrVeto, cmp.Or(strings.Join(reasons, "; "), "none is installed"))
}

// templates tells the kubelet's fillup templates by name, and the time of their installation.
func (m *machine) templates() map[string]int64 {
	found := map[string]int64{}
	names, _ := m.roots.List(paths.FillupTemplates)
	for _, name := range names {
		if info, err := m.roots.Stat(path.Join(paths.FillupTemplates, name)); err == nil && strings.HasPrefix(name, "sysconfig.kubelet") && name != "sysconfig.kubelet-switch" {
			found[name] = inventory.IDOf(info).Ctime
		}
	}
	return found
}
