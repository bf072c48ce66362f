package phases

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/verify"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

const (
	checkpoint = paths.KubeletDir + "/cpu_manager_state"
	aside      = paths.SavedEdits + "/config.yaml.1"
	goodConfig = "maxPods: 50\n"
	badConfig  = "maxPods: lots\n"
	added      = paths.KubeletDir + "/memory_manager_state"

	oldSysconfig, newSysconfig = "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS=-v=2\n", "KUBELET_VER=1.34\nKUBELET_EXTRA_ARGS=-v=2\n"
	oldFlags, newFlags         = "A=\"--container-runtime=remote --node-ip=::1\"\n", "A=\"--node-ip=::1\"\n"
)

var older, newer = version.V1(33), version.V1(34)

// node uses real files and the real store, and fakes kubelet.service and the cluster. Each call that a
// switch makes to it is a step.
type node struct {
	t     *testing.T
	disk  edits.Disk
	store state.Store

	steps []string
	// before runs before a step and may fail it; after runs after it. Either may panic with crash.
	before func(step string) error
	after  func(step string)

	status    service.Status
	starts    int
	boots     int
	startedOn string // the flags file, as the running kubelet read it
	broken    map[version.Minor]bool
	said      map[string]string

	cordoned, budgetBlocks bool
	announced              []state.Outcome
}

type crash struct{}

func newNode(t *testing.T) *node {
	roots := testtree.New(t, testtree.Files{testtree.Sysconfig: oldSysconfig, paths.KubeadmFlags: oldFlags, paths.KubeletConfig: goodConfig, checkpoint: "1.33"})
	n := &node{t: t, disk: edits.Disk{Roots: roots}, store: state.Store{Roots: roots}, broken: map[version.Minor]bool{}, said: map[string]string{}}
	n.healthySince()
	n.start()
	return n
}

func (n *node) healthySince() { n.before, n.after = func(string) error { return nil }, func(string) {} }

func (n *node) read(path string) string { return testtree.Read(n.t, n.disk.Roots, path) }

func (n *node) write(path, content string) {
	testtree.Write(n.t, n.disk.Roots, testtree.Files{path: content})
}

func (n *node) selected() (version.Minor, error) {
	return sysconfig.Selected([]byte(n.read(testtree.Sysconfig)), sysconfig.NoEnv)
}

// start simulates a kubelet that fails on a newer kubelet's checkpoint, and otherwise writes its own.
func (n *node) start() {
	n.starts++
	m, _ := n.selected()
	n.status = service.Status{State: service.Failing, Invocation: fmt.Sprint("invocation ", n.starts)}
	if n.read(checkpoint) > m.String() { // Absent sorts first
		n.said[n.status.Invocation] = "could not restore " + checkpoint
		return
	}
	n.write(checkpoint, m.String())
	if m == newer {
		n.write(added, m.String())
	}
	if n.broken[m] || n.read(paths.KubeletConfig) == badConfig {
		n.said[n.status.Invocation] = "last error of " + m.String()
		return
	}
	n.status.State, n.status.Process, n.startedOn = service.Running, service.Process{PID: n.starts, Minor: m}, n.read(paths.KubeadmFlags)
}

func (n *node) reboot() { n.boots++; n.start() }

func (n *node) step(name string, do func() error) error {
	seen := 1
	for _, s := range n.steps {
		if strings.HasPrefix(s, name+" ") {
			seen++
		}
	}
	name = fmt.Sprint(name, " ", seen)
	n.steps = append(n.steps, name)
	if err := n.before(name); err != nil {
		return err
	}
	err := do()
	n.after(name)
	return err
}

func ask[T any](n *node, name string, do func() (T, error)) (value T, err error) {
	err = n.step(name, func() (err error) { value, err = do(); return err })
	return value, err
}

func (n *node) Save(st *state.State) error {
	return n.step("Save", func() error { return n.store.Save(st) })
}

func (n *node) Append(e state.Entry) error {
	return n.step("Append", func() error { return n.store.Append(e) })
}

func (n *node) Stage(c state.Change) error {
	return n.step("Stage", func() error { return n.disk.Stage(c) })
}

func (n *node) Apply(c state.Change) error {
	return n.step("Apply", func() error { return n.disk.Apply(c) })
}

func (n *node) Revert(c state.Change) (left []string, err error) {
	err = n.step("Revert", func() error {
		left, err = n.disk.Revert(c)
		return err
	})
	return left, err
}

func (n *node) Discard(path string) {
	_ = n.step("Discard", func() error { n.disk.Discard(path); return nil })
}

func (n *node) Checkpoints(dir string) (map[string][]byte, error) {
	return ask(n, "Checkpoints", func() (map[string][]byte, error) { return n.disk.Checkpoints(dir) })
}

func (n *node) StageCheckpoint(path string, data []byte) error {
	return n.step("StageCheckpoint", func() error { return n.disk.StageCheckpoint(path, data) })
}

func (n *node) PutCheckpoint(path string, data []byte) error {
	if n.status.State != service.Stopped {
		n.t.Errorf("%s is put beneath a kubelet that may write over it", path)
	}
	return n.step("PutCheckpoint", func() error { return n.disk.PutCheckpoint(path, data) })
}

func (n *node) Selected() (version.Build, error) {
	minor, err := ask(n, "Selected", n.selected)
	return version.Build{Minor: minor}, err
}

func (n *node) Status() (service.Status, error) {
	return ask(n, "Status", func() (service.Status, error) { return n.status, nil })
}

func (n *node) Stop() error {
	return n.step("Stop", func() error {
		n.status = service.Status{State: service.Stopped, Invocation: n.status.Invocation}
		return nil
	})
}

func (n *node) Restart() error { return n.step("Restart", func() error { n.start(); return nil }) }

func (n *node) Installed(version.Build) bool { return true }

func (n *node) Staged(c state.Change) bool { return n.disk.Staged(c) }

func (n *node) Refresh(_ context.Context, e state.Expect) state.Expect {
	_ = n.step("Refresh", func() error { return nil })
	return e
}

func (n *node) Verify(ctx context.Context, want verify.Want) (verify.Evidence, error) {
	return ask(n, "Verify", func() (verify.Evidence, error) {
		if ctx.Err() != nil {
			return verify.Evidence{}, ctx.Err()
		}
		if n.status.Process.Minor != want.Minor || n.status.Invocation == want.Not {
			return verify.Evidence{}, &verify.Failure{Invocation: n.status.Invocation, Reason: "kubelet " + want.Minor.String() + " died"}
		}
		return verify.Evidence{Version: "v" + want.Minor.String() + ".0"}, nil
	})
}

func (n *node) LastGood() []state.Change {
	config := n.read(paths.KubeletConfig)
	if config == goodConfig {
		return nil
	}
	c := change(paths.KubeletConfig, config, goodConfig)
	c.SaveAs = aside
	return []state.Change{c}
}

func (n *node) LastError(invocation string) string { return n.said[invocation] }

func (n *node) Drain(ctx context.Context, _ state.Drain, _ func(string)) error {
	return n.step("Drain", func() error {
		if n.cordoned = true; n.budgetBlocks {
			<-ctx.Done()
			return errors.New("pod shop/db: its budget forbids it")
		}
		return ctx.Err()
	})
}

func (n *node) InTransaction() bool { return false }

func (n *node) NodeName() string { return "node1" }

func (n *node) Select(b version.Build) error {
	return n.step("Select", func() error {
		data, err := sysconfig.Select([]byte(n.read(testtree.Sysconfig)), b)
		n.write(testtree.Sysconfig, string(data))
		return err
	})
}

func (n *node) ReleaseCordon(ctx context.Context, keep bool) error {
	return n.step("Uncordon", func() error {
		n.cordoned = n.cordoned && (keep || ctx.Err() != nil)
		return ctx.Err()
	})
}

func change(path, before, after string) state.Change {
	return state.Change{Path: path, Before: []byte(before), After: []byte(after), Undo: []byte(before)}
}

// plan is a switch from 1.33 to 1.34 that drains, and changes two files.
func (n *node) plan() *state.Record {
	return &state.Record{
		Entry: state.Entry{ID: "first", From: older, To: newer}, Phase: state.Prepared, Fingerprint: "print",
		Changes: []state.Change{change(testtree.Sysconfig, oldSysconfig, newSysconfig), change(paths.KubeadmFlags, oldFlags, newFlags)},
		Restart: true, Timeout: time.Minute, Drain: &state.Drain{}, Original: n.status.Invocation, Boot: fmt.Sprint(n.boots),
		Checkpoints: state.Checkpoints{Dir: paths.KubeletDir}, Expect: state.Expect{Containers: []state.Container{}},
	}
}

func (n *node) load() *state.State {
	st, err := n.store.Load()
	testtree.Must(n.t, err)
	return st
}

// work simulates one run of a worker, which knows only the saved state.
func (n *node) work(ctx context.Context, resumed bool) (err error) {
	defer func() {
		if p := recover(); p != nil && p != (crash{}) {
			panic(p)
		}
	}()
	s := Switch{
		Log:   slog.New(slog.NewTextHandler(&testtree.Log{T: n.t}, nil)),
		State: n.load(), Store: n, Disk: n, Kubelet: n, Cluster: n, Boot: fmt.Sprint(n.boots), Resumed: resumed,
		Workload: func() string { return "pods" }, Progress: func(string) {},
		Hide: secret.Hide, Announce: func(r *state.Record) { n.announced = append(n.announced, r.Outcome) },
	}
	_, err = s.Advance(ctx)
	return err
}

func (n *node) begin(ctx context.Context, r *state.Record) error {
	st := n.load()
	st.Current = r
	testtree.Must(n.t, n.store.Save(st))
	return n.work(ctx, false)
}

// resume runs workers until the switch has ended, and returns its record.
func (n *node) resume(ctx context.Context) *state.Record {
	for workers := 0; n.load().Current != nil; workers++ {
		if workers > 3*maxResumes {
			n.t.Fatal("the switch never ends:", n.steps)
		}
		testtree.Must(n.t, n.work(ctx, true))
	}
	return n.load().Last
}

func (n *node) run(r *state.Record) *state.Record {
	testtree.Must(n.t, n.begin(n.t.Context(), r))
	return n.resume(n.t.Context())
}

// at does something just after one step.
func (n *node) at(step string, do func()) {
	n.after = func(s string) {
		if s == step {
			do()
		}
	}
}
