// Package rule decides what to do next with a node that no operator is attending to. It is pure, and goes by the node's state
// alone: an event only makes the gate or the reconciler ask. Start reading at Next.
package rule

import (
	"fmt"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
)

// Situation is what the caller knows besides the node.
type Situation struct {
	// AtStart means that the gate asks, and systemd waits for it.
	AtStart bool
	// Fresh means that no kubelet has run since the node was made or reset, and Reset that one ran before.
	Fresh, Reset bool
	// Booted means that the reconciler runs for the first time in the boot whose id is Boot.
	Booted bool
	Boot   string
	// NewSnapshot means that no kubelet has run on this OS snapshot. Applied means that one was applied beneath a running kubelet.
	NewSnapshot, Applied bool
	// Installing means that a package manager is at work.
	Installing bool
	// Asked means that a recent start of the unit did not get the wanted kubelet.
	Asked bool
	// Passed is the generation that has last passed its checks.
	Passed string
	// Done has the actions that the caller has taken. None is returned again.
	Done map[Key]bool
}

// Kind is a kind of action.
type Kind string

const (
	// Reset forgets the cluster, and selects the distribution's kubelet and arguments with no check.
	Reset Kind = "reset"
	// Resume finishes an interrupted switch. That starts no kubelet that someone has stopped.
	Resume Kind = "resume"
	// Replace finds a kubelet in place of a selected one that is gone.
	Replace Kind = "replace"
	// Verify verifies what has started, and undoes it if it fails. Observe only records it as verified if it is healthy.
	Verify  Kind = "verify"
	Observe Kind = "observe"
	// Revert restarts the selected kubelet in place of one that a package has started.
	Revert Kind = "revert"
	// Stay selects the verified kubelet in place of a rejected one.
	Stay Kind = "stay"
	// Check checks a generation for a later start. Switch checks it, and starts it.
	Check  Kind = "check"
	Switch Kind = "switch"
	// Wait waits for a start of the unit, or for a package manager.
	Wait Kind = "wait"
	// Rest publishes, and cleans up.
	Rest Kind = "rest"
)

// Action is what to do next, and with which generation.
type Action struct {
	Kind Kind
	Generation
}

// Key identifies an action.
type Key struct {
	Kind Kind
	ID   string
}

func (a Action) Key() Key { return Key{a.Kind, a.ID} }

// Next returns the action of the first row that has one.
func Next(n facts.Node, s Situation) Action {
	rows := []func(facts.Node, Situation) Action{reset, resume, replace, revert, verify, pursue}
	if s.AtStart { // nothing runs yet
		rows = []func(facts.Node, Situation) Action{reset, resume, pursue, replace, verify}
	} else if starting := (Action{Wait, Generation{ID: launch.UnitName}}); n.Unit.Starting && !s.Done[starting.Key()] {
		return starting
	}
	for _, row := range rows {
		if a := row(n, s); a.Kind != "" && !s.Done[a.Key()] {
			return a
		}
	}
	return Action{Kind: Rest}
}

func when(applies bool, kind Kind, g Generation) Action {
	if !applies {
		return Action{}
	}
	return Action{kind, g}
}

func reset(n facts.Node, s Situation) Action {
	_, isUpdate := n.Update()
	if n.Policy == policy.Off {
		return when(s.AtStart && n.Control.Renewed != nil, Reset, Generation{})
	}
	return when(s.Reset || s.Fresh && (isUpdate || n.Control.Renewed != nil), Reset, Generation{})
}

func resume(n facts.Node, _ Situation) Action {
	if n.State.Current == nil {
		return Action{}
	}
	return Action{Resume, Generation{ID: n.State.Current.ID}}
}

// isGuarded is false under the policy off, which guards only a boot.
func isGuarded(n facts.Node, s Situation) bool {
	return n.Policy != policy.Off || s.Booted || s.NewSnapshot
}

func replace(n facts.Node, s Situation) Action {
	_, installed := n.Kubelets.Find(n.Selected)
	_, hasFallback := Fallback(n)
	if Unusable(n).ID == "" || installed && hasFallback || !isGuarded(n, s) { // a broken kubelet with a fallback is just rejected
		return Action{}
	}
	isDown := n.Unit.State == service.Failing || s.AtStart
	switch {
	case isDown && !n.Joined, !isDown && !n.IsKnownSelection() && !s.Applied:
		return Action{} // its operator may be about to install it
	case s.Installing && (!isDown || !hasFallback):
		return Action{Kind: Wait}
	}
	files := []string{n.Selection().String()}
	for _, k := range n.Kubelets {
		files = append(files, fmt.Sprint(k.Path, k.ID.Size, k.Modified.UnixNano()))
	}
	slices.Sort(files)
	g := Generation{ID: n.Launch.Digest(append(files, plan.Fingerprint(n, n.Selection(), n.Launch)))}
	g.Rejection = n.State.Rejection(g.ID)
	return when(s.AtStart || g.Rejection == nil || g.Rejection.Boot != s.Boot || isDue(n, s, g.Rejection), Replace, g)
}

func revert(n facts.Node, _ Situation) Action {
	running := n.Running()
	return when(n.Policy != policy.Off && !running.IsZero() && running != n.Selected && n.IsVerified(n.Selection()), Revert, Generation{})
}

// blockedPause is how long a repair waits after one that could not write a file.
const blockedPause = 2 * time.Minute

func verify(n facts.Node, s Situation) Action {
	isFailing := n.Unit.State == service.Failing
	if n.Idle() || n.State.Current != nil || !isGuarded(n, s) || n.Selected.IsZero() || !s.AtStart && !isFailing && !n.Runs(n.Selected) {
		return Action{}
	}
	if _, hasFallback := Fallback(n); Unusable(n).ID != "" && !hasFallback { // that is for Replace
		return Action{}
	}
	isNewBinary, isEdited := !n.IsVerified(n.Selection()), n.StartedOnTheseFiles() && plan.LastGoodChanges(n) != nil
	g := Generation{ID: plan.Fingerprint(n, n.Selection(), n.Launch)}
	r, last := n.State.Rejection(g.ID), n.State.Last
	// One repair of each generation in a boot, so as not to fight a configuration manager, or restart a node that can't be helped.
	isRepaired := r != nil && r.Failed && r.Boot == s.Boot && (r.Unrepaired || !isNewBinary)
	isBlocked := last != nil && last.Fingerprint == g.ID && (last.UndoBlocked || last.Fault.CouldNotBegin()) && n.Now.Sub(last.Time).Abs() < blockedPause
	if (isNewBinary || isEdited || s.NewSnapshot) && !n.State.Verified.Minor.IsZero() && !isRepaired && !isBlocked {
		return Action{Verify, g}
	}
	return when(!isFailing && (isNewBinary || isEdited || len(n.Good) == 0 && n.StartedOnTheseFiles()), Observe, g)
}

func pursue(n facts.Node, s Situation) Action {
	if n.Idle() || n.State.Current != nil || s.Fresh {
		return Action{}
	}
	_, hasFallback := Fallback(n)
	for _, g := range Wanted(n) {
		isSelected := g.Kubelet.Build() == n.Selection() && !g.Arguments
		isApplied := s.Applied && isSelected && n.Running() != n.Selected
		a := Action{Check, g}
		switch {
		case isSelected && g.Rejection != nil && hasFallback && (s.AtStart || isApplied):
			a.Kind = Stay
		case g.Rejection != nil && (s.AtStart || !isDue(n, s, g.Rejection)), isSelected && n.Runs(n.Selected):
			continue
		case s.AtStart && (isSelected && !hasFallback || g.AtOnce && !g.Selected): // follow may have to drain first
			continue
		case s.AtStart:
			a.Kind = Switch
		case s.Installing:
			return Action{Kind: Wait}
		case g.AtOnce || s.Asked || isApplied:
			a.Kind = Switch
		case s.Passed == g.ID && g.Rejection == nil || n.Unit.State == service.Unknown:
			return Action{}
		}
		if !s.Done[a.Key()] {
			return a
		}
		if g.Rejection == nil { // its checks did not finish, and what is less wanted must not overtake it
			return Action{}
		}
	}
	return Action{}
}

// isDue reports whether the cause of a rejection may be gone. A kubelet that has failed after its start may harm pods each time,
// so that is tried again only if someone restarts the unit by hand.
func isDue(n facts.Node, s Situation, r *state.Rejection) bool {
	const firstPause, longestPause, pauseWhileDown = 9 * time.Minute, 24 * time.Hour, 5 * time.Minute
	if r.Failed {
		return s.Asked && !s.Booted && n.Unit.State == service.Running && n.Unit.Restarts == 0
	}
	pause := min(firstPause<<min(r.Repeats, 10), longestPause)
	if n.Down() {
		pause = pauseWhileDown
	}
	isAsked := s.Asked && n.Unit.State == service.Running && r.Cause.ID != finding.APIUnreachable
	return isAsked || r.Servers != "" && r.Servers != Servers(n) && n.Cluster.Unreachable == "" || n.Now.Sub(r.Time).Abs() > pause
}
