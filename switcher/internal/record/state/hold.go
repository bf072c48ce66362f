package state

import (
	"os"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

const holdFile = paths.Run + "/hold"

// HoldLoader makes the loader wait until release is called, or this process ends. Stopping the unit is not enough to keep
// the kubelet down: under Upholds=, systemd starts it again at once. The caller holds the lock.
func (s Store) HoldLoader() (release func(), err error) {
	path, err := s.Roots.Resolve(holdFile)
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = os.Remove(path) // a leftover file blocks nothing once it is unlocked
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
		f.Close()
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// AwaitRelease blocks the loader while HoldLoader is in effect.
func (s Store) AwaitRelease() {
	if f, err := os.Open(s.Roots.Data + holdFile); err == nil {
		_ = unix.Flock(int(f.Fd()), unix.LOCK_SH) // the kubelet must start, whatever happens
		f.Close()
	}
}
