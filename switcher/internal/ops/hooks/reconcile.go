package hooks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// memoryFile is in /run, so the first run of the reconciler in a boot finds none. It does survive a soft reboot.
const memoryFile = paths.Run + "/verdict.json"

// memory is what one run of the reconciler leaves for the next, for the gate, and for health-checker.
type memory struct {
	// Snapshot is the OS snapshot that was last judged. Against says why it must be rolled back.
	Snapshot uint64 `json:"snapshot"`
	Against  string `json:"against,omitempty"`
	// Setup and Kubelets are digests of what was last published.
	Setup    string `json:"setup,omitempty"`
	Kubelets string `json:"kubelets,omitempty"`
	// Passed is the generation that has last passed its checks.
	Passed string `json:"passed,omitempty"`
}

func (g Runner) memory() (m memory) {
	data, _ := g.Observer.Roots.Read(memoryFile)
	_ = json.Unmarshal(data, &m) // without it, the work is done again
	return m
}

func (g Runner) remember(change func(*memory)) {
	m := g.memory()
	change(&m)
	data, _ := json.Marshal(m)
	if old, _ := g.Observer.Roots.Read(memoryFile); !bytes.Equal(old, data) {
		_ = g.Observer.Disk().Write(memoryFile, data, 0o600) // without it, the work is done again, and a snapshot stays
	}
}

// decide looks at the node, and asks the rule. It asks the API servers only if that may end a rejection.
func (g Runner) decide(ctx context.Context, s *rule.Situation) (facts.Node, rule.Action, error) {
	o := g.Observer
	n, err := o.Node(g.Store.Peek())
	if err != nil {
		return n, rule.Action{}, err
	}
	minors := []version.Minor{n.Selected, n.State.Verified.Minor, n.Choice().Wanted.Minor}
	if g.Policy == policy.Follow {
		minors = append(minors, n.Newer().Minors()...)
	}
	o.Probe(ctx, &n, minors...)
	n.Kubelets.Remember(o.Roots)
	o.ReadGood(&n)
	s.Fresh, s.Reset = o.Fresh(n)
	if !s.AtStart {
		s.Asked, s.Installing, s.Passed = g.isAsked(), g.isInstalling(), g.memory().Passed
		if len(n.State.Rejected) > 0 && (rule.Wanted(n) != nil || rule.Unusable(n).ID != "") {
			o.Ask(ctx, &n, facts.Questions{})
		}
	}
	return n, rule.Next(n, *s), nil
}

// Reconcile is the reconciler: it does what the rule says, until that has nothing more to do. It takes the lock only to
// change something, and takes each action at most once.
func (g Runner) Reconcile(ctx context.Context) error {
	g.yieldToStart(ctx)
	g.awaitLock(ctx)
	errs := []error{install.Finish(ctx, g.Engine), g.endAbandoned(ctx)}
	s := g.situation()
	const startLimit = 2 * time.Minute // a unit that starts another program has no kubelet for good
	var waits time.Duration
	for awaited, acted := false, false; ctx.Err() == nil; g.awaitLock(ctx) {
		n, next, err := g.decide(ctx, &s)
		if err != nil {
			return errors.Join(append(errs, err)...)
		}
		g.Observer.Log.Debug("next", "action", next.Kind, "kubelet", next.Kubelet.Build())
		switch next.Kind {
		case rule.Wait:
			waits += patience
			s.Done[next.Key()] = next.ID != "" && waits > startLimit
			g.wait(ctx)
			errs = append(errs, g.endAbandoned(ctx))
			continue
		case rule.Check, rule.Rest:
			g.judgeSnapshot(s, errors.Join(errs...))
		case rule.Resume, rule.Replace, rule.Verify:
			if !awaited && !g.answers(ctx, n) {
				awaited = true
				g.awaitRuntime(ctx)
				continue
			}
		default:
		}
		if next.Kind == rule.Rest {
			defer g.wakeIfChanged(n)
			return errors.Join(append(errs, g.rest(ctx, n, s, acted))...)
		}
		err = g.take(ctx, n, s, next)
		if errors.Is(err, errOvertaken) {
			continue
		}
		if err != nil {
			g.Reporter.Log(true, err.Error())
		}
		s.Done[next.Key()], acted, errs = true, acted || next.Kind != rule.Observe, append(errs, err)
	}
	return ctx.Err()
}

// wakeIfChanged asks for another run if the node is no longer as it was seen. systemd watches no file while this process runs.
func (g Runner) wakeIfChanged(seen facts.Node) {
	was, _ := g.Reporter.Digests(seen)
	now, err := g.look()
	if is, _ := g.Reporter.Digests(now); err == nil && is != was {
		g.Wake()
	}
}

// situation returns what stays the same during one run.
func (g Runner) situation() rule.Situation {
	s := rule.Situation{Booted: !g.Observer.Roots.Exists(memoryFile), Boot: g.Observer.Host.BootID(), Done: map[rule.Key]bool{}}
	booted, judged, known := g.Observer.Host.BootedSnapshot(), g.memory().Snapshot, g.Store.Peek().Snapshot
	if booted != judged {
		n, _ := g.look() // a node that can't be read has no stable kubelet
		// With nothing judged, kubelet-switch may have been installed during this boot, so only a newer snapshot counts as applied.
		s.Applied = n.Unit.Process.Stable && (judged != 0 || known != 0 && booted > known)
		s.NewSnapshot = booted > known && !s.Applied
	}
	return s
}

// errOvertaken means that someone else has changed the node since the rule was asked.
var errOvertaken = errors.New("the node has changed")

// take takes one action. Those that only watch give way to anyone who takes the lock.
func (g Runner) take(ctx context.Context, n facts.Node, s rule.Situation, a rule.Action) error {
	switch {
	case a.Kind == rule.Check:
		return g.checkAhead(ctx, n, s, a)
	case a.Kind == rule.Observe, a.Kind == rule.Verify && n.IsVerified(n.Selection()):
		if healthy, err := g.observe(ctx, n, s, a); healthy || err != nil || a.Kind == rule.Observe {
			return err
		}
	}
	return g.locked(ctx, triggerOf(s, a), s, a, func(n facts.Node) error { return g.act(ctx, n, s, a) })
}

// locked calls do under the lock, if the rule still has the same action then.
func (g Runner) locked(ctx context.Context, holder string, s rule.Situation, a rule.Action, do func(facts.Node) error) error {
	unlock, err := g.Lock(ctx, engine.NewJob(g.Options, plan.Goal{}, holder), true)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := g.Load(); err != nil {
		return err
	}
	n, now, err := g.decide(ctx, &s)
	if err == nil && now.Key() != a.Key() {
		return errOvertaken
	}
	if err != nil {
		return err
	}
	return do(n)
}

// act takes an action that changes the node. The caller holds the lock.
func (g Runner) act(ctx context.Context, n facts.Node, s rule.Situation, a rule.Action) error {
	var err error
	if a.Kind == rule.Reset {
		n.State, err = g.Load()
	} else {
		n.State, err = g.Recover(ctx, "")
	}
	if err != nil {
		return err
	}
	switch trigger := triggerOf(s, a); a.Kind {
	case rule.Reset:
		return g.reset(ctx, n, s.Reset)
	case rule.Replace:
		return g.replaceSelected(ctx, n, s, a.Generation, trigger)
	case rule.Verify:
		return g.adopt(ctx, n, trigger)
	case rule.Revert:
		_, err = g.switching(ctx, n, trigger)(version.Build{Minor: n.Selected}, g.unchecked(false), finding.Finding{})
	case rule.Stay:
		return g.stay(n)
	case rule.Switch:
		return g.switchTo(ctx, n, s, a.Generation, trigger)
	default:
	}
	return err
}

// triggerOf returns what the history names as the cause of an action.
func triggerOf(s rule.Situation, a rule.Action) string {
	isRepair := a.Kind == rule.Replace || a.Kind == rule.Verify
	switch {
	case a.Kind == rule.Reset:
		return state.CleanUp
	case s.Applied:
		return state.ApplyTrigger
	case (s.Booted || s.NewSnapshot) && (isRepair || a.Selected && !a.AtOnce):
		return state.BootTrigger
	case s.AtStart || a.Kind == rule.Verify || a.Kind == rule.Resume || s.Asked && !a.AtOnce:
		return state.StartTrigger
	}
	return state.UpdateTrigger
}

const patience = time.Second

// yieldToStart waits while the kubelet is starting, since any work beside it prolongs the time without a kubelet on a small node.
func (g Runner) yieldToStart(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, service.StableAfter)
	defer cancel()
	o, l := g.Observer, g.Observer.Launch()
	isStarting := func() bool {
		return l.Healthz() != "" && ctx.Err() == nil && units.Active(o.Disk(), launch.UnitName) && o.Host.Healthz(ctx, l.Healthz()) != nil
	}
	if isStarting() && o.Missing(ctx, g.Store.Peek().Verified.Minor, l).What == "" { // awaitRuntime must see what is late
		for time.Sleep(patience / 2); isStarting(); {
			time.Sleep(patience / 2)
		}
	}
}

func (g Runner) awaitLock(ctx context.Context) {
	for ctx.Err() == nil && g.Store.Locked() != nil {
		time.Sleep(patience)
	}
}

// wait waits for a package manager, but not past a start of the unit, which may need its verification.
func (g Runner) wait(ctx context.Context) {
	time.Sleep(patience)
	for ctx.Err() == nil && g.isInstalling() && !g.Observer.Roots.Exists(paths.Wake) {
		time.Sleep(patience)
	}
	_ = g.Observer.Disk().Remove(paths.Wake) // it only causes another run
}

// unlessLocked runs something that changes nothing, and cancels it as soon as anyone else takes the lock.
func (g Runner) unlessLocked(ctx context.Context, do func(context.Context)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(2 * service.Poll):
			}
			if err := g.Store.Locked(); err != nil && !state.IsCleanUp(err) {
				cancel(errOvertaken)
			}
		}
	}()
	do(ctx)
	return context.Cause(ctx)
}

// rest publishes what has changed since the last run, and cleans up. If nothing has, it sends no request.
func (g Runner) rest(ctx context.Context, n facts.Node, s rule.Situation, acted bool) error {
	held, isHeldBack := rule.HeldBack(n)
	if !g.Observer.Roots.Exists(paths.Wake) && (!isHeldBack || held.Rejection.Cause.ID != finding.APIUnreachable) {
		g.answer()
	}
	unlock, err := g.Lock(ctx, engine.NewJob(g.Options, plan.Goal{}, state.CleanUp), true)
	if err != nil {
		return err
	}
	st, err := g.Load()
	if err == nil {
		n, err = g.Observer.Node(st)
	}
	if err != nil {
		unlock()
		return err
	}
	if st.Current == nil && n.Kubelets.Usable(n.Selected) && n.IsKnownSelection() {
		g.SaveChoice(n.Choice())
	}
	if g.Policy != policy.Off && n.Joined && g.Systemd.Present() == nil {
		_ = g.Store.Reserve() // the next run tries again
	}
	was := g.memory()
	setup, kubelets := g.Reporter.Digests(n)
	switch {
	case s.Booted:
		g.CleanUpAfterBoot(ctx, st)
	case acted || setup != was.Setup || st.Cordoned || g.Reporter.HasEvents():
		g.CleanUp(ctx, st)
	default:
		g.KeepRollbackTarget(ctx, st) // the next clean-up reports a copy that can't be made
	}
	unlock()
	g.remember(func(m *memory) { m.Setup, m.Kubelets = setup, kubelets })
	if (acted || isHeldBack && !g.Reporter.HasNotice() || kubelets != was.Kubelets) && (g.Policy != policy.Off || g.Reporter.HasVeto() || st.Last.Unrequested()) {
		g.postNotice(ctx)
	} else {
		g.Reporter.ReviseNotice(ctx)
	}
	return nil
}
