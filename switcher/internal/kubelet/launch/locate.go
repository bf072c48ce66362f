package launch

import (
	"slices"
	"strings"
)

// Locate adds the file positions from the unit on disk to u, the unit as systemd has loaded it. stale is true if the
// two differ, so that a daemon-reload or a reboot would change the command line.
func (u Unit) Locate(disk Unit) (located Unit, stale bool) {
	located = u
	located.Commands = slices.Clone(u.Commands)
	for i := range min(len(u.Commands), len(disk.Commands)) {
		written := disk.Commands[i]
		located.Commands[i] = Command{Words: locate(u.Commands[i].Words, written.Words), literal: written.literal}
	}
	located.Environment = locate(u.Environment, disk.Environment)
	located.Dir.Source, located.Type.Source, located.conditions = disk.Dir.Source, disk.Type.Source, disk.conditions
	stale = u.differs(disk)
	if !stale {
		located.faults, located.before = disk.faults, disk.before
	}
	return located, stale
}

func locate(loaded, written []Arg) []Arg {
	byText := make(map[string]Arg, len(written))
	for _, w := range written {
		byText[w.Text] = w
	}
	located := slices.Clone(loaded)
	for i, a := range loaded {
		if i < len(written) && written[i].Text == a.Text {
			located[i] = written[i]
		} else if w, ok := byText[a.Text]; ok {
			located[i] = w
		} else if len(loaded) == len(written) { // it has a specifier, or was edited after it was loaded
			located[i].Source = written[i].Source
		}
	}
	return located
}

func (u Unit) differs(disk Unit) bool {
	same := func(loaded, written string) bool { return loaded == written || strings.Contains(written, "%") }
	loaded := variables(u.Environment)
	for name, written := range variables(disk.Environment) {
		if !same(loaded[name].Text, written.Text) {
			return true
		}
	}
	return !slices.EqualFunc(u.Commands, disk.Commands, func(a, b Command) bool { return slices.EqualFunc(Texts(a.Words), Texts(b.Words), same) }) ||
		!slices.EqualFunc(u.EnvFiles, disk.EnvFiles, func(a, b EnvFile) bool { return same(a.Path, b.Path) }) ||
		!slices.EqualFunc(u.Unset, disk.Unset, same) ||
		!same(strings.TrimRight(u.Dir.Text, "/"), strings.TrimRight(disk.Dir.Text, "/"))
}
