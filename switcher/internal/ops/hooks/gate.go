package hooks

import (
	"context"
	"errors"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/change/rule"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
)

const (
	// gateLimit keeps a node from being without a kubelet for the 40 seconds after which it can be marked NotReady.
	gateLimit = 30 * time.Second
	// askedFile exists after a start of the unit that did not get the wanted kubelet. For askedLimit, the reconciler may make up for
	// that with another restart.
	askedFile  = paths.Run + "/asked"
	askedLimit = 15 * time.Minute
)

// BeforeStart is the gate: it decides what the unit's queued start runs. It never waits for that start, which waits for this
// process, and leaves the verification to the reconciler. Unless there is something to check, it only reads files.
func (g Runner) BeforeStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, gateLimit)
	defer cancel()
	ask := g.Observer.Version
	g.Observer.Version = func(_ context.Context, program string) (string, error) { return ask(ctx, program) } // the limit is for these too
	err := g.Reselect(ctx)
	if g.isSwitching() {
		if r := g.Store.Peek().Current; r != nil && r.MayStart { // nothing was checked while the kubelet was stopped
			g.Wake()
		}
		return err
	}
	s := rule.Situation{AtStart: true, Booted: !g.Observer.Roots.Exists(memoryFile), Done: map[rule.Key]bool{}}
	n, next, lookErr := g.decide(ctx, &s)
	isWaiting := lookErr == nil && rule.Wanted(n) != nil
	if isWaiting {
		g.ask()
	}
	isUnfinished := install.IsUnfinished(g.Engine)
	if lookErr != nil || isWaiting || isUnfinished || next.Kind != rule.Rest {
		defer g.Wake()
	}
	if lookErr != nil || !isForTheGate(next) && !isUnfinished {
		return errors.Join(err, lookErr)
	}
	g.Connect()
	unlock, lockErr := g.lockUnlessSwitching(ctx, engine.NewJob(g.Options, plan.Goal{}, state.StartTrigger))
	if unlock == nil {
		return errors.Join(err, lockErr)
	}
	defer unlock()
	err = errors.Join(err, install.Finish(ctx, g.Engine))
	for {
		n, next, lookErr = g.decide(ctx, &s)
		if lookErr != nil || !isForTheGate(next) {
			return errors.Join(err, lookErr)
		}
		s.Done[next.Key()] = true
		err = errors.Join(err, g.act(ctx, n, s, next))
	}
}

func isForTheGate(a rule.Action) bool {
	return a.Kind == rule.Reset || a.Kind == rule.Stay || a.Kind == rule.Switch
}

// isSwitching reports whether a switch is under way, which may be waiting for this very start.
func (g Runner) isSwitching() bool { return g.Store.Locked() != nil && g.Store.Peek().Current != nil }

// lockUnlessSwitching returns no unlock if a switch is under way.
func (g Runner) lockUnlessSwitching(ctx context.Context, j engine.Job) (unlock func(), err error) {
	for !g.isSwitching() {
		unlock, err = g.Lock(ctx, j, false) // pauses if the lock is held
		if _, locked := errors.AsType[*state.LockedError](err); !locked || ctx.Err() != nil {
			return unlock, err
		}
	}
	return nil, nil
}

func (g Runner) ask() {
	now, _ := time.Now().MarshalText()
	_ = g.Observer.Disk().Write(askedFile, now, 0o600) // at worst the kubelet waits for the next start
}

func (g Runner) isAsked() bool {
	var asked time.Time
	text, _ := g.Observer.Roots.Read(askedFile)
	return asked.UnmarshalText(text) == nil && time.Since(asked).Abs() < askedLimit
}

func (g Runner) answer() {
	_ = g.Observer.Disk().Remove(askedFile) // it expires anyway
}
