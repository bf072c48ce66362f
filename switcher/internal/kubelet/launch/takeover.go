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

// StartedBy returns the unit's ExecStart line with only the program replaced. It returns false unless the new line
// parses to the same arguments.
func (u Unit) StartedBy(program string) (string, bool) {
	if len(u.Commands) != 1 || u.Commands[0].written == "" {
		return "", false
	}
	c := u.Commands[0]
	rest := strings.TrimLeft(c.written, "@-:+!")
	prefixes := strings.TrimSuffix(c.written, rest)
	// With the @ prefix the second word is argv[0]. Drop it, because the loader needs its own name there.
	for range 1 + strings.Count(prefixes, "@") {
		rest = strings.TrimLeftFunc(strings.TrimLeft(rest, " \t"), func(r rune) bool { return r != ' ' && r != '\t' })
	}
	line := strings.ReplaceAll(prefixes, "@", "") + program + rest
	var again unitReader
	again.set("[Service]ExecStart", Arg{Text: line})
	return line, len(again.Commands) == 1 && u.SameArguments(again.Unit)
}

// SameArguments reports whether two units pass the same arguments to their programs.
func (u Unit) SameArguments(o Unit) bool {
	a, b := u.command(), o.command()
	return len(a.Words) > 0 && len(b.Words) > 0 && a.literal == b.literal && slices.Equal(Texts(a.Words[1:]), Texts(b.Words[1:]))
}

// CopiedFrom gives u's arguments their file positions in o, the unit they were copied from, if they are still the same.
func (u Unit) CopiedFrom(o Unit) Unit {
	if len(u.Commands) == 1 && u.SameArguments(o) {
		c := u.Commands[0]
		c.Words = slices.Concat(c.Words[:1], o.command().Words[1:])
		u.Commands = []Command{c}
	}
	return u
}
