package edits

import (
	"slices"
	"strconv"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

// setting is one kubelet setting in a variable: a flag, or one entry of a flag that is a list.
type setting struct {
	// id names the setting in messages, and is the same however it is written: "--v", or "Foo in --feature-gates".
	id, value string
	// list is the flag that it is an entry of, if any.
	list string
	// text is the entry, or else the flag as one word.
	text string
	// flag holds the offsets of the whole flag.
	flag []int
	// entry holds the offsets of an entry and one comma beside it. It is nil for the only entry of a flag.
	entry []int
	// start is the offset of text.
	start int
}

// settings are in the order they are written.
type settings []setting

func settingsOf(v launch.Variable) settings {
	var all settings
	inFlag := make([]bool, len(v.Args))
	for _, f := range (launch.Launch{Args: v.Args}).Flags() {
		inFlag[f.First], inFlag[f.Last] = true, true
		first, last := v.Args[f.First], v.Args[f.Last]
		offsets := first.Offsets()
		if f.Last != f.First {
			offsets = slices.Concat(offsets, last.Offsets())
		}
		if f.Name == "feature-gates" || f.Name == "node-labels" {
			all = append(all, entriesOf(f, offsets)...)
			continue
		}
		s := setting{id: "--" + strings.TrimPrefix(f.Name, "-"), flag: offsets, start: offsets[0]}
		s.text, _, _ = strings.Cut(first.Text, "=")
		if f.HasValue {
			s.value = "=" + f.Value
			s.text += s.value
		}
		all = append(all, s)
	}
	// A word that belongs to no flag is kept too, so that comparing settings notices it.
	for i, a := range v.Args {
		if !inFlag[i] {
			all = append(all, setting{id: strconv.Quote(a.Text)})
		}
	}
	return all
}

func entriesOf(f launch.Flag, offsets []int) settings {
	var entries settings
	next := len(offsets) - len(f.Value)
	for entry := range strings.SplitSeq(f.Value, ",") {
		start, end := next, next+len(entry)
		next = end + 1
		if strings.TrimSpace(entry) == "" {
			continue
		}
		key, value, _ := strings.Cut(entry, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		s := setting{id: key + " in --" + f.Name, value: value, list: "--" + f.Name, text: key + "=" + value, flag: offsets, start: offsets[start]}
		if end < len(offsets) {
			s.entry = offsets[start : end+1]
		} else if entry != f.Value {
			s.entry = offsets[start-1 : end]
		}
		entries = append(entries, s)
	}
	return entries
}

// values returns each setting's values by id, in order. The last value takes effect.
func (all settings) values() map[string][]string {
	values := map[string][]string{}
	for _, s := range all {
		values[s.id] = append(values[s.id], s.value)
	}
	return values
}

// differences returns the ids whose values differ.
func differences(a, b settings) []string {
	inA, inB := a.values(), b.values()
	return slices.DeleteFunc(keysOf(inA, inB), func(id string) bool { return slices.Equal(inA[id], inB[id]) })
}

func (all settings) same(id string, other settings) bool {
	return slices.Equal(all.values()[id], other.values()[id])
}

func (all settings) index(id string) int {
	return slices.IndexFunc(all, func(s setting) bool { return s.id == id })
}

func (all settings) firstIn(list string) int {
	return slices.IndexFunc(all, func(s setting) bool { return s.list == list })
}

// lostItsFlag reports whether id is an entry of a list flag that the switch kept, and that someone has since removed.
func (all settings) lostItsFlag(id string, written, found settings) bool {
	i := all.index(id)
	return i >= 0 && all[i].list != "" && written.firstIn(all[i].list) >= 0 && found.firstIn(all[i].list) < 0
}
