package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"kubelet-switch/switcher/internal/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/plan"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/units"
)

// BeginUpdate notes what is installed and selected. It runs no kubelet, and asks neither systemd nor the cluster.
func (g Guard) BeginUpdate() policy.Transaction {
	disk := g.Observer.Disk()
	_ = disk.Remove(paths.Unguarded)
	return policy.Transaction{Policy: g.Policy, Before: g.packaged(), Active: units.Active(disk, launch.UnitName), LastSwitch: lastSwitch(g.Store.Peek())}
}

// Concerns reports whether a transaction has left anything to look into. It is as cheap as BeginUpdate.
func (g Guard) Concerns(t policy.Transaction) bool {
	return t.Policy != policy.Off && !g.packaged().Equal(t.Before)
}

// EndUpdate hands a transaction to a worker, and doesn't wait. Without systemd it does the work itself.
func (g Guard) EndUpdate(ctx context.Context, t policy.Transaction) error {
	j := engine.NewJob(g.Options, plan.Goal{}, "update")
	j.Update = &t
	if g.Systemd.Present() != nil {
		return g.AfterUpdate(ctx, j)
	}
	err := g.Submit(j)
	if err != nil {
		g.Reporter.Log(true, "the kubelets were updated, and that could not be looked into: "+err.Error())
	}
	return err
}

// AfterUpdate applies the policy to the running system. Nobody waits for it, so a failure goes to the journal too.
func (g Guard) AfterUpdate(ctx context.Context, j engine.Job) error {
	err := g.react(ctx, j)
	if err != nil {
		g.Reporter.Log(true, "after the update: "+err.Error())
	}
	return err
}

func (g Guard) react(ctx context.Context, j engine.Job) error {
	unlock, err := g.Lock(ctx, j, true)
	if err != nil {
		return err
	}
	defer unlock()
	st, err := g.Recover(ctx, j.ID)
	if err != nil {
		return err
	}
	t := *j.Update
	t.Before.Selected = chosen(t, st)
	r := policy.React(t.Policy, t.Before, g.packaged())
	try := g.switching(ctx, "update")
	var errs []error
	if r.Enable {
		errs = append(errs, units.Enable(g.Observer.Disk(), launch.UnitName), g.Systemd.Reload())
	}
	errs = append(errs, g.repair(ctx, r, t.Before.Selected, try))
	if r.Enable && t.Active {
		errs = append(errs, g.Systemd.Start(launch.UnitName))
	}
	if r.Follow {
		errs = append(errs, g.follow(try))
	}
	for _, f := range g.Reporter.PostNotice(ctx) {
		g.Reporter.Log(f.Severity == finding.Error, f.Summary()+"; "+cmp.Or(f.Hint, "see: kubelet-switch status"))
	}
	if n, err := g.Observer.Node(st); err == nil && st.Proven.Minor.IsZero() {
		g.NoteProven(st, n)
	}
	g.Tidy(ctx, st)
	return errors.Join(errs...)
}

// chosen is the operator's selection: the one from before the transaction, or that of a switch in the middle of it.
func chosen(t policy.Transaction, st *state.State) kubever.Minor {
	if st.Last == nil || st.Last.ID == t.LastSwitch {
		return t.Before.Selected
	}
	switch st.Last.Outcome {
	case state.Switched, state.Selected:
		return st.Last.To
	case state.RolledBack:
		return cmp.Or(st.Last.Runs.Minor, t.Before.Selected)
	}
	return t.Before.Selected
}

func lastSwitch(st *state.State) string {
	if st.Last == nil {
		return ""
	}
	return st.Last.ID
}

// packaged reads all that a package can change. It leaves devices out, since each snapshot has its own.
func (g Guard) packaged() policy.Disk {
	o := g.Observer
	d := policy.Disk{Kubelets: map[kubever.Minor]inventory.FileID{}, Enabled: units.Enabled(o.Disk(), launch.UnitName)}
	kubelets, _ := o.Layout.Kubelets(o.Roots)
	for _, k := range kubelets {
		k.ID.Device = 0
		d.Kubelets[k.Minor] = k.ID
	}
	d.Selected, _ = o.Selected()
	if info, err := o.Disk().Entry(o.Layout.Loader()); err == nil {
		d.Loader = inventory.IDOf(info)
		d.Loader.Device = 0
	}
	return d
}

// UpdateHint is what to say in the package manager's output when a kubelet is installed. It may be empty.
func (g Guard) UpdateHint() string {
	d := g.packaged()
	if g.Policy == policy.Off || d.Selected.IsZero() {
		return ""
	}
	next := "The node stays on its kubelet until you run: kubelet-switch use VERSION"
	if g.Policy == policy.Follow {
		next = "The node follows if the checks pass. See: kubelet-switch status"
	}
	return fmt.Sprintf("kubelet-switch: installed kubelets: %s. %s", kubever.Join(d.Minors()), next)
}
