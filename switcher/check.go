package switcher

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
)

// Verdict is all that the checks say of a switch, and what it would do.
type Verdict struct {
	Target   Minor     `json:"target"`
	From     Minor     `json:"from"`
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
	// Changed says whether the switch does anything.
	Changed bool `json:"changed"`
	Restart bool `json:"restart"`
	// NoRestart says why a change waits for the kubelet's next start.
	NoRestart string `json:"noRestart,omitempty"`
	// Diff is the change to the files, in unified form.
	Diff string `json:"diff"`
}

// Check is Use without the change. With no version it checks the selected kubelet.
func Check(ctx context.Context, o Options, version string) (Verdict, error) {
	return check(ctx, o, goal{Version: version})
}

// CheckRollback is Rollback without the change.
func CheckRollback(ctx context.Context, o Options) (Verdict, error) {
	return check(ctx, o, goal{Rollback: true})
}

func check(ctx context.Context, o Options, g goal) (Verdict, error) {
	m, err := open(o)
	if err != nil {
		return Verdict{}, err
	}
	defer m.close()
	p, err := m.plan(ctx, m.peek(), g, m.Drain || len(m.APIVersions) == 0)
	return p.Verdict, err
}

// goal is what was asked for: a rollback, a version, or with neither the selected kubelet.
type goal struct {
	Version  string
	Rollback bool
}

const latest = "latest"

func (g goal) parse() (kubever.Version, error) {
	if g.Version == "" || g.Version == latest {
		return kubever.Version{}, nil
	}
	v, err := kubever.Parse(strings.TrimPrefix(g.Version, "kubelet"))
	if err != nil {
		return v, usage("%q is not a version such as 1.33, v1.33, kubelet1.33, 1.33.4 or latest", g.Version)
	}
	return v, nil
}

// plan is a verdict, and all that it takes to carry it out.
type plan struct {
	Verdict
	node node
	// tree is the node's files as the target will find them, and launch what it is started with then.
	tree   paths.Overlay
	launch launch.Launch
	// back is the files as an undo leaves them.
	back        paths.Overlay
	changes     []state.Change
	fixed       bool
	checkpoints state.Checkpoints
	fingerprint string
}

func (p *plan) add(found ...Finding) { p.Findings = append(p.Findings, found...) }

// plan observes the node, and checks the switch. It changes nothing. With online, it asks the cluster
// about this node and its pods.
func (m *machine) plan(ctx context.Context, st *state.State, g goal, online bool) (plan, error) {
	want, err := g.parse()
	if err != nil {
		return plan{}, err
	}
	p := plan{tree: paths.Overlay{Roots: m.roots}}
	if p.node, err = m.observe(st); err != nil {
		return plan{}, err
	}
	n := &p.node
	// The cluster is asked while the kubelets are.
	asked, answer := *n, make(chan checks.Cluster, 1)
	go func() { answer <- m.ask(ctx, asked, questions{node: online && m.live, pods: online && m.live}) }()
	awaitCluster := sync.OnceFunc(func() { n.Cluster = <-answer })

	switch {
	case g.Rollback:
		want.Minor = m.planRollback(&p)
	case g.Version == latest:
		n.Kubelets.Probe(ctx, slices.DeleteFunc(n.Kubelets.Minors(), func(k Minor) bool { return k.Before(n.Selected) })...)
		awaitCluster()
		want.Minor, p.Findings = checks.Latest(n.Node)
	case g.Version == "":
		if want.Minor = n.Selected; n.Selected.IsZero() {
			p.add(n.Unselected)
		}
	}
	p.Target, p.From = want.Minor, n.Current()
	if p.Target.IsZero() {
		awaitCluster()
	} else {
		m.examine(ctx, &p, want, awaitCluster)
		if g.Rollback {
			m.planOldCheckpoints(&p)
		}
		m.planCheckpoints(&p)
	}
	p.Findings = finding.Waive(p.Findings, m.waived())
	p.OK = finding.OK(p.Findings)
	p.Changed, p.Restart = p.Changed && p.OK, p.Restart && p.OK
	return p, ctx.Err()
}

// examine runs the checks on a known target, and works out the change.
func (m *machine) examine(ctx context.Context, p *plan, want kubever.Version, awaitCluster func()) {
	n := &p.node
	n.Kubelets.Probe(ctx, p.Target, n.Current(), n.Selected, n.State.Proven.Minor)
	p.add(checks.Installed(n.Node, want)...)
	p.back = m.wayBackTree(*n, p.Target)
	unit, rehearsable := checks.Unit(n.Node)
	p.add(unit...)

	var target, back rehearsed
	var wg sync.WaitGroup
	if target.tree = p.tree; n.Joined && rehearsable && n.Kubelets.Usable(p.Target) {
		seen := *n
		wg.Go(func() { target = m.rehearse(ctx, seen, p.Target, p.tree) })
		if way := seen.WayBack(); !way.IsZero() && way != p.Target {
			wg.Go(func() { back = rehearseAsIs(ctx, seen, way, p.back) })
		}
	}
	m.observeHost(ctx, n)
	awaitCluster()
	wg.Wait()
	p.tree, p.fixed = target.tree, len(target.tree.Files) > 0
	p.launch = launch.Resolve(p.tree, n.unit)

	p.add(checks.Skew(n.Node, p.Target, m.Unattended)...)
	p.add(target.findings...)
	p.add(checks.Pending(n.Node, p.Target)...)
	m.planFiles(p)
	m.planRestart(p)
	if !n.Joined {
		return
	}
	p.add(checks.Start(n.Node, p.Target, p.launch)...)
	p.add(checks.Labels(n.Node, target.droppedLabels)...)
	if !p.Changed || !n.Kubelets.Usable(p.Target) {
		return
	}
	p.fingerprint = fingerprint(*n, p.Target, p.launch)
	p.add(checks.FailedBefore(n.Node, p.Target, p.fingerprint, m.Unattended)...)
	p.add(checks.WayBack(n.Node, p.Target, append(back.findings, checks.Start(n.Node, n.WayBack(), launch.Resolve(p.back, n.unit))...))...)
	if m.Drain && p.Restart {
		p.add(checks.Drain(n.Node)...)
	} else {
		p.add(checks.Workload(n.Node, p.Target)...)
	}
}

// planRestart decides by what the unit does now.
func (m *machine) planRestart(p *plan) {
	n := p.node
	switch {
	case m.Root != "" || !m.live:
		p.NoRestart = "this is not the running system"
	case m.systemd == nil:
		p.NoRestart = m.noSystemd.Error()
	case !n.Joined:
		p.NoRestart = "the node has not joined a cluster"
	case n.Unit.State == service.Stopped && !n.Unit.Starting:
		p.NoRestart = fmt.Sprintf("%s is stopped", launch.UnitName)
	case m.NoRestart:
		p.NoRestart = "no restart was asked for"
	default:
		p.Restart = p.Changed || !n.Runs(p.Target)
		p.Changed = p.Restart
	}
}
