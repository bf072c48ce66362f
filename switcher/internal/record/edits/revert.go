package edits

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
)

const bom = "\ufeff"

// The reasons why part of a change is not reverted.
const (
	changed    = "someone has changed it since"
	gone       = "the flag or field that held it was removed"
	unsafeEdit = "the file can't be edited safely"
)

// Revert returns current without the edit that turned undo into after, and a sentence for each part of that edit that it
// could not revert. Applied to its own result, it changes nothing.
//
// It is for a file that someone else has changed since. It reverts by meaning (this selection, this flag, this gate),
// and checks each step by reading the result again. What the other editor has changed too is left alone. It does no I/O.
func Revert(path string, undo, after, current []byte) (result []byte, left []string) {
	switch {
	case bytes.Equal(undo, after), bytes.Equal(current, undo):
		return current, nil
	case bytes.Equal(current, after):
		return undo, nil
	}
	f := file{path: path, data: current}
	if hasGates(undo) || hasGates(after) {
		f.revertGates(undo, after)
	} else {
		f.revertVariables(undo, after)
		f.revertSelection(undo, after)
		f.revertPin(undo, after)
	}
	// One step may have made another safe, so repeat now: a second call must change nothing.
	if f.left != nil && !bytes.Equal(f.data, current) {
		return Revert(path, undo, after, f.data)
	}
	return f.data, f.left
}

// file is the current content, as far as it has been reverted.
type file struct {
	path string
	data []byte
	left []string
}

func (f *file) leave(what, why string) {
	f.left = append(f.left, "the change to "+what+" in "+f.path+" was not reverted: "+why)
}

// firstValid returns the first candidate that evidence accepts. Nil candidates are skipped.
func firstValid(candidates [][]byte, evidence func([]byte) bool) ([]byte, bool) {
	for _, candidate := range candidates {
		if candidate != nil && evidence(candidate) {
			return candidate, true
		}
	}
	return nil, false
}

// splice returns a copy of data with text in place of data[start:end]. It is never nil.
func splice(data []byte, start, end int, text string) []byte {
	return []byte(string(data[:start]) + text + string(data[end:]))
}

// keysOf returns the keys of two maps, sorted.
func keysOf[K cmp.Ordered, V any](a, b map[K]V) []K {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
