// Package edits makes a switch's changes on disk, and takes them back. Both contents of a file are
// staged beside it first, so that neither step needs free space, and each can be done twice.
package edits

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"

	"kubelet-switch/switcher/internal/record/state"
)

// The endings of staged files. None is .conf, which a kubelet would read from its drop-in folder.
const (
	newSuffix  = ".kubelet-switch-new"
	undoSuffix = ".kubelet-switch-undo"
)

// Disk is a node's tree.
type Disk struct{ Roots paths.Roots }

// Read returns nil for a file that does not exist.
func (d Disk) Read(path string) ([]byte, error) {
	data, err := d.Roots.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Same tells an empty file from none.
func Same(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

func (d Disk) locate(path, suffix string) (target, staged string, err error) {
	target, err = d.Roots.Resolve(path)
	return target, filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+suffix), err
}

func (d Disk) stage(path, suffix string, data []byte, mode fs.FileMode) error {
	target, staged, err := d.locate(path, suffix)
	if err != nil || data == nil {
		return err
	}
	return atomicfile.Stage(staged, target, data, mode)
}

// put makes path hold data: by the staged copy if that is whole, else by a new one.
func (d Disk) put(path, suffix string, data []byte, mode fs.FileMode) error {
	target, staged, err := d.locate(path, suffix)
	if err != nil {
		return err
	}
	if data == nil {
		return atomicfile.Remove(target)
	}
	if ready, err := os.ReadFile(staged); err != nil || !bytes.Equal(ready, data) {
		if err := atomicfile.Stage(staged, target, data, mode); err != nil {
			return err
		}
	}
	atomicfile.Touch(staged, target)
	return atomicfile.Commit(staged, target)
}

// Stage fails, with nothing changed, on a full or read-only disk.
func (d Disk) Stage(c state.Change) error {
	if c.Aside != "" {
		if err := d.Write(c.Aside, c.Before, 0o600); err != nil {
			return err
		}
	}
	if err := d.stage(c.Path, undoSuffix, c.Undo, modeOf(c)); err != nil {
		return err
	}
	return d.stage(c.Path, newSuffix, c.After, modeOf(c))
}

func modeOf(c state.Change) fs.FileMode { return cmp.Or(c.Mode, 0o644) }

// Apply refuses a file that is no longer the one that was checked.
func (d Disk) Apply(c state.Change) error {
	now, err := d.Read(c.Path)
	if err != nil || Same(now, c.After) {
		return err
	}
	if !Same(now, c.Before) {
		return fmt.Errorf("%s was edited after it was checked", c.Path)
	}
	if c.After == nil { // a link that was left would still be read
		return d.Remove(c.Path)
	}
	return d.put(c.Path, newSuffix, c.After, modeOf(c))
}

// Revert takes our change out, and leaves anyone else's. left has a sentence for each part of ours that stays.
func (d Disk) Revert(c state.Change) (left []string, err error) {
	now, err := d.Read(c.Path)
	switch {
	case err != nil, Same(now, c.Undo), Same(c.After, c.Undo):
		return nil, err
	case Same(now, c.After):
		return nil, d.put(c.Path, undoSuffix, c.Undo, modeOf(c))
	case now == nil:
		return []string{"the change to " + c.Path + " was not reverted: the file is gone"}, nil
	}
	result, left := Revert(c.Path, c.Undo, c.After, now)
	if bytes.Equal(result, now) {
		return left, nil
	}
	return left, d.put(c.Path, undoSuffix, result, 0o644)
}

// Discard removes what was staged for a path.
func (d Disk) Discard(path string) {
	for _, suffix := range []string{newSuffix, undoSuffix} {
		if _, staged, err := d.locate(path, suffix); err == nil {
			_ = atomicfile.Remove(staged) // the next switch writes over a leftover
		}
	}
}

// Staged reports whether a change still waits beside its file. Making it uses the staged copy up.
func (d Disk) Staged(c state.Change) bool {
	_, staged, err := d.locate(c.Path, newSuffix)
	return err == nil && paths.Host.Exists(staged)
}

// Sweep removes whatever is staged in the folder of a file, where no record tells what that is.
func (d Disk) Sweep(beside string) {
	target, err := d.Roots.Resolve(beside)
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(filepath.Dir(target))
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), newSuffix) || strings.HasSuffix(e.Name(), undoSuffix) {
			_ = atomicfile.Remove(filepath.Join(filepath.Dir(target), e.Name())) // the next switch tries again
		}
	}
}
