package state

import (
	"os"
	"time"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

const pauseFile = paths.Run + "/hold"

// PauseLoader makes the loader wait until release is called, or this process ends. Stopping the unit is not enough to keep
// the kubelet down: under Upholds=, systemd starts it again at once. The caller holds the lock.
func (s Store) PauseLoader() (release func(), err error) {
	path, err := s.Roots.Resolve(pauseFile)
	if err != nil {
		return nil, err
	}
	f, err := vfs.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = vfs.Remove(path) // a leftover file blocks nothing once it is unlocked
		f.Unlock()
		f.Close()
	}
	if err := f.TryLock(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// AwaitResume blocks the loader while PauseLoader is in effect.
func (s Store) AwaitResume() {
	if f, err := vfs.Open(s.Roots.Data + pauseFile); err == nil {
		for f.Locked() {
			time.Sleep(20 * time.Millisecond)
		}
		f.Close()
	}
}
