package launch

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/paths"
)

// Linux's size limits for one argument or variable, and for all of them together. See execve(2).
const (
	maxWord    = 128<<10 - 1
	maxCommand = 2 << 20
)

func variables(assignments []Arg) map[string]Arg {
	env := map[string]Arg{}
	for _, a := range assignments {
		if name, _, ok := strings.Cut(a.Text, "="); ok && validName(name) {
			env[name] = a.from(len(name) + 1)
		}
	}
	return env
}

func (l *Launch) readEnvironment(tree Tree, unit Unit) {
	l.env = variables(unit.Environment)
	for _, file := range unit.EnvFiles {
		names := glob(tree, file.Path)
		if len(names) == 0 { // systemd treats a pattern with no match as a missing file
			names = []string{file.Path}
		}
		for _, name := range names {
			data, err := tree.Read(name)
			switch {
			case err == nil:
				l.EnvFiles = append(l.EnvFiles, name)
				readEnvFile(name, data, l.env)
			case !file.Optional:
				l.problem(finding.Source{File: name}, UnitName+" needs an environment file that can't be read: "+err.Error(),
					"restore the file, or mark it optional with EnvironmentFile=-"+file.Path)
			case errors.Is(err, paths.ErrTooLarge): // systemd does read it, so its variables would be missing here
				l.problem(finding.Source{File: name}, UnitName+" has an environment file that can't be read: "+err.Error(), "make it smaller")
			}
		}
	}
	for _, unset := range unit.Unset {
		name, value, exact := strings.Cut(unset, "=")
		if !exact || l.env[name].Text == value {
			delete(l.env, name)
		}
	}
}

func glob(tree Tree, pattern string) []string {
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}
	}
	var matches []string
	base := path.Base(pattern)
	for _, dir := range glob(tree, path.Dir(pattern)) {
		names, _ := tree.List(dir)
		for _, name := range names {
			if ok, _ := path.Match(base, name); ok && (name[0] != '.' || base[0] == '.') {
				matches = append(matches, path.Join(dir, name))
			}
		}
	}
	return matches
}

// checkSize reports a command that Linux would not start.
func (l *Launch) checkSize() {
	const pointer = 8
	total := 0
	var longest Arg
	weigh := func(a Arg, more int) int {
		total += len(a.Text) + more + 1 + pointer
		if len(a.Text) > len(longest.Text) {
			longest = a
		}
		return len(a.Text) + more
	}
	most := 0
	for name, value := range l.env {
		most = max(most, weigh(value, len(name)+1))
	}
	for _, a := range l.Args {
		most = max(most, weigh(a, 0))
	}
	if most > maxWord || total > maxCommand {
		l.TooLong = true
		l.problem(longest.Source, fmt.Sprintf("Linux can't start a program with an argument or variable over %d KiB, or with over %d MiB of them together", (maxWord+1)>>10, maxCommand>>20),
			"shorten them; this is the longest")
	}
}

// LookupEnv looks up a variable in the kubelet's environment.
func (l Launch) LookupEnv(name string) (string, bool) {
	value, ok := l.env[name]
	return value.Text, ok
}

// Environ returns the kubelet's environment, sorted.
func (l Launch) Environ() []string {
	env := make([]string, 0, len(l.env))
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		env = append(env, name+"="+l.env[name].Text)
	}
	return env
}
