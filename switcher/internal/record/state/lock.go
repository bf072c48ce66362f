package state

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// lockFile is in /run, so that a full /var can't block an undo. The kernel releases the lock when its holder exits.
const lockFile = paths.Run + "/lock"

// transactionLock is held by the process that watches a package transaction. A systemd path unit fires when it is closed.
const transactionLock = paths.Run + "/transaction"

// LockedError means that another process is switching.
type LockedError struct{ Holder string }

func (e *LockedError) Error() string {
	return "another switch is in progress: " + cmp.Or(e.Holder, "it has just started")
}

// CleanUp begins the name of a holder that runs in the background, restarts nothing and ends soon.
const CleanUp = "clean-up"

// cleanUpPatience is how long everyone waits for a clean-up.
const cleanUpPatience = 20 * time.Second

// IsCleanUp reports whether an error says that a clean-up holds the lock, or may hold it.
func IsCleanUp(err error) bool {
	locked, ok := errors.AsType[*LockedError](err)
	// A holder has no name for a moment after it takes the lock, and before it lets go.
	return ok && (strings.HasPrefix(locked.Holder, CleanUp) || locked.Holder == "")
}

// Lock takes the node's lock, and writes the holder's name into it. With wait, it keeps trying until ctx ends. Without,
// it waits only for a clean-up.
func (s Store) Lock(ctx context.Context, holder string, wait bool) (unlock func(), err error) {
	return s.lock(ctx, lockFile, holder, wait)
}

// LockTransaction takes the package transaction lock, and keeps trying until ctx ends. That lock blocks no switch.
func (s Store) LockTransaction(ctx context.Context) (unlock func(), err error) {
	return s.lock(ctx, transactionLock, "a package transaction", true)
}

// InTransaction reports whether LockTransaction is held.
func (s Store) InTransaction() bool { return s.held(transactionLock) != nil }

func (s Store) lock(ctx context.Context, file, holder string, wait bool) (unlock func(), err error) {
	path, err := s.Roots.Resolve(file)
	if err == nil {
		err = atomicfile.MakeDir(filepath.Dir(path))
	}
	if err != nil {
		return nil, err
	}
	// Only root may open the file, because any reader could lock it and block every switch.
	f, err := vfs.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(cleanUpPatience); ; {
		err := f.TryLock()
		if err == nil {
			break
		}
		if errors.Is(err, unix.EAGAIN) {
			time.Sleep(50 * time.Millisecond) // also gives the holder time to write its name
			err = lockedBy(f)
			if err == nil || ctx.Err() == nil && (wait || IsCleanUp(err) && time.Now().Before(deadline)) {
				continue
			}
		}
		_ = f.Close()
		return nil, err
	}
	_ = f.Truncate(0)
	_, _ = f.WriteAt([]byte(holder), 0) // only informative, so a full /run is not a failure
	return func() {
		_ = f.Truncate(0)
		f.Unlock()
		_ = f.Close()
	}, nil
}

// Locked returns a *LockedError if the lock is held. It does not take it.
func (s Store) Locked() error { return s.held(lockFile) }

func (s Store) held(file string) error {
	path, _ := s.Roots.Resolve(file)
	if f, err := vfs.Open(path); err == nil {
		defer f.Close()
		return lockedBy(f)
	}
	return nil
}

// lockedBy returns nil if the lock is free. It reads the name first, since a holder erases that before it lets go.
func lockedBy(f vfs.File) error {
	holder, _ := io.ReadAll(io.NewSectionReader(f, 0, 1024))
	if !f.Locked() {
		return nil
	}
	return &LockedError{string(holder)}
}
