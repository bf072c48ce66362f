package vfs

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func (Host) Birth(name string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, name, 0, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil {
		return ""
	}
	return fmt.Sprint(stat.Ino, "@", stat.Btime.Sec, ".", stat.Btime.Nsec)
}

func (f hostFile) SyncAll() error { return unix.Syncfs(int(f.Fd())) }

func (f hostFile) TryLock() error {
	if info, err := f.Stat(); err == nil && info.IsDir() { // a folder can't be opened for writing, as fcntl requires
		return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// Unlock is needed before Close, since a child that has been forked and has not yet called exec shares the lock.
func (f hostFile) Unlock() {
	_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}

// Locked is false where locks do not work, since nobody holds one there.
func (f hostFile) Locked() bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
