package testnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
	"reflect"
	"strings"
	"time"

	"kubelet-switch/packaging"
	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/ops/upgrade"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/systemd"
)

// unitState is the state of kubelet.service.
type unitState struct {
	process *process
	stopped bool
	// job is a start that waits for the units that run before it. It is closed when they have run.
	job chan struct{}
	// deaths are the exits after which systemd restarted the kubelet, since the last manual start.
	deaths []service.Death
	errors map[string]string // by invocation
	// log has the runtime's lines.
	log []string
}

// PowerOff ends the kubelet, and forgets what systemd knew.
func (m *Machine) PowerOff() {
	m.locked(func() {
		m.stop()
		m.boots++
		m.unit, m.workers = unitState{process: &process{m: m, dead: true}, stopped: true, errors: map[string]string{}}, map[string]bool{}
	})
}

// Reboot removes kubelet-switch's files from /run, and starts kubelet.service. It does not run the boot unit.
func (m *Machine) Reboot() {
	m.Remove(paths.Run)
	m.Remove(paths.Notice)
	m.PowerOff()
	m.RestartByHand()
}

// loadedUnit is kubelet.service as it was at the last Load, or else as it is on disk.
func (m *Machine) loadedUnit() launch.Unit {
	if m.loaded != nil {
		return *m.loaded
	}
	return m.writtenUnit()
}

func (m *Machine) writtenUnit() launch.Unit {
	unit, err := launch.ReadUnit(m.Roots, testtree.Loader, testtree.Sysconfig)
	testtree.Must(m.T, err)
	return unit
}

// Load has systemd read the kubelet's unit. From the first call on, a change of its files needs another.
func (m *Machine) Load() { m.locked(func() { m.loaded = new(m.writtenUnit()) }) }

// queue stops the kubelet, and queues a start unless one is queued. The caller holds the lock.
func (m *Machine) queue() (job chan struct{}, isNew bool) {
	if m.unit.job != nil {
		return m.unit.job, false
	}
	m.stop()
	m.unit.job = make(chan struct{})
	return m.unit.job, true
}

// Await returns when the queued start has been made, or was cancelled by a stop.
func (m *Machine) Await(job chan struct{}, isNew bool) {
	if !isNew {
		<-job
		return
	}
	defer close(job)
	m.Gate()
	m.locked(func() {
		if m.unit.job == job {
			m.start()
		}
	})
}

// SoftReboot keeps /run, and starts kubelet.service and the boot unit.
func (m *Machine) SoftReboot() {
	m.RestartByHand()
	m.locked(func() { m.workers[units.Boot] = true })
	time.AfterFunc(time.Second, func() {
		_ = m.Reconcile() // tests check its verdict instead
		m.locked(func() { delete(m.workers, units.Boot) })
	})
}

// runGate runs the gate, if that is enabled and SystemdFails does not name it.
func (m *Machine) runGate() {
	if units.Enabled(m.observer().Disk(), units.Start) && m.SystemdFails["Gate"] == nil {
		testtree.Must(m.T, m.Guard(m.Policy).BeforeStart(context.Background()))
	}
	selected := m.selected().String()
	m.locked(func() { m.Ran = append(m.Ran, selected) })
}

// RestartByHand simulates a systemctl restart by someone other than kubelet-switch.
func (m *Machine) RestartByHand() { m.Await(m.QueueRestart()) }

// QueueRestart is the part of a restart that takes no time. The start is made by Await.
func (m *Machine) QueueRestart() (job chan struct{}, isNew bool) {
	m.locked(func() {
		m.unit.deaths = nil
		job, isNew = m.queue()
	})
	return job, isNew
}

func (m *Machine) Present() error { return nil }

func (m *Machine) Definition() (launch.Unit, error) {
	return launch.Unit{}, m.SystemdFails["Definition"]
}

func (m *Machine) Retire(string) {}

func (m *Machine) NeedsReload([]string) (needs bool) {
	m.locked(func() { needs = !reflect.DeepEqual(m.loadedUnit(), m.writtenUnit()) })
	return needs
}

func (m *Machine) Reload() error { return m.SystemdFails["Reload"] }

func (m *Machine) Restart() error {
	if err := m.SystemdFails["Restart"]; err != nil {
		return err
	}
	m.RestartByHand()
	m.locked(func() { m.Started = append(m.Started, m.unit.process.minor.String()) })
	return nil
}

func (m *Machine) Stop() error {
	m.locked(m.stop)
	return nil
}

func (m *Machine) Start(unit string) error {
	if status, _ := m.Status(nil); unit == launch.UnitName && status.State == service.Stopped {
		return m.Restart()
	}
	return m.SystemdFails["Start"]
}

func (m *Machine) Status(kubelets binaries.Kubelets) (s service.Status, err error) {
	m.locked(func() {
		p := m.unit.process
		s = service.Status{State: service.Running, Invocation: p.invocation}
		switch {
		case m.unit.stopped:
			s.State, s.Starting = service.Stopped, m.unit.job != nil
		case p.dead:
			s.State, s.Exit = service.Failing, "exit status 1"
		default:
			exe, _ := p.file.Stat()
			s.Process = service.Process{PID: 1, Stable: p.Age() >= service.StableAfter, Exe: exeOf(p.file)}
			s.Process, _ = s.Process.Identified(p.name, exe, kubelets)
			s.Process.Started, s.Process.Args, s.Restarts = p.bornOnDisk, p.args, len(m.unit.deaths)
			if !s.Process.Stable && len(m.unit.deaths) > 0 {
				s.State = service.Failing
			}
		}
	})
	return s, nil
}

// exeOf returns a path that leads to an open file, even if it was deleted.
func exeOf(f vfs.File) string {
	if simulated, ok := f.(interface{ Handle() string }); ok {
		return simulated.Handle()
	}
	return fmt.Sprint("/proc/self/fd/", vfs.Native(f).Fd())
}

func (m *Machine) LastError(invocation, _ string) (said string) {
	m.locked(func() { said = m.unit.errors[invocation] })
	return said
}

func (m *Machine) Deaths(count int) (deaths []service.Death) {
	m.locked(func() { deaths = m.unit.deaths[len(m.unit.deaths)-count:] })
	return deaths
}

// StartRetries simulates the retry timer: a new process tries again every 30 s.
func (m *Machine) StartRetries(command []string) error {
	if strings.Join(command[1:], " ") != "hook worker "+engine.RetryID {
		return fmt.Errorf("%q is no retry", command)
	}
	var tick func()
	tick = func() {
		time.AfterFunc(30*time.Second, func() {
			if err := m.Engine().Retry(context.Background()); err != nil {
				m.T.Error(err)
			}
			m.locked(func() {
				if m.Retrying {
					tick()
				}
			})
		})
	}
	m.locked(func() {
		if !m.Retrying {
			m.Retrying = true
			tick()
		}
	})
	return nil
}

func (m *Machine) StopRetries() error {
	m.locked(func() { m.Retrying = false })
	return nil
}

func (m *Machine) Busy(unit string) (busy bool, err error) {
	m.locked(func() { busy = m.workers[unit] })
	return busy, nil
}

// StartWorker runs a worker, and restarts it if it is killed, unless SystemdFails has "RestartWorker".
func (m *Machine) StartWorker(unit string, command []string) error {
	if len(command) != 4 || m.Read(command[0]) != m.Read(self) || strings.Join(command[1:3], " ") != "hook worker" {
		return fmt.Errorf("%q is no worker", command)
	}
	if _, fails := m.SystemdFails["RunWorker"]; fails { // as if the power were cut first
		return nil
	}
	m.locked(func() { m.workers[unit] = true })
	go func() {
		for again := true; again; {
			again = Killed(func() { m.work(command[3]) }) && m.SystemdFails["RestartWorker"] == nil
		}
		m.locked(func() { delete(m.workers, unit) })
	}()
	return nil
}

func (m *Machine) work(id string) {
	err := engine.Work(context.Background(), m.Roots, id, io.Discard, func(ctx context.Context, j engine.Job) (engine.Result, error) {
		if j.Trigger == state.UpgradeTrigger {
			return upgrade.Run(ctx, m.Engine(), j)
		}
		e := m.Engine()
		e.Observer.LogTo(io.MultiWriter(j.Options.Log, &m.Log), slog.LevelInfo)
		e.Progress = func(step string) {
			j.Options.Progress(step)
			m.progress(step)
		}
		return e.Use(ctx, j)
	})
	if err != nil {
		m.T.Error(err)
	}
}

// Reconcile is one run of the reconciler's unit.
func (m *Machine) Reconcile() error {
	m.Remove(paths.Wake)
	return m.Guard(m.Policy).Reconcile(context.Background())
}

// AwaitWorkers returns when no worker runs. It runs the reconciler if that has been woken, whose errors go to the journal.
func (m *Machine) AwaitWorkers() {
	for busy := true; busy; {
		if m.Wait(1); m.Roots.Exists(paths.Wake) {
			if err := m.Reconcile(); err != nil {
				m.locked(func() { m.Journal = append(m.Journal, err.Error()) })
			}
		}
		m.locked(func() { busy = len(m.workers) > 0 })
	}
}

// ErrInjected is a failure that a test asks for.
var ErrInjected = errors.New("injected")

// IsUp reports whether a kubelet has been running for a while.
func (m *Machine) IsUp() (up bool) {
	m.locked(func() { up = !m.unit.process.dead && m.unit.process.Age() >= service.StableAfter })
	return up
}

// IsRestarting reports whether systemd has restarted the kubelet since its last requested start. The caller holds the lock.
func (m *Machine) IsRestarting() bool { return len(m.unit.deaths) > 0 }

// UnpackRPM writes the files of the package kubelet-switch, whose units are enabled.
func (m *Machine) UnpackRPM() {
	m.Put(paths.Program, m.Read(self))
	m.Write("/usr/lib/tmpfiles.d/kubelet-switch.conf", string(packaging.Hook("apply.conf")))
	for _, name := range systemd.Names() {
		m.Write(path.Join(paths.VendorUnits, name), string(systemd.Unit(name, paths.Program)))
	}
	for _, name := range units.Guards {
		m.Write(units.Link(paths.VendorUnits, name), "-> ../"+name)
	}
}
