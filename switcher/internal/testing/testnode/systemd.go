package testnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// unitState is the state of kubelet.service.
type unitState struct {
	process *process
	stopped bool
	// queued means that a start waits for the units that run before it.
	queued bool
	// deaths are the exits after which systemd restarted the kubelet, since the last manual start.
	deaths []service.Death
	errors map[string]string // by invocation
	// log has the runtime's lines.
	log []string
}

// Reboot removes kubelet-switch's files from /run, and starts kubelet.service. It does not run the boot unit.
func (m *Machine) Reboot() {
	m.Remove(paths.Run)
	m.Remove(paths.Notice)
	m.Remove(paths.Checked)
	m.locked(func() {
		m.stop()
		m.boots++
		m.unit, m.workers = unitState{process: &process{m: m, dead: true}, stopped: true, errors: map[string]string{}}, map[string]bool{}
	})
	m.hold()
	m.locked(m.start)
}

// SoftReboot keeps /run, and starts kubelet.service and the boot unit.
func (m *Machine) SoftReboot() {
	m.RestartByHand()
	m.locked(func() { m.workers[units.Boot] = true })
	time.AfterFunc(time.Second, func() {
		_ = m.Guard(policy.Notify).Boot(context.Background()) // tests check its verdict instead
		m.locked(func() { delete(m.workers, units.Boot) })
	})
}

// hold runs the units that systemd runs before the kubelet's. If SystemdFails has "Hold", the hold's is left out.
func (m *Machine) hold() {
	if m.observer().Disk().Has(units.Link(paths.AdminUnits, units.Start)) && !m.Roots.Exists(paths.Checked) {
		m.locked(func() {
			m.stop()
			m.unit.queued = true
		})
		testtree.Must(m.T, m.Guard(m.Policy).BeforeStart(context.Background()))
	}
	if m.SystemdFails["Hold"] == nil {
		testtree.Must(m.T, m.Guard(policy.Off).Hold(context.Background()))
	}
	selected := m.selected().String()
	m.locked(func() { m.Ran = append(m.Ran, selected) })
}

// RestartByHand simulates a systemctl restart by someone other than kubelet-switch.
func (m *Machine) RestartByHand() {
	m.hold()
	m.locked(func() {
		m.unit.deaths = nil
		m.start()
	})
}

func (m *Machine) Present() error { return nil }

func (m *Machine) Definition() (launch.Unit, error) {
	return launch.Unit{}, m.SystemdFails["Definition"]
}

func (m *Machine) Retire(string) {}

func (m *Machine) NeedsReload([]string) bool { return false }

func (m *Machine) Reload() error {
	m.Remove(paths.Checked)
	return m.SystemdFails["Reload"]
}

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
			s.State, s.Starting = service.Stopped, m.unit.queued
		case p.dead:
			s.State, s.Exit = service.Failing, "exit status 1"
		default:
			exe, _ := p.file.Stat()
			s.Process = service.Process{PID: 1, Stable: p.Age() >= service.StableAfter, Exe: fmt.Sprint("/proc/self/fd/", p.file.Fd())}
			s.Process, _ = s.Process.Identified(p.name, exe, kubelets)
			s.Process.Started, s.Process.Args, s.Restarts = p.bornOnDisk, p.args, len(m.unit.deaths)
			if !s.Process.Stable && len(m.unit.deaths) > 0 {
				s.State = service.Failing
			}
		}
	})
	return s, nil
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
		if j.Update != nil || j.AfterStart || j.Trigger == state.UpgradeTrigger {
			return m.Guard(m.Policy).Work(ctx, j)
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

// AwaitWorkers returns when no worker runs.
func (m *Machine) AwaitWorkers() {
	for busy := true; busy; {
		m.Wait(1)
		m.locked(func() { busy = len(m.workers) > 0 })
	}
}

// ErrInjected is a failure that a test asks for.
var ErrInjected = errors.New("injected")
