package service

import (
	"context"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// Absent replaces Systemd where no systemd is running, as in a tree. It reports nothing and starts nothing.
type Absent struct{ Why error }

func (a Absent) Present() error                     { return a.Why }
func (Absent) Definition() (launch.Unit, error)     { return launch.Unit{}, nil }
func (Absent) LastError(string, string) string      { return "" }
func (Absent) Deaths(int) []Death                   { return nil }
func (Absent) StopRetries() error                   { return nil }
func (a Absent) StartRetries([]string) error        { return a.Why }
func (Absent) Reload() error                        { return nil }
func (Absent) NeedsReload([]string) bool            { return false }
func (Absent) Start(string) error                   { return nil }
func (Absent) Retire(string)                        {}
func (Absent) Busy(string) (bool, error)            { return false, nil }
func (a Absent) Restart() error                     { return a.Why }
func (a Absent) Stop() error                        { return a.Why }
func (a Absent) StartWorker(string, []string) error { return a.Why }

func (a Absent) Status(binaries.Kubelets) (Status, error) {
	return Status{Unasked: a.Why.Error()}, nil
}

func (Absent) FollowLog(context.Context, string, func(string)) {}
