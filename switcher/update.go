package switcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/policy"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// transaction is the node as a package transaction found it.
type transaction struct {
	Policy policy.Policy
	Before policy.Disk
	// Active means that the kubelet's unit was started.
	Active bool
	// LastSwitch tells a switch of ours in mid-transaction from a package script's edit.
	LastSwitch string
}

// Update is a package transaction that has begun.
type Update struct {
	settings Settings
	m        *machine
	found    transaction
	snapshot bool
}

// BeginUpdate notes what is installed and selected. snapshot is the folder of the OS snapshot that the
// transaction writes to, if it does. It runs no kubelet, and sends no request.
func BeginUpdate(s Settings, snapshot string) *Update {
	m := newMachine(s.unattended(nil), paths.Roots{System: cmp.Or(snapshot, "/"), Data: "/"})
	_ = os.Remove(paths.Unguarded)
	// systemd keeps this link while a unit runs. Asking it over D-Bus could keep zypper waiting.
	_, inactive := os.Lstat(path.Join(path.Dir(paths.RuntimeUnits), "units", "invocation:"+launch.UnitName))
	return &Update{s, m, transaction{s.OnUpdate, m.packaged(), inactive == nil, lastSwitch(m.peek())}, snapshot != ""}
}

// End applies the policy. On the running system it hands that to a worker, and doesn't wait.
func (u *Update) End(ctx context.Context) error {
	after := u.m.packaged()
	if u.settings.OnUpdate == policy.Off || after.Equal(u.found.Before) {
		return nil
	}
	if u.snapshot {
		return u.m.reactInSnapshot(ctx, policy.React(u.settings.OnUpdate, u.found.Before, after), u.found.Before.Selected)
	}
	m, err := open(u.m.Options)
	if err != nil {
		return err
	}
	defer m.close()
	j := newJob(m.Options, goal{}, "update")
	if j.Update = &u.found; m.systemd == nil {
		_, err := m.run(ctx, j)
		return err
	}
	if err = m.submit(j); err != nil {
		service.Log(true, "the kubelets were updated, and that could not be looked into: "+err.Error(), nil)
	}
	return err
}

func lastSwitch(st *state.State) string {
	if st.Last == nil {
		return ""
	}
	return st.Last.ID
}

// packaged reads all that a package can change. It leaves devices out, since each snapshot has its own.
func (m *machine) packaged() policy.Disk {
	d := policy.Disk{Kubelets: map[Minor]inventory.FileID{}, Enabled: m.enabled(launch.UnitName)}
	kubelets, _ := inventory.Scan(m.roots)
	for _, k := range kubelets {
		k.ID.Device = 0
		d.Kubelets[k.Minor] = k.ID
	}
	d.Selected, _ = kubeletUnit{m}.Selected()
	if entry, err := m.roots.Entry(paths.Loader); err == nil {
		if info, err := os.Lstat(entry); err == nil {
			d.Loader = inventory.IDOf(info)
			d.Loader.Device = 0
		}
	}
	return d
}

// react is the worker's part of an update. It holds the lock.
func (m *machine) react(ctx context.Context, st *state.State, j job) error {
	t := *j.Update
	if last := st.Last; lastSwitch(st) != t.LastSwitch && last != nil {
		switch last.Outcome {
		case Switched, Selected:
			t.Before.Selected = last.To
		case RolledBack:
			t.Before.Selected = cmp.Or(last.Runs.Minor, t.Before.Selected)
		}
	}
	r := policy.React(t.Policy, t.Before, m.packaged())
	var errs []error
	if r.Enable {
		errs = append(errs, m.enable(launch.UnitName), m.reload())
	}
	try := m.attempt(ctx, st, "update")
	errs = append(errs, m.mend(r, t.Before.Selected, try))
	if r.Enable && t.Active && m.systemd != nil {
		errs = append(errs, m.systemd.Start(launch.UnitName))
	}
	if r.Follow {
		errs = append(errs, m.followUp(try))
	}
	for _, f := range m.refreshNotice(ctx) {
		service.Log(f.Severity == finding.Error, Printable(f.Summary()+"; "+cmp.Or(f.Hint, "see: kubelet-switch status")), nil)
	}
	if n, err := m.observe(st); err == nil && st.Proven.Minor.IsZero() {
		m.settle(st, n)
	}
	m.publish(nil)
	return errors.Join(errs...)
}

// attempt tries one unattended switch, under options that change makes.
type attempt func(target Minor, change func(*Options)) (Outcome, error)

func (m *machine) attempt(ctx context.Context, st *state.State, trigger string) attempt {
	return func(target Minor, change func(*Options)) (Outcome, error) {
		other := m.with(change)
		result, err := other.perform(ctx, st, newJob(other.Options, goal{Version: target.String()}, trigger))
		return result.Outcome, err
	}
}

// mend repairs what a transaction did to the selection, which was this.
func (m *machine) mend(r policy.Reaction, was Minor, try attempt) error {
	if !r.PutBack.IsZero() {
		n, err := m.observe(&state.State{})
		if err != nil {
			return err
		}
		// It is the operator's own choice, so no check stands in its way.
		_, err = try(r.PutBack, func(o *Options) { o.Force, o.Drain, o.Fix, o.NoRestart = true, false, false, n.Runs(r.PutBack) })
		return err
	}
	if !r.Gone {
		return nil
	}
	done, err := m.replace(was, r.Replacements, try)
	if !done && err == nil {
		err = fmt.Errorf("%w after the next restart: the selected kubelet %s was removed, and none of the others (%s) passes the checks; see: kubelet-switch history", ErrNoKubelet, was, kubever.Join(r.Replacements))
	}
	return err
}

// replace switches to the first candidate that passes. If it must do without the word of an API server,
// it takes the older ones first: those can't be too new.
func (m *machine) replace(gone Minor, candidates []Minor, try attempt) (done bool, err error) {
	n, err := m.observe(&state.State{})
	if err != nil {
		return false, err
	}
	change := func(o *Options) { o.Drain = false }
	if c := m.ask(context.Background(), n, questions{}); c.Unreachable != "" || len(c.Unasked) > 0 {
		change = func(o *Options) { o.Drain, o.Ignore = false, []string{string(finding.APIUnreachable)} }
		newer := func(k Minor) int { return max(0, k.Compare(gone)) }
		candidates = slices.SortedStableFunc(slices.Values(candidates), func(a, b Minor) int { return newer(a) - newer(b) })
	}
	for _, k := range candidates {
		if outcome, err := try(k, change); err != nil || outcome == Switched || outcome == Selected || outcome == Unchanged {
			return err == nil, err
		}
	}
	return false, nil
}

// followUp moves to the newest kubelet that passes, else restarts on a patch update of the running one.
func (m *machine) followUp(try attempt) error {
	n, err := m.observe(&state.State{})
	if err != nil || n.Selected.IsZero() || !n.Joined {
		return err
	}
	for _, k := range slices.Backward(n.Kubelets.Minors()) {
		if n.Selected.Before(k) || k == n.Selected && n.Unit.Process.Replaced {
			if outcome, err := try(k, func(*Options) {}); err != nil || outcome != Refused {
				return err
			}
		}
	}
	return nil
}

// UpdateHint is what to say in zypper's output when a kubelet is installed. It is empty if there is nothing to say.
func UpdateHint(s Settings) string {
	m := newMachine(Options{}, paths.Host)
	d := m.packaged()
	kubelets, _ := inventory.Scan(m.roots)
	if s.OnUpdate == policy.Off || d.Selected.IsZero() {
		return ""
	}
	next := "The node stays on its kubelet until you run: kubelet-switch use VERSION"
	if s.OnUpdate == policy.Follow {
		next = "The node follows if the checks pass. See: kubelet-switch status"
	}
	return fmt.Sprintf("kubelet-switch: installed kubelets: %s. %s", kubever.Join(kubelets.Minors()), next)
}
