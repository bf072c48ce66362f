package service

import (
	"context"
	"fmt"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// The resource limits of a scope.
const (
	scopeMemory    = 1 << 30
	scopeTasks     = 4096
	scopeCPUWeight = 50 // a service has 100
)

// StartScope has systemd move a process into a scope with limited resources and a delegated cgroup. systemd removes the
// scope when its last process exits, and kills it after limit.
func (s *Systemd) StartScope(unit string, pid int, limit time.Duration, memory int64) error {
	settings := []systemd.Property{
		systemd.PropDescription("Rehearsal of a kubelet"),
		systemd.PropPids(uint32(pid)),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "MemoryMax", Value: dbus.MakeVariant(uint64(min(memory, scopeMemory)))},
		{Name: "MemorySwapMax", Value: dbus.MakeVariant(uint64(0))},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(scopeTasks))},
		{Name: "CPUWeight", Value: dbus.MakeVariant(uint64(scopeCPUWeight))},
		{Name: "RuntimeMaxUSec", Value: dbus.MakeVariant(uint64(limit.Microseconds()))},
		{Name: "KillSignal", Value: dbus.MakeVariant(int32(9))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	err := s.call(func(ctx context.Context) error {
		_, err := s.conn.StartTransientUnitContext(ctx, unit, "fail", settings, nil)
		return err
	})
	if err != nil {
		return fmt.Errorf("starting %s: %w", unit, err)
	}
	return nil
}
