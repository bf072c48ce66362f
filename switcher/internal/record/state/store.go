package state

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

const (
	stateFile   = paths.State + "/state.json"
	historyFile = paths.State + "/history.jsonl"
	reserveFile = paths.State + "/reserve"

	// Past maxHistory bytes the older half is dropped, which leaves some hundreds of switches.
	maxHistory = 256 << 10
	// reserveSize is the space that is freed when the disk fills, so that an undo can still be recorded.
	reserveSize = 512 << 10
)

// Store is a node's state folder. A writer must hold the lock. Only root may read the folder, because it holds copies of
// the kubelet's configuration and the kubelet's errors.
type Store struct{ Roots paths.Roots }

func (s Store) read(file string) ([]byte, error) {
	path, err := s.Roots.Resolve(file)
	if err != nil {
		return nil, err
	}
	data, err := vfs.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// ErrDamaged means that a state file is not valid JSON, or not in kubelet-switch's format.
var ErrDamaged = errors.New("is damaged")

// Load reads state.json. On any error it also returns an empty State, never nil.
func (s Store) Load() (*State, error) {
	data, err := s.read(stateFile)
	if data == nil || err != nil {
		return &State{}, err
	}
	// Parse the format number first, because the rest of a later format may not parse.
	var header struct{ Format int }
	_ = json.Unmarshal(data, &header)
	var stored struct {
		State
		earlierRejections
	}
	err = json.Unmarshal(data, &stored)
	st := stored.State
	st.Rejected = append(st.Rejected, stored.migrated()...)
	switch {
	case header.Format > Format:
		return &State{}, fmt.Errorf("%s has format %d, and this kubelet-switch knows only %d: update it, or move the file away", stateFile, header.Format, Format)
	case err != nil:
		return &State{}, fmt.Errorf("%s %w: %w", stateFile, ErrDamaged, err)
	case st.Format == 0:
		return &State{}, fmt.Errorf("%s %w: it has no format", stateFile, ErrDamaged)
	}
	return &st, nil
}

// Peek is Load for read-only callers. It returns an empty State if the file can't be read.
func (s Store) Peek() *State {
	st, _ := s.Load()
	return st
}

// SetAside renames a damaged state.json, and returns the new name.
func (s Store) SetAside() (string, error) {
	path, err := s.Roots.Resolve(stateFile)
	if err != nil {
		return "", err
	}
	return stateFile + ".damaged", atomicfile.Commit(path, path+".damaged")
}

func (s Store) Save(st *State) error {
	st.Format = Format
	data, err := json.Marshal(st)
	if err != nil {
		return err
	}
	return s.write(stateFile, func(path string) error { return atomicfile.Write(path, append(data, '\n'), 0o600) })
}

// Reserve sets disk space aside for the rest of a switch, and for a repair.
func (s Store) Reserve() error {
	path, err := s.Roots.Resolve(reserveFile)
	if info, statErr := vfs.Stat(path); err != nil || statErr == nil && info.Size() == reserveSize {
		return err
	}
	filler := make([]byte, reserveSize)
	_, _ = rand.Read(filler) // never fails; zeros would take no space on a compressing file system
	return atomicfile.Write(path, filler, 0o600)
}

func (s Store) write(file string, do func(path string) error) error {
	path, err := s.Roots.Resolve(file)
	if err != nil {
		return err
	}
	return s.WithReserve(func() error { return do(path) })
}

// WithReserve calls write. If the disk is full, it deletes the reserve file and tries again.
func (s Store) WithReserve(write func() error) error {
	err := write()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		if reserve, resolveErr := s.Roots.Resolve(reserveFile); resolveErr == nil && atomicfile.Remove(reserve) == nil {
			err = write()
		}
	}
	return err
}

type historyLine struct {
	Format int `json:"format"`
	Entry
}

// History returns the switches, the oldest first. A partly written line is skipped.
func (s Store) History() ([]Entry, error) {
	data, err := s.read(historyFile)
	var all []Entry
	last := map[string]int{}
	for text := range bytes.Lines(data) {
		var line historyLine
		if json.Unmarshal(bytes.Trim(text, "\x00"), &line) == nil && line.Format > 0 {
			last[line.ID] = len(all)
			all = append(all, line.Entry)
		}
	}
	entries := make([]Entry, 0, len(last))
	for i, e := range all {
		// After a crash a switch may be recorded twice. The last entry counts.
		if last[e.ID] == i {
			entries = append(entries, e)
		}
	}
	return entries, err
}

// Append adds a switch to the history.
func (s Store) Append(e Entry) error {
	line, err := json.Marshal(historyLine{Format, e})
	if err != nil {
		return err
	}
	return s.write(historyFile, func(path string) error {
		old, err := s.read(historyFile)
		if err != nil {
			return err
		}
		added := append(slices.Clip(line), '\n')
		if len(old) > 0 && old[len(old)-1] != '\n' {
			added = append([]byte("\n"), added...)
		}
		if len(old)+len(added) > maxHistory {
			_, kept, _ := bytes.Cut(old[len(old)/2:], []byte("\n"))
			return atomicfile.Write(path, append(kept, added...), 0o600)
		}
		if old == nil {
			return atomicfile.Write(path, added, 0o600)
		}
		f, err := vfs.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		_, err = f.Write(added)
		return errors.Join(err, f.Sync(), f.Close())
	})
}
