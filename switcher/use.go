package switcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/host"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/snapshot"
	"kubelet-switch/switcher/internal/state"
)

// Result is how a switch went.
type Result struct {
	Verdict
	Outcome Outcome `json:"outcome"`
	// Reason says why it was refused or undone.
	Reason string `json:"reason"`
	// Running is the full version of the kubelet that was verified in the end, if one was.
	Running string `json:"running"`
}

// Use checks, switches, restarts and verifies, and undoes on failure. Cancelling ctx asks for an undo,
// and waits for it. On the running system the switch goes on if this process dies.
func Use(ctx context.Context, o Options, version string) (Result, error) {
	if version == "" {
		return Result{}, usage("use needs a version, such as 1.33 or latest")
	}
	return request(ctx, o, goal{Version: version}, "use")
}

// Rollback reverses the last successful switch and its fixes, as Use would.
func Rollback(ctx context.Context, o Options) (Result, error) {
	return request(ctx, o, goal{Rollback: true}, "rollback")
}

// job is a switch that was asked for.
type job struct {
	ID, User, Trigger string
	Options           Options
	Goal              goal
	// Update is set, in place of Goal, after a package transaction.
	Update *transaction
}

func newJob(o Options, g goal, trigger string) job {
	return job{ID: strings.ToLower(rand.Text()[:12]), User: whoAsks(), Trigger: trigger, Options: o, Goal: g}
}

func (j job) String() string {
	return fmt.Sprintf("%s by %s, process %d, since %s", strings.TrimSpace(j.Trigger+" "+j.Goal.Version), j.User, os.Getpid(), time.Now().Format(time.TimeOnly))
}

func whoAsks() string {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.LookupId(name); err == nil {
		name = u.Username
	}
	return cmp.Or(os.Getenv("SUDO_USER"), name)
}

func request(ctx context.Context, o Options, g goal, trigger string) (Result, error) {
	if _, err := g.parse(); err != nil {
		return Result{}, err
	}
	m, err := open(o)
	if err != nil {
		return Result{}, err
	}
	defer m.close()
	j := newJob(o, g, trigger)
	switch {
	case m.live && os.Geteuid() != 0:
		return Result{}, &Error{"permission", "a switch needs root; to look only, run: kubelet-switch check"}
	case m.systemd != nil:
		return m.delegate(ctx, j)
	case m.live && service.Booted():
		return Result{}, m.noSystemd
	}
	return m.run(ctx, j)
}

// run does a job in this process, under the lock. A switch that was cut short comes first.
func (m *machine) run(ctx context.Context, j job) (Result, error) {
	// A worker that was killed must learn how its own switch ends, even if another has taken that over.
	begun := m.peek().Current
	unlock, err := m.store.Lock(ctx, j.String(), j.Update != nil || begun != nil && begun.ID == j.ID)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	st, err := m.recover(ctx, j.ID)
	if err != nil {
		return Result{}, err
	}
	if j.Update != nil {
		return Result{}, m.react(ctx, st, j)
	}
	if result, ended, err := m.recorded(st, j.ID); ended {
		return result, err
	}
	return m.perform(ctx, st, j)
}

// recover loads the state, and ends what an earlier process left undone. Only the switch of this id minds ctx.
func (m *machine) recover(ctx context.Context, id string) (*state.State, error) {
	st, err := m.store.Load()
	if errors.Is(err, state.ErrDamaged) {
		kept, asideErr := m.store.SetAside()
		m.Progress(fmt.Sprintf("%v; it is kept as %s", err, kept))
		err = asideErr
	}
	if err != nil {
		return nil, err
	}
	if r := st.Current; r != nil {
		if r.Restart && m.systemd == nil {
			return nil, fmt.Errorf("a switch to %s was cut short, and only the running system can end it", r.To)
		}
		if m.Progress("resuming the switch to " + r.To.String()); r.ID != id {
			ctx = context.WithoutCancel(ctx)
		}
		_, err = m.advance(ctx, st, true)
	} else if st.Cordoned && m.live && st.Last != nil && (cluster{m, st.Last.Kubeconfig}).uncordon(ctx) == nil {
		st.Cordoned = false
		_ = m.store.Save(st) // at worst it is tried again
	}
	return st, err
}

// perform is a switch, from its checks to its end.
func (m *machine) perform(ctx context.Context, st *state.State, j job) (Result, error) {
	m.Progress("checking")
	p, err := m.plan(ctx, st, j.Goal, true)
	if err != nil {
		return Result{}, err
	}
	p.node.Kubelets.Remember(m.roots)
	r := m.record(p, j)
	switch {
	case !p.OK:
		first, _ := finding.FirstError(p.Findings)
		r.Outcome, r.Error = Refused, string(first.ID)+": "+first.Summary()
		_ = m.store.Append(r.Entry) // the refusal stands without its record
		m.announce(r)
		return Result{Verdict: p.Verdict, Outcome: Refused, Reason: r.Error}, nil
	case !p.Changed:
		m.settle(st, p.node)
		m.publish(nil)
		return Result{Verdict: p.Verdict, Outcome: Unchanged}, nil
	}
	if r.Restart {
		r.Expect = m.expect(ctx, p.node, p.launch)
	}
	if r, err = m.begin(ctx, st, r); err != nil {
		return Result{}, err
	}
	return resultOf(p.Verdict, r)
}

// begin records a switch durably, and takes it to its end.
func (m *machine) begin(ctx context.Context, st *state.State, r *state.Record) (*state.Record, error) {
	st.Current = r
	var err error
	if r.Restart {
		err = cmp.Or(m.store.Reserve(), m.guardBoot())
	}
	if err == nil {
		err = m.store.Save(st)
	}
	if err != nil {
		st.Current = nil
		m.unguardBoot()
		return nil, err
	}
	return m.advance(ctx, st, false)
}

func (m *machine) record(p plan, j job) *state.Record {
	target, _ := p.node.Kubelets.Find(p.Target)
	r := &state.Record{
		Entry: Entry{ID: j.ID, Time: time.Now().UTC().Truncate(time.Second), User: j.User, Trigger: j.Trigger, From: p.From, To: p.Target, Ignored: []finding.ID{}},
		Phase: state.Prepared, Findings: p.Findings, Changes: p.changes, Fixed: p.fixed || len(p.changes) > 1,
		Restart: p.Restart, Timeout: m.Timeout, Version: target.Version, Fingerprint: p.fingerprint,
		Checkpoints: p.checkpoints, Original: p.node.Unit.Invocation, Boot: host.BootID(), Kubeconfig: p.node.Cluster.Kubeconfig,
	}
	if earlier := p.node.State.Reversible; earlier != nil && earlier.Outcome == Selected && earlier.To == p.Target && earlier.From == p.From {
		r.Fixed = r.Fixed || earlier.Fixed
	}
	for _, f := range p.Findings {
		if f.Ignored && !slices.Contains(r.Ignored, f.ID) {
			r.Ignored = append(r.Ignored, f.ID)
		}
	}
	if m.Drain && p.Restart && !slices.Contains(r.Ignored, finding.Drain) {
		r.Drain = &apiserver.Drain{Unmanaged: slices.Contains(m.waived(), finding.UnmanagedPod), LocalData: slices.Contains(m.waived(), finding.LocalData)}
		if servers := p.node.Cluster.Servers; len(servers) > 0 {
			oldest, _ := kubever.Span(servers)
			r.Drain.Server = oldest.Minor
		}
	}
	return r
}

// expect asks of the new kubelet what held for the old.
func (m *machine) expect(ctx context.Context, n node, l launch.Launch) state.Expect {
	e := state.Expect{Healthz: healthz(l)}
	if before := n.Cluster.Node; before != nil {
		e.Kubeconfig, e.Ready, e.Heartbeat = n.Cluster.Kubeconfig, before.Ready || n.Down(), before.Heartbeat
	}
	if socket, ok := cri.Socket(checks.Endpoint(l)); ok {
		// One that has only just started may be crash-looping.
		e.StaticContainers, _ = cri.StaticContainers(ctx, socket, service.Settle)
		e.Socket = socket
	}
	return e
}

func healthz(l launch.Launch) string {
	port, address := l.Get("healthz-port", "healthzPort").Or("10248"), l.Get("healthz-bind-address", "healthzBindAddress").Value
	if port == "0" {
		return ""
	}
	if ip := net.ParseIP(address); ip == nil || ip.Equal(net.IPv4zero) {
		address = "127.0.0.1"
	} else if ip.IsUnspecified() {
		address = "::1"
	}
	return "http://" + net.JoinHostPort(address, port) + "/healthz"
}

// settle notes the selected kubelet as proven, if it runs well.
func (m *machine) settle(st *state.State, n node) {
	k, _ := n.Kubelets.Find(n.Selected)
	if !n.Runs(n.Selected) || !n.Unit.Process.Settled || k.Version == "" {
		return
	}
	st.Proven, st.Snapshot = state.Proven{Minor: k.Minor, Version: k.Version}, max(st.Snapshot, snapshot.Booted())
	_ = m.store.Save(st) // nothing was to change, so a full disk is no failure
}

// recorded returns the result of a switch that has ended.
func (m *machine) recorded(st *state.State, id string) (result Result, ended bool, err error) {
	r := st.Last
	if r == nil || r.ID != id {
		history, _ := m.store.History()
		i := slices.IndexFunc(history, func(e Entry) bool { return e.ID == id })
		if i < 0 {
			return Result{}, false, nil
		}
		r = &state.Record{Entry: history[i], Findings: []Finding{}}
	}
	result, err = resultOf(Verdict{Target: r.To, From: r.From, Restart: r.Restart}, r)
	return result, true, err
}

func resultOf(v Verdict, r *state.Record) (Result, error) {
	if r.Aborted {
		id := "io"
		if strings.HasSuffix(r.Error, syscall.EACCES.Error()) || strings.HasSuffix(r.Error, syscall.EPERM.Error()) {
			id = "permission"
		}
		return Result{}, &Error{id, r.Error + "; nothing was changed"}
	}
	v.Findings, v.OK = r.Findings, r.Outcome == Switched || r.Outcome == Selected
	v.Changed = v.OK || r.Outcome == Failed
	return Result{Verdict: v, Outcome: r.Outcome, Reason: r.Error, Running: r.Runs.Version}, nil
}
