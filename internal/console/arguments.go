package console

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// CommandLine is the arguments, split into flags and other words. The library stops reading flags at the first other
// word, and so would treat `use 1.34 --dry-run` as a real switch.
type CommandLine struct {
	Words, flags []string
	// Format is set even for an invalid command line, so that the error is printed in the requested format.
	Format string
	Err    error
}

// SortArgs splits the arguments. flags are all that any command takes.
func SortArgs(args []string, flags []cli.Flag) CommandLine {
	line := CommandLine{Format: Text}
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			line.Words = append(line.Words, args[i+1:]...)
			break
		}
		if len(args[i]) < 2 || args[i][0] != '-' {
			line.Words = append(line.Words, args[i])
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(args[i][1:], "-"), "=")
		if format, joined := strings.CutPrefix(args[i], "-o"); joined && slices.Contains([]string{Text, JSON, Wide, Prometheus}, format) {
			name, value, hasValue = "o", format, true // as kubectl allows
		}
		if selector, joined := strings.CutPrefix(args[i], "-l"); joined && name != "l" {
			name, value, hasValue = "l", selector, true
		}
		if !takesValue(flags, name) {
			line.flags = append(line.flags, args[i])
			continue
		}
		// A flag with a forgotten value must not consume --dry-run, and an empty --root must not mean the running system.
		if !hasValue && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			i, value = i+1, args[i+1]
		}
		if value == "" {
			line.Err = Usage("%s needs a value", "--"+name)
		} else if name == "o" || name == "output" {
			name, line.Format = "output", value
		}
		line.flags = append(line.flags, "--"+name+"="+value)
	}
	if len(line.Words) > 0 && line.Words[0] == "help" {
		line.Words, line.flags = line.Words[1:], append(line.flags, "--help")
	}
	return line
}

func takesValue(flags []cli.Flag, name string) bool {
	return slices.ContainsFunc(flags, func(f cli.Flag) bool {
		_, toggle := f.(*cli.BoolFlag)
		return !toggle && slices.Contains(f.Names(), name)
	})
}

// Ordered returns the arguments as the library reads them: the command, the flags, the rest.
func (line CommandLine) Ordered() []string {
	program, n := []string{"kubelet-switch"}, min(1, len(line.Words))
	if slices.ContainsFunc(line.flags, func(f string) bool { return f == "-h" || strings.TrimLeft(f, "-") == "help" }) {
		return slices.Concat(program, line.Words[:n], []string{"--help"})
	}
	return slices.Concat(program, line.Words[:n], line.flags, []string{"--"}, line.Words[n:])
}

// Toggle returns a flag that takes no value.
func Toggle(name, usage string) *cli.BoolFlag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}
