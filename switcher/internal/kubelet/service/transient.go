package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

func microseconds(d time.Duration) dbus.Variant { return dbus.MakeVariant(uint64(d.Microseconds())) }

// StartWorker runs a command in a transient unit, which starts it again if it is killed.
func (s *Systemd) StartWorker(unit string, command []string) error {
	settings := []systemd.Property{
		systemd.PropDescription("Switch of the kubelet"),
		// The library calls this flag uncleanIsFailure, but to systemd true means that a failure is ignored.
		systemd.PropExecStart(command, false),
		{Name: "SyslogIdentifier", Value: dbus.MakeVariant("kubelet-switch")},
		{Name: "Restart", Value: dbus.MakeVariant("on-failure")},
		{Name: "RestartUSec", Value: microseconds(Poll)},
		{Name: "StartLimitIntervalUSec", Value: microseconds(time.Hour)},
		{Name: "StartLimitBurst", Value: dbus.MakeVariant(uint32(20))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
		// Stopping the unit triggers an undo, which needs enough time and the same OOM protection as the kubelet.
		{Name: "KillMode", Value: dbus.MakeVariant("mixed")},
		{Name: "TimeoutStopUSec", Value: microseconds(5 * time.Minute)},
		{Name: "OOMScoreAdjust", Value: dbus.MakeVariant(int32(-999))},
	}
	if err := s.call(func(ctx context.Context) error {
		_, err := s.conn.StartTransientUnitContext(ctx, unit, "fail", settings, nil)
		return err
	}); err != nil {
		return fmt.Errorf("starting %s: %w", unit, err)
	}
	return nil
}

const retryUnit = "kubelet-switch-retry"

// StartRetries starts a transient timer that runs a command every 15 to 30 seconds. An active timer is left as it is.
func (s *Systemd) StartRetries(command []string) error {
	const pause = 15 * time.Second
	if busy, _ := s.Busy(retryUnit + ".timer"); busy {
		return nil
	}
	type elapse struct {
		After        string
		Microseconds uint64
	}
	common := []systemd.Property{
		systemd.PropDescription("Report a switch of the kubelet to the cluster"),
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	timer := slices.Concat(common, []systemd.Property{
		{Name: "TimersMonotonic", Value: dbus.MakeVariant([]elapse{{"OnActiveSec", uint64(pause.Microseconds())}, {"OnUnitInactiveSec", uint64(pause.Microseconds())}})},
		{Name: "AccuracyUSec", Value: microseconds(time.Second)},
		// Spread the retries: all nodes of a cluster lose the API server at the same moment.
		{Name: "RandomizedDelayUSec", Value: microseconds(pause)},
	})
	service := slices.Concat(common, []systemd.Property{systemd.PropExecStart(command, false), {Name: "SyslogIdentifier", Value: dbus.MakeVariant("kubelet-switch")}})
	if err := s.call(func(ctx context.Context) error {
		_, err := s.conn.StartTransientUnitAux(ctx, retryUnit+".timer", "fail", timer, []systemd.PropertyCollection{{Name: retryUnit + ".service", Properties: service}}, nil)
		return err
	}); err != nil {
		return fmt.Errorf("starting %s.timer: %w", retryUnit, err)
	}
	return nil
}

// StopRetries stops the timer that StartRetries started.
func (s *Systemd) StopRetries() error {
	return s.call(func(ctx context.Context) error {
		_, err := s.conn.StopUnitContext(ctx, retryUnit+".timer", "replace", nil)
		return err
	})
}
