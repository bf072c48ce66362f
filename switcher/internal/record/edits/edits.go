// Package edits applies a switch's file changes and reverts them, keeping any edits that someone else made meanwhile. The
// new and the old content are staged beside a file first, so that neither step needs free space and each can safely be
// repeated. The package also saves and restores the kubelet's checkpoints.
package edits

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"

	"kubelet-switch/switcher/internal/record/state"
)

// The suffixes of staged files. None ends in .conf, which a kubelet would read from its drop-in folder.
const (
	newSuffix  = ".kubelet-switch-new"
	undoSuffix = ".kubelet-switch-undo"
)

// Disk reads and writes the files under a node's roots.
type Disk struct{ Roots paths.Roots }

// Read returns nil for a file that does not exist.
func (d Disk) Read(path string) ([]byte, error) {
	data, err := d.Roots.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Same reports whether two file contents are equal. An empty file differs from a missing one, which is nil.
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

// put writes data to path. It renames the staged copy if that is intact, and otherwise stages a new one first.
func (d Disk) put(path, suffix string, data []byte, mode fs.FileMode) error {
	target, staged, err := d.locate(path, suffix)
	if err != nil {
		return err
	}
	if data == nil {
		return atomicfile.Remove(target)
	}
	if ready, err := vfs.ReadFile(staged); err != nil || !bytes.Equal(ready, data) {
		if err := atomicfile.Stage(staged, target, data, mode); err != nil {
			return err
		}
	}
	atomicfile.Touch(staged, target)
	return atomicfile.Commit(staged, target)
}

// Stage writes the new and the undo content beside the file. On a full or read-only disk it fails, with nothing changed.
func (d Disk) Stage(c state.Change) error {
	if c.SaveAs != "" {
		if err := d.Write(c.SaveAs, c.Before, 0o600); err != nil {
			return err
		}
	}
	if err := d.stage(c.Path, undoSuffix, c.Undo, modeOf(c)); err != nil {
		return err
	}
	return d.stage(c.Path, newSuffix, c.After, modeOf(c))
}

func modeOf(c state.Change) fs.FileMode { return cmp.Or(c.Mode, 0o644) }

// Apply writes the new content. It refuses if the file was edited after it was checked.
func (d Disk) Apply(c state.Change) error {
	now, err := d.Read(c.Path)
	if err != nil || Same(now, c.After) {
		return err
	}
	if !Same(now, c.Before) {
		return fmt.Errorf("%s was edited after it was checked", c.Path)
	}
	if c.After == nil { // remove a symlink itself, since a dangling one would still be read
		return d.Remove(c.Path)
	}
	return d.put(c.Path, newSuffix, c.After, modeOf(c))
}

// Revert reverts the change, and keeps anyone else's edits. left has a sentence for each part that it could not revert.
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
			_ = atomicfile.Remove(staged) // the next switch overwrites a leftover
		}
	}
}

// Staged reports whether a change is staged but not yet applied. Apply renames the staged copy away.
func (d Disk) Staged(c state.Change) bool {
	_, staged, err := d.locate(c.Path, newSuffix)
	return err == nil && vfs.Exists(staged)
}

// Sweep removes every staged file in the folder of the given file. It is for leftovers that no record lists.
func (d Disk) Sweep(beside string) {
	target, err := d.Roots.Resolve(beside)
	if err != nil {
		return
	}
	names, _ := vfs.List(filepath.Dir(target))
	for _, name := range names {
		if strings.HasSuffix(name, newSuffix) || strings.HasSuffix(name, undoSuffix) {
			_ = atomicfile.Remove(filepath.Join(filepath.Dir(target), name)) // the next switch tries again
		}
	}
}
