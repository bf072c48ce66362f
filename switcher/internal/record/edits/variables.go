package edits

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
)

// variables are those of an environment file, by name.
type variables = map[string]launch.Variable

// edit is the switch's change to an environment file.
type edit struct {
	undo, after         variables
	undoData, afterData []byte
}

func (f *file) revertVariables(undo, after []byte) {
	e := edit{launch.Variables(undo), launch.Variables(after), undo, after}
	for _, name := range keysOf(e.undo, e.after) {
		if name != sysconfig.Key && name != sysconfig.PinKey && e.undo[name].Value != e.after[name].Value {
			f.revertVariable(name, e)
		}
	}
}

func (f *file) revertVariable(name string, e edit) {
	current := launch.Variables(f.data)
	want, ours := e.undo[name], e.after[name]
	now, exists := current[name]
	if now.Value == want.Value {
		return
	}
	if !exists {
		f.leave(name, gone)
		return
	}
	// Typographic quotes don't group words, so such a value has no flags to compare, and is restored as a whole.
	if typographic(want.Value) != typographic(ours.Value) {
		if now.Value != ours.Value {
			f.leave("the punctuation of "+name, changed)
		} else if !f.restoreValue(name, e) {
			f.leave("the punctuation of "+name, unsafeEdit)
		}
		return
	}
	wanted, written, found := settingsOf(want), settingsOf(ours), settingsOf(now)
	var open []string
	leftBefore := len(f.left)
	for _, id := range differences(wanted, written) {
		switch {
		case wanted.same(id, found):
		case !written.same(id, found), e.setElsewhere(id, name, current):
			f.leave(id+" of "+name, changed)
		case wanted.lostItsFlag(id, written, found):
			f.leave(id+" of "+name, gone)
		default:
			open = append(open, id)
		}
	}
	untouched := bytes.Equal(f.data[now.Start:now.End], e.afterData[ours.Start:ours.End])
	if untouched && len(f.left) == leftBefore && f.restoreValue(name, e) {
		return
	}
	for _, id := range open {
		if !f.restoreSetting(name, id, wanted) {
			f.leave(id+" of "+name, unsafeEdit)
		}
	}
}

// typographic returns the typographic punctuation in a value, which --fix replaces with ASCII.
func typographic(value string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("“”„‟‘’\u00a0–—−‐‑", r) {
			return r
		}
		return -1
	}, value)
}

// setElsewhere reports whether someone has since put a setting in another variable, which restoring it could override.
func (e edit) setElsewhere(id, name string, current variables) bool {
	for other, v := range current {
		if other == name {
			continue
		}
		found := settingsOf(v)
		if found.index(id) >= 0 && !found.same(id, settingsOf(e.after[other])) && !found.same(id, settingsOf(e.undo[other])) {
			return true
		}
	}
	return false
}

// restoreValue writes a variable's value as it was, byte for byte.
func (f *file) restoreValue(name string, e edit) bool {
	want, now := e.undo[name], launch.Variables(f.data)[name]
	result := splice(f.data, now.Start, now.End, string(e.undoData[want.Start:want.End]))
	v, ok := onlyChanged(name, f.data, result)
	if !ok || v.Value != want.Value {
		return false
	}
	f.data = result
	return true
}

// restoreSetting restores all values of one setting, or changes nothing.
func (f *file) restoreSetting(name, id string, wanted settings) bool {
	data, ok := f.data, true
	for ok && settingsOf(launch.Variables(data)[name]).index(id) >= 0 {
		data, ok = withoutSetting(data, name, id)
	}
	for i := len(wanted) - 1; ok && i >= 0; i-- {
		if wanted[i].id == id {
			data, ok = withSetting(data, name, wanted[i], wanted[i+1:])
		}
	}
	if ok {
		f.data = data
	}
	return ok
}

// onlyChanged returns the named variable of result, and whether systemd and the loader read the rest as they did before.
func onlyChanged(name string, before, result []byte) (launch.Variable, bool) {
	old, now := launch.Variables(before), launch.Variables(result)
	v, exists := now[name]
	sameTail := bytes.Equal(before[old[name].End:], result[v.End:])
	return v, exists && sameTail && sameExcept(name, old, now) && (selected(before).IsZero() || selected(before) == selected(result))
}

func sameExcept(name string, a, b variables) bool {
	return !slices.ContainsFunc(keysOf(a, b), func(other string) bool {
		_, inA := a[other]
		_, inB := b[other]
		return other != name && (inA != inB || a[other].Value != b[other].Value)
	})
}

// gives returns a check that a result differs from data only in that the named variable has these values.
func gives(data []byte, name string, values map[string][]string) func([]byte) bool {
	return func(result []byte) bool {
		v, ok := onlyChanged(name, data, result)
		return ok && maps.EqualFunc(settingsOf(v).values(), values, slices.Equal)
	}
}
