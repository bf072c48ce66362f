// Package engine runs a switch under the node's lock, records it on disk, and brings it to an outcome even if the caller
// or the worker dies. Start reading at Engine.Use.
package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/version"
)

// Systemd controls kubelet.service and kubelet-switch's own units.
type Systemd interface {
	// Present returns nil if systemd is available, or else the reason why it is not.
	Present() error
	Restart() error
	Stop() error
	Reload() error
	// NeedsReload reports whether the kubelet's unit has changed on disk. dropIns are those that it has there now.
	NeedsReload(dropIns []string) bool
	Start(unit string) error
	Retire(unit string)
	Busy(unit string) (bool, error)
	StartWorker(unit string, command []string) error
	StartRetries(command []string) error
	StopRetries() error
}

// Reporter reports to the log, the cluster and the login notice.
type Reporter interface {
	Log(warning bool, message string)
	Announce(*state.Record)
	// Publish updates the Node, and returns false if that must be retried.
	Publish() (done bool)
	ReviseNotice(context.Context)
}

// Engine switches one node.
type Engine struct {
	Observer *facts.Observer
	Systemd  Systemd
	Store    state.Store
	Report   Reporter
	// Servers, if set, are used instead of querying the API servers for their versions.
	Servers []version.Server
	// Workload makes Plan query the cluster for the Node and its pods.
	Workload bool
	// Self is the path of this program. A worker runs a copy of it.
	Self     string
	Progress func(step string)
	// Output shows a line of a script's output.
	Output func(line string)

	locked       bool
	reload       bool         // as in the record of the switch that is advancing
	state        *state.State // set by Recover, and valid while the lock is held
	resumeLoader func()       // releases the loader; set while the kubelet must stay stopped
}

// Use runs one switch, from taking the lock to the outcome. Cancelling ctx asks for an undo.
func (e *Engine) Use(ctx context.Context, j Job) (Result, error) {
	e.Observer.OwnPod = j.Pod
	// A restarted worker waits for the lock: it needs its own switch's outcome, even if another process has taken it over.
	begun := e.Store.Peek().Current
	unlock, err := e.Lock(ctx, j, begun != nil && begun.ID == j.ID)
	if err != nil {
		return e.unlessBegun(j, err)
	}
	defer unlock()

	// Finish an interrupted switch first. It may be this job's own.
	st, err := e.Recover(ctx, j.ID)
	if err != nil {
		return e.unlessBegun(j, err)
	}
	defer e.CleanUp(ctx, st)
	if r := e.ended(st, j.ID); r != nil {
		return resultFromRecord(r)
	}

	e.Progress("checking")
	noCopy := e.KeepRollbackTarget(ctx, st)
	rules := Rules(j.Options)
	rules.Acts, rules.Scripts = true, j.Choice == nil
	n, p, err := e.Plan(ctx, st, j.Goal, rules)
	if err != nil {
		return e.unlessBegun(j, err)
	}
	n.Kubelets.Remember(e.Observer.Roots)
	e.noteGood(n)
	st.Cordoned = st.Cordoned || n.Cluster.Node != nil && n.Cluster.Node.CordonedBySwitch
	p.Findings = finding.Waive(slices.Concat(j.Findings, p.Findings, noCopy), nil)
	p.OK = finding.OK(p.Findings)
	return e.Execute(ctx, j, n, p)
}

// Refuse records and announces a switch that a finding has stopped.
func (e *Engine) Refuse(j Job, r *state.Record, why finding.Finding) {
	state.LogTransition(e.Observer.Log, state.Checking, state.Phase(state.Refused))
	r.ID, r.User, r.Trigger = j.ID, j.User, j.Trigger
	r.Outcome, r.Error, r.PublicError = state.Refused, string(why.ID)+": "+why.Summary(), string(why.ID)+": "+why.Public()
	if j.Choice != nil && e.isRepeated(r.Entry) {
		return
	}
	_ = e.Store.Append(r.Entry) // the switch is refused even if the history can't be written
	e.Report.Announce(r)
}

// isRepeated reports whether the history has the same refusal since the last switch that succeeded.
func (e *Engine) isRepeated(refusal state.Entry) bool {
	history, _ := e.Store.History()
	for _, old := range slices.Backward(history) {
		switch {
		case old.Outcome == state.Switched || old.Outcome == state.Selected:
			return false
		case old.Target() == refusal.Target() && old.Error == refusal.Error:
			return true
		}
	}
	return false
}

// Execute carries out a plan, or refuses it. The caller has held the lock since n was observed.
func (e *Engine) Execute(ctx context.Context, j Job, n facts.Node, p plan.Plan) (Result, error) {
	st, r := n.State, p.Record
	r.Findings, r.AtStart = p.Findings, n.AtStart
	r.ID, r.User, r.Trigger, r.Cause, r.PublicCause = j.ID, j.User, j.Trigger, e.Observer.Hide(j.Cause), j.PublicCause
	if first, refused := finding.FirstError(p.Findings); refused {
		e.Refuse(j, r, first)
		return resultOf(p.Verdict, r)
	}
	r.Choice, r.Automatic, r.Fingerprint, r.Request = j.Choice, j.Choice != nil, cmp.Or(j.Generation, r.Fingerprint), requestOf(j, n, p)
	if state.IsChoice(j.Trigger) {
		r.Choice = new(n.Choosing(r.Target()))
	}
	if err := e.StoreSystem(n, r.Pin, r.BackPin); err != nil {
		return e.unlessBegun(j, err)
	}
	if !p.Changed {
		state.LogTransition(e.Observer.Log, state.Checking, state.Phase(state.Unchanged))
		p.Pods = nil // a result reports what happened to the pods, not a prediction
		e.NoteVerified(st, n)
		e.acknowledge(ctx, st, r)
		return Result{Verdict: p.Verdict, Outcome: state.Unchanged, Evicted: []string{}}, nil
	}

	if j.Options.BeforeSwitch != nil {
		j.Options.BeforeSwitch(plan.WithoutEdits(p))
	}

	// Record, drain, write, restart, verify, and undo on failure.
	e.markBegun(r)
	err := e.Run(ctx, st, r)
	if errors.Is(err, service.ErrShuttingDown) {
		return deferredToBoot(p.Verdict, r), nil
	}
	if err != nil {
		return Result{}, err
	}
	return resultOf(p.Verdict, r)
}

// Plan observes the node, rehearses the switch and returns the verdict with the plan. It changes nothing.
func (e *Engine) Plan(ctx context.Context, st *state.State, g plan.Goal, rules plan.Rules) (facts.Node, plan.Plan, error) {
	n, err := e.Observer.Node(st)
	if err != nil {
		return n, plan.Plan{}, err
	}
	n.AtStart = rules.AtStart
	reload := g.RenewsArguments(n) || g.Restart && !rules.AtStart && (n.StaleUnit || e.Systemd.NeedsReload(launch.DropIns(e.Observer.Roots)))
	if reload {
		e.Observer.AfterReload(&n)
		n.StaleUnit = false
	}
	e.Observer.Ask(ctx, &n, facts.Questions{Versions: plan.Involved(n, g), Servers: e.Servers, Node: e.Workload, Pods: e.Workload, Drain: rules.Drain, Host: true})
	e.Observer.AskControlPlane(ctx, &n)
	n.Cluster.Servers = g.After.Servers(n)
	e.Observer.ReadGood(&n)
	if rules.Acts {
		e.Observer.AskTLS(ctx, &n)
	}
	choice := plan.Choose(n, rules, g)
	p := e.rehearse(ctx, &n, rules, choice)
	if onLastGood, differs := plan.WithLastGood(n, choice); differs && plan.RejectsFiles(p) {
		if second := e.rehearse(ctx, &n, rules, onLastGood); !plan.RejectsFiles(second) {
			p = second
		}
	}
	p.Record.Reload = p.Record.Reload || reload
	p.Hide(e.Observer.Hide)
	e.logVerdict(p.Verdict)
	return n, p, ctx.Err()
}

func (e *Engine) logVerdict(v plan.Verdict) {
	log := e.Observer.Log
	for _, f := range v.Findings {
		log.Info("finding", "severity", f.Severity, "id", f.ID, "ignored", f.Ignored, "text", f.Summary())
	}
	log.Info("verdict", "target", version.Build{Minor: v.Target, Pin: v.Pin}, "passes", v.OK, "changes", v.Changed, "restart", v.Restart, "rehearsal", v.Rehearsal, "pods", v.Pods)
}

func (e *Engine) rehearse(ctx context.Context, n *facts.Node, rules plan.Rules, choice plan.Choice) plan.Plan {
	// A full start validates too, so it comes first. Only a kubelet that fails needs the runs that name each setting at fault.
	if e.Observer.RunFully != nil && rules.Rehearsal == plan.FullRehearsal {
		target := e.Observer.Unrehearsed(ctx, *n, choice.Target)
		if p := plan.Switch(*n, rules, choice, target, e.Observer.Unrehearsed(ctx, *n, choice.Back)); plan.WantsFull(*n, rules, target, p) {
			choice.Target.Early = e.Observer.StartFully(ctx, *n, target, p.Record.Checkpoints.Replace, plan.Drained(*n, p))
		}
	}
	target, back := e.Observer.Rehearse(ctx, n, choice.Target, choice.Back)
	p := plan.Switch(*n, rules, choice, target, back)
	if e.Observer.RunFully != nil && plan.WantsFull(*n, rules, target, p) {
		target.Full = e.Observer.RehearseFully(ctx, *n, target, back, p.Record.Checkpoints.Replace, plan.Drained(*n, p))
		p = plan.Switch(*n, rules, choice, target, back)
	}
	return p
}

// NoteVerified records the selected kubelet and its files as verified, if that kubelet is running and stable.
func (e *Engine) NoteVerified(st *state.State, n facts.Node) {
	e.noteGood(n)
	k, _ := n.Kubelets.Find(n.Selected)
	if !n.Runs(n.Selected) || !n.Unit.Process.Stable || k.Version == "" {
		return
	}
	st.Verified, st.Snapshot = facts.AsVerified(n.Kubelets, k), max(st.Snapshot, e.Observer.Host.BootedSnapshot())
	_ = e.Store.Save(st) // no change was requested, so a full disk is not a failure
}

// acknowledge clears the notice about an automatic fallback or restore, or about a kubelet that was held back, once the
// operator selects the running kubelet.
func (e *Engine) acknowledge(ctx context.Context, st *state.State, r *state.Record) {
	if r.Choice != nil {
		r.Choice.Selected = r.Target()
		e.SaveChoice(*r.Choice)
	}
	if st.Last.Unrequested() && !st.Last.Acknowledged && !r.Automatic {
		st.Last.Acknowledged = true
		_ = e.Store.Save(st) // at worst the notice stays
	}
	e.Report.ReviseNotice(ctx)
}

// SaveChoice stores a choice, on a node whose gate would read it.
func (e *Engine) SaveChoice(c state.Choice) {
	if !units.Enabled(e.Observer.Disk(), units.Start) {
		return
	}
	if err := e.Store.SaveChoice(c); err != nil { // the selection then counts as made by hand
		e.Report.Log(true, "the choice of kubelet "+c.Selected.String()+" was not recorded: "+err.Error())
	}
}
