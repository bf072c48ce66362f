package launch

import (
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
)

// Flag is one flag among the arguments. Its value is in Args[Last], which may be Args[First].
type Flag struct {
	Name, Value string
	HasValue    bool
	First, Last int
	// Source is the line of the name. ValueSource may differ, if the value comes from ${NAME} or a continued line.
	Source, ValueSource finding.Source
}

// Flags groups the arguments into flags. The kubelet takes no positional arguments, so a word after a flag is its value.
func (l Launch) Flags() []Flag {
	flags := make([]Flag, 0, len(l.Args))
	for i := range l.Args {
		if strings.HasPrefix(l.Args[i].Text, "-") {
			flags = append(flags, l.flagAt(i))
		}
	}
	return flags
}

func (l Launch) flagAt(i int) Flag {
	f := Flag{First: i, Last: i, Source: l.Args[i].Source}
	f.Name, f.Value, f.HasValue = strings.Cut(l.Args[i].Text, "=")
	f.Name = FlagName(f.Name)
	if !f.HasValue && i+1 < len(l.Args) && !strings.HasPrefix(l.Args[i+1].Text, "-") {
		f.Value, f.HasValue, f.Last = l.Args[i+1].Text, true, i+1
	}
	f.ValueSource = l.value(f).Source
	return f
}

func (l Launch) value(f Flag) Arg {
	return l.Args[f.Last].from(len(l.Args[f.Last].Text) - len(f.Value))
}

// FlagName normalises a name as the kubelet does. A shorthand keeps its dash.
func FlagName(name string) string {
	return strings.ReplaceAll(strings.TrimPrefix(name, "--"), "_", "-")
}

// Named returns each occurrence of a flag.
func (l Launch) Named(name string) []Flag {
	var flags []Flag
	for i, a := range l.Args {
		given, _, _ := strings.Cut(a.Text, "=")
		if strings.HasPrefix(given, "-") && name != "" && FlagName(given) == name {
			flags = append(flags, l.flagAt(i))
		}
	}
	return flags
}

// Flag returns the last occurrence of a flag, which is the one that takes effect.
func (l Launch) Flag(name string) (Flag, bool) {
	flags := l.Named(name)
	if len(flags) == 0 {
		return Flag{}, false
	}
	return flags[len(flags)-1], true
}

// Entries splits the value of a flag such as --node-labels=a=b,c=d at its commas.
func (l Launch) Entries(f Flag) []Entry {
	entries := make([]Entry, 0, strings.Count(f.Value, ",")+1)
	value, start := l.value(f), 0
	for text := range strings.SplitSeq(f.Value, ",") {
		end := start + len(text)
		entries = append(entries, Entry{value.slice(start, end), value.Place(end)})
		start = end + 1
	}
	return entries
}

// Entry is a part of a flag's value.
type Entry struct {
	Arg
	// Comma is the place of the comma after it.
	Comma Place
}

// Key returns the text before the equals sign.
func (e Entry) Key() string {
	key, _, _ := strings.Cut(e.Text, "=")
	return strings.TrimSpace(key)
}

// WithArgs returns the launch with the arguments of a process in place of its own.
func (l Launch) WithArgs(texts []string) Launch {
	l.Args = make([]Arg, len(texts))
	for i, text := range texts {
		l.Args[i].Text = text
	}
	return l
}

// WithoutFlags returns the launch without the given flags.
func (l Launch) WithoutFlags(flags []Flag) Launch {
	gone := make([]bool, len(l.Args))
	for _, f := range flags {
		gone[f.First], gone[f.Last] = true, true
	}
	args := make([]Arg, 0, len(l.Args))
	for i, a := range l.Args {
		if !gone[i] {
			args = append(args, a)
		}
	}
	l.Args = args
	return l
}

// WithoutEntries returns the launch without the given keys of a flag such as --feature-gates=A=true,B=true.
func (l Launch) WithoutEntries(flag string, keys map[string]bool) Launch {
	args := slices.Clone(l.Args)
	for _, f := range l.Named(flag) {
		var b builder
		last := l.Args[f.Last]
		b.copyAll(last.slice(0, len(last.Text)-len(f.Value)))
		kept := slices.DeleteFunc(l.Entries(f), func(e Entry) bool { return keys[e.Key()] })
		for i, e := range kept {
			b.copyAll(e.Arg)
			if i < len(kept)-1 {
				b.put(",", e.Comma)
			}
		}
		args[f.Last] = b.arg(last.Source)
	}
	l.Args = args
	return l
}

// WithoutFields returns the launch with the given fields removed from every configuration file.
func (l Launch) WithoutFields(paths ...string) Launch {
	l.Configs = slices.Clone(l.Configs)
	for i, c := range l.Configs {
		l.Configs[i] = c.Without(paths...)
	}
	return l
}
