package launch

import (
	"slices"
	"strings"
)

// Program is the first word of the kubelet's ExecStart.
func (u Unit) Program() Arg {
	if c := u.command(); len(c.Words) > 0 {
		return c.Words[0]
	}
	return Arg{}
}

// StartedBy returns the unit's ExecStart with another program, and all else as it is written. It is false
// unless that reads as the same arguments.
func (u Unit) StartedBy(program string) (string, bool) {
	if len(u.Commands) != 1 || u.Commands[0].written == "" {
		return "", false
	}
	c := u.Commands[0]
	rest := strings.TrimLeft(c.written, "@-:+!")
	prefixes := strings.TrimSuffix(c.written, rest)
	// After @ the second word is the program's name, and the loader needs its own.
	for range 1 + strings.Count(prefixes, "@") {
		rest = strings.TrimLeftFunc(strings.TrimLeft(rest, " \t"), func(r rune) bool { return r != ' ' && r != '\t' })
	}
	line := strings.ReplaceAll(prefixes, "@", "") + program + rest
	var again unitReader
	again.set("[Service]ExecStart", Arg{Text: line})
	return line, len(again.Commands) == 1 && u.SameArguments(again.Unit)
}

// SameArguments reports whether two units give their programs the same words.
func (u Unit) SameArguments(o Unit) bool {
	a, b := u.command(), o.command()
	return len(a.Words) > 0 && len(b.Words) > 0 && a.literal == b.literal && slices.Equal(Texts(a.Words[1:]), Texts(b.Words[1:]))
}

// CopiedFrom has the arguments tell where they stand in the unit that they were copied from, if they still do.
func (u Unit) CopiedFrom(o Unit) Unit {
	if len(u.Commands) == 1 && u.SameArguments(o) {
		c := u.Commands[0]
		c.Words = slices.Concat(c.Words[:1], o.command().Words[1:])
		u.Commands = []Command{c}
	}
	return u
}
