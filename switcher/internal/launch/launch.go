// Package launch works out how systemd starts the kubelet: each argument, the environment and the
// configuration, with the file and line that each comes from.
package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
)

// Tree is a node's files.
type Tree interface {
	Read(path string) ([]byte, error)
	List(dir string) ([]string, error)
	Exists(path string) bool
}

// Arg is one argument.
type Arg struct {
	Text   string
	Source finding.Source
	// Offsets holds where each byte of Text stands in the file, if that is an environment file.
	Offsets []int
}

// Texts returns the arguments as a program gets them.
func Texts(args []Arg) []string {
	texts := make([]string, len(args))
	for i, a := range args {
		texts[i] = a.Text
	}
	return texts
}

// Launch is everything that the kubelet is given.
type Launch struct {
	Program Arg
	Args    []Arg
	// Configs are the files of --config and --config-dir, the weakest first.
	Configs []Config
	// Problems keep any kubelet from starting.
	Problems []finding.Finding
	env      map[string]text
}

// Resolve reads the files that a unit names.
func Resolve(tree Tree, unit Unit) Launch {
	l := Launch{env: variables(unit.Environment)}
	for _, file := range unit.EnvFiles {
		names := glob(tree, file.Path)
		if len(names) == 0 { // systemd takes a pattern with no match for a missing file
			names = []string{file.Path}
		}
		for _, name := range names {
			data, err := tree.Read(name)
			if err != nil && !file.Optional {
				l.Problems = append(l.Problems, finding.Config.Error(UnitName+" needs an environment file that can't be read: "+err.Error()).
					At(finding.Source{File: name}).WithHint("restore the file, or mark it optional with EnvironmentFile=-"+file.Path))
			}
			readEnvFile(name, data, l.env)
		}
	}
	if len(unit.Command) > 0 {
		l.Program, l.Args = unit.Command[0], expand(unit.Command[1:], l.env)
	}
	if f, ok := l.Flag("config"); ok && f.Value != "" {
		l.readConfig(tree, path.Join("/", f.Value), f.Source, false)
	}
	if f, ok := l.Flag("config-dir"); ok && f.Value != "" {
		if !tree.Exists(path.Join("/", f.Value)) {
			l.Problems = append(l.Problems, finding.Config.Error("--config-dir names "+f.Value+", which does not exist").
				At(f.Source).WithHint("make the folder, or remove the flag"))
		}
		l.readDropIns(tree, path.Join("/", f.Value), f.Source, 0)
	}
	return l
}

func glob(tree Tree, pattern string) []string {
	dir, base := path.Split(pattern)
	if !strings.ContainsAny(base, "*?[") {
		return []string{pattern}
	}
	var matches []string
	names, _ := tree.List(dir)
	for _, name := range names {
		if ok, _ := path.Match(base, name); ok && !strings.HasPrefix(name, ".") {
			matches = append(matches, dir+name)
		}
	}
	return matches
}

func (l *Launch) readConfig(tree Tree, file string, namedAt finding.Source, dropIn bool) {
	data, err := tree.Read(file)
	switch {
	case errors.Is(err, fs.ErrPermission):
		l.Problems = append(l.Problems, finding.Config.Error("no permission to read "+file).WithHint("run this as root"))
	case err != nil:
		l.Problems = append(l.Problems, finding.Config.Error(fmt.Sprintf("the kubelet's configuration %s can't be read: %v", file, err)).
			At(namedAt).WithHint("restore it; `kubeadm upgrade node phase kubelet-config` writes kubeadm's again"))
	default:
		l.Configs = append(l.Configs, ParseConfig(file, data, dropIn))
	}
}

// readDropIns takes *.conf in lexical order, in subfolders too, as the kubelet does.
func (l *Launch) readDropIns(tree Tree, dir string, namedAt finding.Source, depth int) {
	const maxDepth = 8 // ends a symlink loop
	names, _ := tree.List(dir)
	for _, name := range names {
		if name = path.Join(dir, name); strings.HasSuffix(name, ".conf") {
			l.readConfig(tree, name, namedAt, true)
		} else if depth < maxDepth {
			l.readDropIns(tree, name, namedAt, depth+1)
		}
	}
}

// LookupEnv looks into the kubelet's environment.
func (l Launch) LookupEnv(name string) (string, bool) {
	value, ok := l.env[name]
	return string(value.s), ok
}

// Environ returns the kubelet's environment, sorted.
func (l Launch) Environ() []string {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		env = append(env, name+"="+string(l.env[name].s))
	}
	return env
}
