// Package headroom keeps kubelet-switch from pushing the node past the running kubelet's eviction thresholds for
// memory, disk and inodes. A step that doesn't fit is not started, and a running step is cancelled if memory runs low.
package headroom

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/version"
)

const mebibyte = 1 << 20

// How much of memory.available a kubelet uses, including its binary's pages. docs/internals/headroom.md has the measurements.
const (
	// ShortRun is a kubelet that prints its version, or stops after validating its configuration.
	ShortRun = 80 * mebibyte
	// FullRun is a full rehearsal, or that of a component of the control plane.
	FullRun = 192 * mebibyte
)

// The margin that is always left above a threshold, since the node's usage keeps changing after it is measured.
const (
	spareBytes  = 16 * mebibyte
	spareInodes = 256
)

// ErrShort is wrapped by the error of every step that was skipped or cancelled for lack of headroom.
var ErrShort = errors.New("the node has too little headroom")

// Hint is the advice that goes with ErrShort.
const Hint = "free memory or disk space, or drain the node first, and try again"

// Limits are the running kubelet's eviction settings. The zero value means that there is no kubelet that could evict a pod.
type Limits struct {
	Kubelet    version.Minor
	Thresholds []launch.Threshold
	// Stopped is true if the kubelet is not running, and so evicts nothing now. Disk usage still counts at its next start.
	Stopped bool
	// NodeFS is the kubelet's folder. ImageFS asks the runtime for its image folder; "" means it may be on any file system.
	NodeFS  string
	ImageFS func() string
}

// Room is the headroom of one node. A nil Room has no limits.
type Room struct {
	meter Meter
	read  func() Limits

	mu      sync.Mutex
	ended   sync.Cond
	limits  *Limits
	running int64 // the memory reserved by the steps that are running
}

// New returns a Room. read is not called until a step needs headroom.
func New(meter Meter, read func() Limits) *Room {
	r := &Room{meter: meter, read: read}
	r.ended.L = &r.mu
	return r
}

// Forget drops the cached limits, for example after a restart of the kubelet.
func (r *Room) Forget() {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.limits = nil
	}
}

// check rereads the limits before it refuses: the kubelet may have stopped since, and old limits must not block a repair.
func (r *Room) check(fits func(Limits) error) error {
	if r.limits != nil && fits(*r.limits) == nil {
		return nil
	}
	r.limits = new(r.read())
	return fits(*r.limits)
}

// above returns how much is free above the highest threshold of the given eviction signals, and that threshold.
func above(l Limits, a Amount, signals ...string) (headroom int64, highest launch.Threshold) {
	headroom = math.MaxInt64
	for _, t := range l.Thresholds {
		// btrfs has no fixed number of inodes, and reports a capacity of 0.
		if left := a.Free - int64(min(t.Of(a.Capacity), float64(a.Capacity))); a.Capacity > 0 && slices.Contains(signals, t.Key) && left < headroom {
			headroom, highest = left, t
		}
	}
	return headroom, highest
}

func short(t launch.Threshold, left, need, unit int64, unitName string) error {
	return fmt.Errorf("%w: %d %s are left above the kubelet's eviction threshold %s, and %d are needed", ErrShort, max(left, 0)/unit, unitName, t, (need+unit-1)/unit)
}

// memory returns how much a step may take, or an error if that is less than need.
func (r *Room) memory(l Limits, need int64) (int64, error) {
	if l.Stopped || l.Thresholds == nil {
		return math.MaxInt64, nil
	}
	available, err := r.meter.Memory(l.Kubelet)
	if err != nil {
		return 0, fmt.Errorf("%w, or its free memory can't be measured: %w", ErrShort, err)
	}
	left, threshold := above(l, available, "memory.available")
	if left-spareBytes < need {
		return 0, short(threshold, left, need+spareBytes, mebibyte, "MiB")
	}
	return left - spareBytes, nil
}

// Run runs a step that needs need bytes of memory, and passes it the most that it may use. Steps that don't fit
// together wait for each other. If the node gets close to a threshold for any reason, the step's context is cancelled.
func (r *Room) Run(ctx context.Context, need int64, step func(ctx context.Context, limit int64) error) error {
	if r == nil {
		return step(ctx, math.MaxInt64)
	}
	limits, limit, err := r.reserve(need)
	if err != nil {
		return err
	}
	defer r.release(need)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		const poll = 50 * time.Millisecond // the kubelet checks every 10 s
		for ctx.Err() == nil && limit != math.MaxInt64 {
			if _, err := r.memory(limits, -spareBytes/2); err != nil {
				cancel(err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(poll):
			}
		}
	}()
	err = step(ctx, limit)
	if cause := context.Cause(ctx); errors.Is(cause, ErrShort) {
		return cause
	}
	return err
}

func (r *Room) reserve(need int64) (limits Limits, limit int64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.running > 0 && r.limits != nil {
		if _, err := r.memory(*r.limits, r.running+need); err == nil {
			break
		}
		r.ended.Wait()
	}
	err = r.check(func(l Limits) (err error) {
		limits = l
		limit, err = r.memory(l, need)
		return err
	})
	if err == nil {
		r.running += need
	}
	return limits, limit, err
}

func (r *Room) release(need int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running -= need
	r.ended.Broadcast()
}

// Fits returns nil if size more bytes can be written under dir. It checks memory too, since writes fill the page cache.
func (r *Room) Fits(dir string, size int64) error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.check(func(l Limits) error {
		if err := r.disk(l, dir, size); err != nil {
			return err
		}
		_, err := r.memory(l, size)
		return err
	})
}

// FitsOnDisk is Fits for a file that does not stay in the page cache. Unlike Fits, it also fails if the disk itself would fill.
func (r *Room) FitsOnDisk(dir string, size int64) error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if fs, err := r.meter.Filesystem(dir); err == nil && fs.Bytes.Capacity > 0 && fs.Bytes.Free < size {
		return fmt.Errorf("%w: %d MiB are free, and %d are needed", ErrShort, fs.Bytes.Free/mebibyte, (size+mebibyte-1)/mebibyte)
	}
	return r.check(func(l Limits) error { return r.disk(l, dir, size) })
}

// OnOneDisk reports whether two folders may share their free space.
func (r *Room) OnOneDisk(dir, other string) bool {
	if r == nil {
		return true
	}
	fs, err := r.meter.Filesystem(dir)
	return err != nil || r.mayHold(fs, other)
}

func (r *Room) disk(l Limits, dir string, size int64) error {
	if l.Thresholds == nil {
		return nil
	}
	fs, err := r.meter.Filesystem(dir)
	if err != nil {
		return err
	}
	imageFS := l.ImageFS()
	// The containers' writable layers are on the kubelet's file system or on the image file system.
	for _, watched := range [][2]string{{"nodefs", l.NodeFS}, {"imagefs", imageFS}, {"containerfs", l.NodeFS}, {"containerfs", imageFS}} {
		if !r.mayHold(fs, watched[1]) {
			continue
		}
		if left, t := above(l, fs.Bytes, watched[0]+".available"); left-spareBytes < size {
			return short(t, left, size+spareBytes, mebibyte, "MiB")
		}
		if left, t := above(l, fs.Inodes, watched[0]+".inodesFree"); left < spareInodes {
			return short(t, left, spareInodes, 1, "inodes")
		}
	}
	return nil
}

// mayHold reports whether dir may be on fs. It compares capacities, because the subvolumes of one btrfs share their
// space but have different device numbers.
func (r *Room) mayHold(fs Filesystem, dir string) bool {
	other, err := r.meter.Filesystem(dir)
	return dir == "" || err != nil || other.Bytes.Capacity == fs.Bytes.Capacity
}
