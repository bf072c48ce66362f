package facts

import (
	"context"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/sandbox"
)

// Limits returns the live kubelet's eviction thresholds. It must not run a kubelet, so it disables the version probe,
// and the observer can't be reused afterwards. If the files that the kubelet started with are unknown, it returns
// every threshold that may apply: those on disk, and those of the last good configuration.
func (o *Observer) Limits(ctx context.Context) headroom.Limits {
	o.Version = func(context.Context, string) (string, error) { return "", headroom.ErrShort }
	n, err := o.Node(&state.State{})
	if err != nil {
		n = Node{Joined: true, Launch: o.Launch(), Unit: service.Status{State: service.Running}}
	}
	if n.Unit.State == service.Unknown && units.Active(o.Disk(), launch.UnitName) { // systemd does not answer
		n.Unit.State = service.Running
	}
	process := n.Unit.Process
	crashLooping := n.Unit.State == service.Failing && (n.Unit.Exit != "" || process.PID != 0)
	if n.Unit.State == service.Unknown || crashLooping || !n.Joined && process.PID == 0 {
		return headroom.Limits{}
	}
	o.ReadGood(&n)
	launches := []launch.Launch{n.Launch}
	if n.start.Files != nil {
		_, launches[0] = o.restoringLastGood(n, n.start.Files)
	} else if len(n.Good) > 0 && (n.Edited || n.MayBeEdited) {
		launches = append(launches, n.Good[len(n.Good)-1].Launch)
	}
	limits := headroom.Limits{Kubelet: n.Current(), Stopped: n.Unit.State == service.Stopped && !n.Unit.Starting, NodeFS: launches[0].KubeletDir()}
	for _, l := range launches {
		if process.PID != 0 {
			l = l.WithArgs(process.Args)
		}
		limits.Thresholds = append(limits.Thresholds, l.EvictionThresholds()...)
	}
	socket, _ := cri.Socket(launches[0].Endpoint())
	limits.ImageFS = sync.OnceValue(func() string { return o.Host.ImageFS(ctx, socket) })
	return limits
}

// StayWithin keeps each kubelet that the observer runs, and each copy into the store, within the node's headroom.
func (o *Observer) StayWithin(room *headroom.Room) {
	o.Room, o.Version = room, o.Version.Within(room)
	run, runFully := o.Run, o.RunFully
	o.Run = func(ctx context.Context, spec sandbox.Spec, timeout time.Duration) (output string, err error) {
		need := int64(headroom.ShortRun)
		if spec.Container != nil {
			need = headroom.FullRun
		}
		err = room.Run(ctx, need, func(ctx context.Context, _ int64) error {
			output, err = run(ctx, spec, timeout)
			return err
		})
		return output, err
	}
	if runFully == nil {
		return
	}
	o.RunFully = func(ctx context.Context, spec full.Spec) (outcome judge.Outcome, err error) {
		err = room.Run(ctx, headroom.FullRun, func(ctx context.Context, limit int64) error {
			// The binary may be in the page cache already, where it is not charged to the sandbox.
			spec.Memory = limit - headroom.ShortRun
			outcome, err = runFully(ctx, spec)
			return err
		})
		return outcome, err
	}
}
