// Package headroom keeps kubelet-switch above the live kubelet's eviction thresholds, for memory, disk and inodes.
// A step that does not fit is not begun, and one that stops fitting is ended.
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

// What a kubelet takes of memory.available, with the pages of its binary. docs/headroom.md has the measurements.
const (
	// ShortRun is a kubelet that tells its version, or stops after validating its configuration.
	ShortRun = 80 * mebibyte
	// FullRun is a full rehearsal.
	FullRun = 192 * mebibyte
)

// What is always left above a threshold, since the node does not stand still while it is measured.
const (
	spareBytes  = 16 * mebibyte
	spareInodes = 256
)

// ErrShort is in every error of a step that was skipped or ended for lack of headroom.
var ErrShort = errors.New("the node has too little headroom")

// Hint is the advice that goes with ErrShort.
const Hint = "free some of it, or drain the node first, and try again"

// Limits are the live kubelet's. The zero value means that there is none to evict a pod.
type Limits struct {
	Kubelet    version.Minor
	Thresholds []launch.Threshold
	// Stopped means that it evicts nothing now. What is written to disk still counts at its next start.
	Stopped bool
	// NodeFS is the kubelet's folder. ImageFS asks the runtime for its own, which may be anywhere if that is empty.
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
	running int64 // what the runs under way may yet take
}

// New calls read only once a step needs headroom.
func New(meter Meter, read func() Limits) *Room {
	r := &Room{meter: meter, read: read}
	r.ended.L = &r.mu
	return r
}

// Forget has the limits read again, as after a restart of the kubelet.
func (r *Room) Forget() {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.limits = nil
	}
}

// check reads the limits again before it refuses: the kubelet may have gone down since, and no repair is blocked.
func (r *Room) check(fits func(Limits) error) error {
	if r.limits != nil && fits(*r.limits) == nil {
		return nil
	}
	r.limits = new(r.read())
	return fits(*r.limits)
}

// above returns how much is free above the highest threshold of some signals, and that threshold.
func above(l Limits, a Amount, signals ...string) (headroom int64, highest launch.Threshold) {
	headroom = math.MaxInt64
	for _, t := range l.Thresholds {
		// btrfs has no fixed number of inodes, and shows none.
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
		return 0, fmt.Errorf("%w, as far as is known: %w", ErrShort, err)
	}
	left, threshold := above(l, available, "memory.available")
	if left-spareBytes < need {
		return 0, short(threshold, left, need+spareBytes, mebibyte, "MiB")
	}
	return left - spareBytes, nil
}

// Run runs a step that needs so much memory, and tells it the most that it may take. Steps that don't fit side by side
// take turns. If the node comes close to a threshold meanwhile, for whatever reason, the step's context is cancelled.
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
		const poll = 50 * time.Millisecond // the kubelet looks every 10 s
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

// Fits is nil if so many more bytes may be written below a folder. They pass through the page cache too.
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

func (r *Room) disk(l Limits, dir string, size int64) error {
	if l.Thresholds == nil {
		return nil
	}
	fs, err := r.meter.Filesystem(dir)
	if err != nil {
		return err
	}
	imageFS := l.ImageFS()
	// The containers' writable layers lie with the kubelet's files or with the images.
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

// mayHold goes by the capacity, since the subvolumes of one btrfs share their space and have different device numbers.
func (r *Room) mayHold(fs Filesystem, dir string) bool {
	other, err := r.meter.Filesystem(dir)
	return dir == "" || err != nil || other.Bytes.Capacity == fs.Bytes.Capacity
}
