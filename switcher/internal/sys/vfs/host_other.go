//go:build !linux

package vfs

import "errors"

// The kubectl plugin only reads files.

func (Host) Birth(string) string { return "" }
func (hostFile) SyncAll() error  { return errors.ErrUnsupported }
func (hostFile) TryLock() error  { return errors.ErrUnsupported }
func (hostFile) Unlock()         {}
func (hostFile) Locked() bool    { return false }
