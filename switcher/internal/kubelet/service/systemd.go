// Package service controls kubelet.service over D-Bus, reads its journal, and determines which binary it really runs.
// It also starts kubelet-switch's transient units. It never trusts a job's result: systemd reports success for a unit
// whose program is missing.
package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
)

const (
	callLimit = 25 * time.Second
	// jobLimit is longer than the 90 s that systemd waits for a unit to stop before killing it.
	jobLimit = 2 * time.Minute
	// Poll is the interval for polling local state.
	Poll = 100 * time.Millisecond
)

// ErrShuttingDown means that systemd starts nothing more in this boot.
var ErrShuttingDown = errors.New("the system is shutting down")

// Systemd is a connection to the service manager. Calls take no context: an undo needs them after Ctrl-C.
type Systemd struct{ conn *systemd.Conn }

// Booted reports whether systemd is this system's init.
func Booted() bool {
	_, err := os.Stat(paths.RuntimeUnits)
	return err == nil
}

func Connect() (*Systemd, error) {
	if !Booted() {
		return nil, errors.New("systemd is not running here")
	}
	conn, err := systemd.NewWithContext(context.Background())
	if err != nil {
		return nil, fmt.Errorf("connecting to systemd: %w", err)
	}
	return &Systemd{conn}, nil
}

func (s *Systemd) Close() { s.conn.Close() }

// Present returns nil. Absent.Present returns an error.
func (*Systemd) Present() error { return nil }

// call runs do with a time limit, and retries it while systemd re-executes, as it does when it is updated.
func (s *Systemd) call(do func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	for {
		err := do(ctx)
		e, _ := errors.AsType[dbus.Error](err)
		away := e.Name == "org.freedesktop.DBus.Error.NoReply" || e.Name == "org.freedesktop.DBus.Error.ServiceUnknown"
		if err == nil || ctx.Err() != nil || !away && s.conn.Connected() {
			return err
		}
		time.Sleep(Poll)
		if !s.conn.Connected() {
			if again, err := Connect(); err == nil {
				s.conn = again.conn
			}
		}
	}
}

// properties reads a unit's properties one by one, which costs systemd far less than all at once.
type properties struct {
	systemd *Systemd
	unit    string
	err     error
}

func property[T any](p *properties, service bool, name string) (value T) {
	if p.err != nil {
		return value
	}
	if err := p.systemd.call(func(ctx context.Context) error {
		get := p.systemd.conn.GetUnitPropertyContext
		if service {
			get = p.systemd.conn.GetServicePropertyContext
		}
		got, err := get(ctx, p.unit, name)
		if err != nil {
			return err
		}
		return got.Value.Store(&value)
	}); err != nil {
		p.err = fmt.Errorf("asking systemd for %s of %s: %w", name, p.unit, err)
	}
	return value
}

func (p *properties) hasJob() bool {
	return property[struct {
		ID   uint32
		Path dbus.ObjectPath
	}](p, false, "Job").ID != 0
}

// Definition returns the kubelet's unit as systemd has loaded it, and the variables it gives every unit.
func (s *Systemd) Definition() (launch.Unit, error) {
	type command struct {
		Path                                     string
		Argv                                     []string
		IgnoreFailure                            bool
		Start, StartMonotonic, End, EndMonotonic uint64
		PID                                      uint32
		Code, Status                             int32
	}
	p := &properties{systemd: s, unit: launch.UnitName}
	var u launch.Unit
	for _, c := range property[[]command](p, true, "ExecStart") {
		words := []launch.Arg{{Text: c.Path}}
		for _, word := range c.Argv[min(1, len(c.Argv)):] {
			words = append(words, launch.Arg{Text: word})
		}
		u.Commands = append(u.Commands, launch.Command{Words: words})
	}
	env, err := s.defaultEnvironment()
	if err != nil {
		return u, fmt.Errorf("asking systemd for its environment: %w", err)
	}
	for _, assignment := range append(env, property[[]string](p, true, "Environment")...) {
		u.Environment = append(u.Environment, launch.Arg{Text: assignment})
	}
	u.EnvFiles = property[[]launch.EnvFile](p, true, "EnvironmentFiles")
	u.Unset = property[[]string](p, true, "UnsetEnvironment")
	u.Type.Text = property[string](p, true, "Type")
	u.Restart.Text = property[string](p, true, "Restart")
	u.Dir.Text = property[string](p, true, "WorkingDirectory")
	if dir, optional := strings.CutPrefix(u.Dir.Text, "!"); optional { // how D-Bus spells the file's "-"
		u.Dir.Text = "-" + dir
	}
	return u, p.err
}

func (s *Systemd) defaultEnvironment() (env []string, err error) {
	var text string
	err = s.call(func(ctx context.Context) (err error) {
		// This call takes no context, and would wait for ever for a reply that the bus has dropped.
		conn := s.conn
		stop := context.AfterFunc(ctx, conn.Close)
		defer stop()
		text, err = conn.GetManagerProperty("Environment")
		return err
	})
	if err != nil {
		return nil, err
	}
	// The library returns it only as text, and can't parse all of its own escapes. A parse error must not block a repair.
	if v, parseErr := dbus.ParseVariant(text, dbus.SignatureOf(env)); parseErr == nil {
		err = v.Store(&env)
	}
	return env, err
}

// ShuttingDown reports whether the system is shutting down.
func (s *Systemd) ShuttingDown() bool {
	state, err := s.conn.GetManagerProperty("SystemState")
	return err == nil && state == `"stopping"`
}

// Restart restarts the kubelet's unit and waits for systemd's job. Success doesn't mean that the kubelet is healthy.
func (s *Systemd) Restart() error {
	// A unit past its start limit refuses to start, so reset it. Ignore the error that a unit that has not failed gives.
	_ = s.call(func(ctx context.Context) error { return s.conn.ResetFailedUnitContext(ctx, launch.UnitName) })
	return s.job("restart", (*systemd.Conn).RestartUnitContext)
}

func (s *Systemd) Stop() error { return s.job("stop", (*systemd.Conn).StopUnitContext) }

// job polls for the job's end: the signal that reports it is lost if systemd re-executes.
func (s *Systemd) job(verb string, queue func(*systemd.Conn, context.Context, string, string, chan<- string) (int, error)) error {
	p := &properties{systemd: s, unit: launch.UnitName}
	p.err = s.call(func(ctx context.Context) error {
		_, err := queue(s.conn, ctx, launch.UnitName, "replace", nil)
		return err
	})
	for deadline := time.Now().Add(jobLimit); p.hasJob(); time.Sleep(Poll / 4) {
		if time.Now().After(deadline) {
			p.err = fmt.Errorf("not done after %s", jobLimit)
		}
	}
	switch {
	case p.err == nil:
		return nil
	case s.ShuttingDown():
		return ErrShuttingDown
	}
	return fmt.Errorf("%s of %s: %w", verb, launch.UnitName, p.err)
}

// Reload has systemd read its unit files again.
func (s *Systemd) Reload() error {
	return s.call(func(ctx context.Context) error { return s.conn.ReloadContext(ctx) })
}

// NeedsReload reports whether the kubelet's unit has changed on disk. systemd's own answer misses a new drop-in folder, so
// the drop-ins that it has loaded are counted too.
func (s *Systemd) NeedsReload(dropIns []string) bool {
	p := &properties{systemd: s, unit: launch.UnitName}
	return property[bool](p, false, "NeedDaemonReload") || len(property[[]string](p, false, "DropInPaths")) != len(dropIns)
}

// Start queues the start of a unit.
func (s *Systemd) Start(unit string) error {
	return s.call(func(ctx context.Context) error {
		_, err := s.conn.StartUnitContext(ctx, unit, "replace", nil)
		return err
	})
}

// Retire stops a unit whose file was removed, so that it isn't listed as failed. That is cosmetic, so errors are ignored.
func (s *Systemd) Retire(unit string) {
	_ = s.call(func(ctx context.Context) error {
		_, err := s.conn.StopUnitContext(ctx, unit, "replace", nil)
		return errors.Join(err, s.conn.ResetFailedUnitContext(ctx, unit))
	})
}

// Busy reports whether a unit runs or is about to.
func (s *Systemd) Busy(unit string) (bool, error) {
	p := &properties{systemd: s, unit: unit}
	queued := p.hasJob()
	state := property[string](p, false, "ActiveState")
	return queued || state != "inactive" && state != "failed", p.err
}
