package phases

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// holds checks that the running kubelet, its checkpoint and its files all match the given version and contents.
func (n *node) holds(m version.Minor, sysconfig, flags string) {
	n.t.Helper()
	got := []string{n.status.Process.Minor.String(), n.read(checkpoint), n.read(testtree.Sysconfig), n.read(paths.KubeadmFlags), n.startedOn}
	if want := []string{m.String(), m.String(), sysconfig, flags, flags}; !slices.Equal(got, want) {
		n.t.Errorf("running, checkpoint, sysconfig, flags, flags in use:\n got %q\nwant %q\nafter %q", got, want, n.steps)
	}
}

func (n *node) ended(r *state.Record, outcome state.Outcome, words ...string) {
	n.t.Helper()
	if r.Outcome != outcome || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(r.Error, w) }) {
		n.t.Errorf("ended %s (%s), want %s %q", r.Outcome, r.Error, outcome, words)
	}
}

func TestEveryStep(t *testing.T) {
	faults := map[string]func(n *node, step string, cancel func()){
		"failure": func(n *node, step string, _ func()) {
			n.before = func(s string) error {
				if s == step {
					return errors.New("injected")
				}
				return nil
			}
		},
		"kill":      func(n *node, step string, _ func()) { n.at(step, func() { panic(crash{}) }) },
		"power cut": func(n *node, step string, _ func()) { n.at(step, func() { n.reboot(); panic(crash{}) }) },
		"Ctrl-C":    func(n *node, step string, cancel func()) { n.at(step, cancel) },
	}
	for _, target := range []string{"good", "broken", "bad edit", "bad edit, restart"} {
		broken := target != "good"
		arrange := func(t *testing.T) (*node, *state.Record) {
			n := newNode(t)
			n.broken[newer] = target == "broken"
			r := n.plan()
			if strings.HasPrefix(target, "bad edit") {
				n.write(paths.KubeletConfig, badConfig)
			}
			if strings.HasSuffix(target, "restart") {
				r.To, r.Changes = older, []state.Change{change(testtree.Sysconfig, oldSysconfig, oldSysconfig)}
			}
			return n, r
		}
		undisturbed, planned := arrange(t)
		plain := undisturbed.run(planned).Outcome
		if want := map[bool]state.Outcome{false: state.Switched, true: state.RolledBack}[broken]; plain != want {
			t.Fatalf("a %s target ends %s", target, plain)
		}
		for i, step := range undisturbed.steps {
			for fault, inject := range faults {
				t.Run(target+"/"+step+"/"+fault, func(t *testing.T) {
					t.Parallel()
					n, planned := arrange(t)
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					inject(n, step, cancel)
					testtree.Must(t, n.begin(ctx, planned))
					r := n.resume(t.Context())
					if strings.HasPrefix(target, "bad edit") {
						n.keepsTheEdit(r)
					}

					switch {
					case fault == "kill" || fault == "power cut":
						n.ended(r, plain)
					case fault == "Ctrl-C" && i < slices.Index(undisturbed.steps, "Verify 1"):
						n.ended(r, state.RolledBack, "interrupted")
					case r.Outcome == state.Failed || broken && r.Outcome == state.Switched:
						n.ended(r, state.RolledBack)
					}
					n.isTrue(r, map[bool]string{true: step}[fault == "failure"])

					n.healthySince()
					n.broken[newer] = false
					n.write(paths.KubeletConfig, goodConfig)
					next := n.plan()
					if next.ID = "next"; r.Outcome == state.Switched {
						next.From, next.To, next.Checkpoints.Replace = newer, older, r.Checkpoints.Saved
						next.Changes = []state.Change{change(testtree.Sysconfig, newSysconfig, oldSysconfig), change(paths.KubeadmFlags, newFlags, oldFlags)}
					}
					n.isTrue(n.run(next), map[bool]string{true: step}[strings.HasPrefix(step, "Discard") && r.Restored != nil]) // the engine sweeps that up
					n.ended(n.load().Last, state.Switched)
				})
			}
		}
	}
}

// keepsTheEdit checks that the bad edit is still in place or saved as a copy, and that the record says which.
func (n *node) keepsTheEdit(r *state.Record) {
	n.t.Helper()
	inPlace := n.read(paths.KubeletConfig) == badConfig
	if !inPlace && n.read(aside) != badConfig || inPlace != (r.Restored == nil) || len(r.Restored) > 1 {
		n.t.Errorf("the configuration is %q, aside is %q, and on record is %v", n.read(paths.KubeletConfig), n.read(aside), r.Restored)
	}
}

// isTrue checks the node, the state and the history against a record. failed is a step that was made to fail.
func (n *node) isTrue(r *state.Record, failed string) {
	n.t.Helper()
	st, end := n.load(), r.From
	if r.Outcome == state.Switched {
		if end = r.To; st.Verified.Minor != end || st.Reversible.ID != r.ID {
			n.t.Errorf("proven is %v, and reversible %s", st.Verified, st.Reversible.ID)
		}
	} else if r.Error == "" || st.Verified.Minor == newer && r.To == newer || st.Reversible != nil {
		n.t.Errorf("%s, with the error %q and the state %+v", r.Outcome, r.Error, st)
	}
	if end == newer {
		n.holds(newer, newSysconfig, newFlags)
	} else {
		n.holds(older, oldSysconfig, oldFlags)
	}
	if n.cordoned != st.Cordoned || n.cordoned && failed != "Uncordon 1" {
		n.t.Errorf("cordoned: %t, on record: %t", n.cordoned, st.Cordoned)
	}
	history, err := n.store.History()
	testtree.Must(n.t, err)
	history = slices.DeleteFunc(history, func(e state.Entry) bool { return e.ID != r.ID })
	if failed != "Append 1" && (len(history) != 1 || history[0].Outcome != r.Outcome || history[0].Error != r.Error) {
		n.t.Errorf("%s, and the history has %+v", r.Outcome, history)
	}
	if len(n.announced) == 0 || slices.ContainsFunc(n.announced, func(o state.Outcome) bool { return o != r.Outcome }) {
		n.t.Errorf("%s, and announced as %s", r.Outcome, n.announced)
	}
	n.announced = nil
	for _, dir := range []string{filepath.Dir(testtree.Sysconfig), paths.KubeletDir} {
		if staged, _ := filepath.Glob(n.disk.Roots.Data + dir + "/.*"); len(staged) > 0 && !strings.HasPrefix(failed, "Discard") {
			n.t.Error("left behind:", staged)
		}
	}
}

func TestBrokenTargetIsBlamedAndItsCheckpointsGo(t *testing.T) {
	n := newNode(t)
	n.broken[newer] = true
	n.ended(n.run(n.plan()), state.RolledBack, "last error of 1.34")
	if st := n.load(); st.Rejection("print") == nil || st.Verified.Minor != older {
		t.Errorf("state: %+v", st)
	}
	if n.read(added) != testtree.Absent || n.read(added+edits.AsideSuffix) != "1.34" {
		t.Error("the checkpoint that the target added was not set aside")
	}
}

func TestCancelBlamesNobodyAndRestartsOnlyIfItMust(t *testing.T) {
	for step, restarts := range map[string]int{"Stage 1": 0, "Drain 1": 0, "Apply 2": 0, "Restart 1": 2} {
		n := newNode(t)
		ctx, cancel := context.WithCancel(t.Context())
		n.at(step, cancel)
		testtree.Must(t, n.begin(ctx, n.plan()))
		if st := n.load(); n.starts-1 != restarts || len(st.Rejected) > 0 {
			t.Errorf("after %s: %d restarts, failures %v", step, n.starts-1, st.Rejected)
		}
	}
}

func TestPowerCutBetweenTwoReverts(t *testing.T) {
	n := newNode(t)
	r := n.plan()
	slices.Reverse(r.Changes)
	n.broken[newer] = true
	n.at("Revert 1", func() { n.write(checkpoint, "1.33"); n.reboot(); panic(crash{}) })
	n.isTrue(n.run(r), "")
}

// The target and the rollback target are the same binary here, so the minor version doesn't show which files it uses.
func TestCancelOfAResumedFixRestarts(t *testing.T) {
	n := newNode(t)
	r := n.plan()
	r.To, r.Changes = older, r.Changes[1:]
	n.at("Restart 1", func() { panic(crash{}) })
	testtree.Must(t, n.begin(t.Context(), r))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	n.ended(n.resume(ctx), state.RolledBack)
	n.holds(older, oldSysconfig, oldFlags)
}

func TestAnotherEditSurvivesTheUndo(t *testing.T) {
	for _, c := range []struct{ name, step, path, edit, sysconfig, flags, runs string }{
		{"before the write", "Drain 1", paths.KubeadmFlags, "B=1\n" + oldFlags, oldSysconfig, "B=1\n" + oldFlags, "1.33"},
		{"another line", "Restart 1", testtree.Sysconfig, newSysconfig + "B=1\n", oldSysconfig + "B=1\n", oldFlags, "1.33"},
		{"the same line", "Restart 1", paths.KubeadmFlags, "A=\"--node-ip=::1 -v=4\"\n", oldSysconfig, "A=\"--container-runtime=remote --node-ip=::1 -v=4\"\n", "1.33"},
		{"a third kubelet", "Restart 1", testtree.Sysconfig, "KUBELET_VER=1.35\nB=1\n", "KUBELET_VER=1.33\nB=1\n", oldFlags, "1.33"},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := newNode(t)
			n.broken[newer] = true
			n.at(c.step, func() { n.write(c.path, c.edit) })
			n.ended(n.run(n.plan()), state.RolledBack)
			got := []string{n.read(testtree.Sysconfig), n.read(paths.KubeadmFlags), n.status.Process.Minor.String()}
			if want := []string{c.sysconfig, c.flags, c.runs}; !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestCheckpointThatTheTargetDiesOn(t *testing.T) {
	for _, c := range []struct {
		setAside, broken bool
		outcome          state.Outcome
		severity         finding.Severity
	}{{false, false, state.RolledBack, finding.Error}, {true, false, state.Switched, finding.Warning}, {true, true, state.RolledBack, finding.Warning}} {
		n := newNode(t)
		n.write(testtree.Sysconfig, newSysconfig)
		n.start()
		n.broken[older] = c.broken
		r := n.plan()
		r.From, r.To, r.Checkpoints.SetAside = newer, older, c.setAside
		r.Changes = []state.Change{change(testtree.Sysconfig, newSysconfig, oldSysconfig)}
		r = n.run(r)
		n.ended(r, c.outcome)
		if f := r.Findings; len(f) != 1 || f[0].ID != finding.Checkpoint || f[0].File != checkpoint || f[0].Severity != c.severity {
			t.Errorf("%+v: findings %+v", c, f)
		}
		if kept := n.read(checkpoint+edits.AsideSuffix) == "1.34"; kept != c.setAside {
			t.Errorf("%+v: set aside: %t", c, kept)
		}
		if c.outcome == state.RolledBack {
			n.holds(newer, newSysconfig, oldFlags)
		}
	}
}

func TestDrainThatTimesOut(t *testing.T) {
	n := newNode(t)
	r := n.plan()
	n.budgetBlocks, r.Timeout = true, time.Millisecond
	r = n.run(r)
	n.ended(r, state.Refused, "did not finish")
	if !strings.Contains(r.Details, "shop/db") {
		t.Error("the details are ", r.Details)
	}
	n.isTrue(r, "")
	if n.starts != 1 || r.Findings[0].ID != finding.Drain {
		t.Errorf("%d starts, findings %+v", n.starts, r.Findings)
	}
}

func TestBothKubeletsFail(t *testing.T) {
	n := newNode(t)
	n.broken[older], n.broken[newer] = true, true
	n.ended(n.run(n.plan()), state.Failed, "last error of 1.34", "the undo failed too", "last error of 1.33")
	if n.read(testtree.Sysconfig) != oldSysconfig || n.status.State == service.Stopped || !n.load().Verified.Minor.IsZero() {
		t.Errorf("sysconfig %q, unit %s, state %+v", n.read(testtree.Sysconfig), n.status.State, n.load())
	}
}

func TestDiskThatFillsDoesNotStopTheUndo(t *testing.T) {
	n := newNode(t)
	n.before = func(step string) error {
		if n.starts > 1 && strings.HasPrefix(step, "Save") {
			return errors.New("no space left on device")
		}
		return nil
	}
	testtree.Must(t, n.begin(t.Context(), n.plan()))
	n.holds(older, oldSysconfig, oldFlags)
	n.healthySince()
	r := n.resume(t.Context())
	n.ended(r, state.RolledBack)
	n.isTrue(r, "")
}

func TestSelectOnly(t *testing.T) {
	n := newNode(t)
	r := n.plan()
	r.Restart, r.Drain = false, nil
	n.ended(n.run(r), state.Selected)
	if n.starts != 1 || n.read(testtree.Sysconfig) != newSysconfig || !n.load().Verified.Minor.IsZero() {
		t.Errorf("%d starts, state %+v", n.starts, n.load())
	}
}

func TestShutdownLeavesTheRestToTheBoot(t *testing.T) {
	for step, outcome := range map[string]state.Outcome{"Restart 1": state.Switched, "Restart 2": state.RolledBack} {
		n := newNode(t)
		n.broken[newer] = outcome == state.RolledBack
		n.before = func(string) error {
			return map[bool]error{true: service.ErrShuttingDown}[slices.Contains(n.steps, step)]
		}
		r := n.plan()
		r.Changes = r.Changes[:1]
		if err := n.begin(t.Context(), r); !errors.Is(err, service.ErrShuttingDown) {
			t.Fatal(step, err)
		}
		n.healthySince()
		n.reboot()
		starts := n.starts
		if n.ended(n.resume(t.Context()), outcome); n.starts != starts {
			t.Errorf("after %s, the kubelet that the boot started was restarted", step)
		}
	}
}

func TestCrashesDoNotLoop(t *testing.T) {
	for _, outcome := range []state.Outcome{state.RolledBack, state.Failed} {
		n := newNode(t)
		n.after = func(step string) {
			if strings.HasPrefix(step, "Verify") && (outcome == state.Failed || n.status.Process.Minor == newer) {
				panic(crash{})
			}
		}
		n.ended(n.run(n.plan()), outcome, "too many times")
		n.holds(older, oldSysconfig, oldFlags)
	}
}

// The journal writes a kubelet's lines to disk only every few minutes.
func TestLastErrorOutlivesAPowerCutInTheUndo(t *testing.T) {
	for _, journalLost := range []bool{false, true} {
		n := newNode(t)
		n.broken[newer] = true
		n.at("Verify 2", func() {
			if n.reboot(); journalLost {
				clear(n.said)
			}
			panic(crash{})
		})
		if r := n.run(n.plan()); strings.Count(r.Error, "last error of 1.34") != 1 {
			t.Errorf("with the journal lost %t, the error is %q", journalLost, r.Error)
		}
	}
}
