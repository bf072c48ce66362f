// Package launch determines how systemd starts the kubelet: the program, each argument, the environment and the
// configuration, with the file and line that each comes from. It also compares two launches, and returns edited copies.
// It runs nothing and writes no file.
package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"kubelet-switch/switcher/internal/finding"
)

// rootHome is what systemd substitutes for ~ and %h, since a kubelet runs as root.
const rootHome = "/root"

// Tree is a node's files.
type Tree interface {
	Read(path string) ([]byte, error)
	List(dir string) ([]string, error)
	Exists(path string) bool
	IsDir(path string) bool
	Link(path string) string
}

// Launch is everything that the kubelet is given.
type Launch struct {
	Program Arg
	Args    []Arg
	// Dir is the kubelet's working directory.
	Dir string
	// EnvFiles are the environment files that were read.
	EnvFiles []string
	// Configs are the files of --config and --config-dir, lowest precedence first.
	Configs []Config
	// Standalone is true if the kubelet has no cluster to wait for: it has no kubeconfig, and its unit's conditions hold.
	Standalone bool
	// Problems prevent any kubelet version from starting. TooLong is true if Linux would refuse arguments of this size.
	Problems []finding.Finding
	TooLong  bool
	env      map[string]Arg
}

// Resolve reads the files that a unit names.
func Resolve(tree Tree, unit Unit) Launch {
	l := Launch{Problems: unit.problems()}
	l.readEnvironment(tree, unit)
	l.enter(tree, unit.Dir)
	if c := unit.command(); len(c.Words) > 0 {
		l.Program, l.Args = c.Words[0], c.Words[1:]
		if !c.literal {
			l.Args = expand(l.Args, l.env)
		}
	}
	l.checkSize()
	if s := l.Get("config", ""); s.Value != "" {
		l.readConfig(tree, l.Abs(s.Value), s.Source, false)
	}
	if s := l.Get("config-dir", ""); s.Value != "" {
		l.readConfigDir(tree, s)
	}
	l.Standalone = l.Get("kubeconfig", "").Value == "" && conditionsHold(tree, unit.conditions)
	return l
}

func (l *Launch) problem(at finding.Source, message, hint string) {
	l.Problems = append(l.Problems, finding.Config.Error(message).At(at).WithHint(hint))
}

func conditionsHold(tree Tree, conditions []string) bool {
	var hasTriggers, triggered bool
	for _, c := range conditions {
		c, trigger := strings.CutPrefix(c, "|")
		c, negated := strings.CutPrefix(c, "!")
		holds := tree.Exists(c) != negated
		if trigger {
			hasTriggers, triggered = true, triggered || holds
		} else if !holds {
			return false
		}
	}
	return triggered || !hasTriggers
}

// enter sets Dir from WorkingDirectory. If an optional directory is missing, systemd stays in /.
func (l *Launch) enter(tree Tree, written Arg) {
	dir, optional := strings.CutPrefix(written.Text, "-")
	if dir == "~" {
		dir = rootHome
	}
	l.Dir = path.Join("/", dir)
	switch {
	case tree.IsDir(l.Dir):
	case optional:
		l.Dir = "/"
	default:
		l.problem(written.Source, UnitName+" can't start in its WorkingDirectory "+dir+", which is not a folder", "make the folder, or remove the line")
	}
}

// Abs makes a path in an argument absolute, relative to the kubelet's working directory.
func (l Launch) Abs(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", l.Dir, name)
}

// Path returns the file that a flag or a field names, or else fallback. The kubelet resolves a relative path in its
// main configuration file against that file's folder, and any other against its working directory.
func (l Launch) Path(flag, field, fallback string) string {
	s := l.Get(flag, field)
	if s.Value == "" {
		return fallback
	}
	if len(l.Configs) > 0 && !l.Configs[0].DropIn && l.Configs[0].Path == s.Source.File && !path.IsAbs(s.Value) {
		return path.Join(path.Dir(s.Source.File), s.Value)
	}
	return l.Abs(s.Value)
}

func (l *Launch) readConfig(tree Tree, file string, namedAt finding.Source, dropIn bool) {
	data, err := tree.Read(file)
	switch {
	case errors.Is(err, fs.ErrPermission):
		l.problem(finding.Source{}, "no permission to read "+file, "run this as root")
	case err != nil:
		l.problem(namedAt, fmt.Sprintf("the kubelet's configuration %s can't be read: %v", file, err),
			"restore it; `kubeadm upgrade node phase kubelet-config` recreates kubeadm's file")
	default:
		c := ParseConfig(file, data, dropIn)
		if c.excess == nil {
			l.Configs = append(l.Configs, c)
		} else {
			l.problem(finding.Source{File: file, Line: c.excess.line}, "the kubelet's configuration "+c.excess.what, "no setting of the kubelet needs that: simplify the file")
		}
	}
}

func (l *Launch) readConfigDir(tree Tree, s Setting) {
	dir := l.Abs(s.Value)
	switch {
	case !tree.Exists(dir) && tree.Link(dir) == "":
		l.problem(s.Source, "--config-dir names "+s.Value+", which does not exist", "make the folder, or remove the flag")
	case strings.HasSuffix(s.Value, "/"): // a trailing slash makes the kernel follow a symlink
		l.readFolder(tree, dir, s.Source)
	default:
		l.readDropIn(tree, dir, s.Source)
	}
}

// readDropIn walks as the kubelet does: *.conf in lexical order, into subfolders but not through a symlink.
func (l *Launch) readDropIn(tree Tree, name string, namedAt finding.Source) {
	if tree.IsDir(name) && tree.Link(name) == "" {
		l.readFolder(tree, name, namedAt)
	} else if path.Ext(name) == ".conf" {
		l.readConfig(tree, name, namedAt, true)
	}
}

func (l *Launch) readFolder(tree Tree, dir string, namedAt finding.Source) {
	names, err := tree.List(dir)
	if err != nil {
		l.problem(namedAt, fmt.Sprintf("the kubelet's drop-in folder %s can't be read: %v", dir, err), "make sure that it is a folder, and run this as root")
	}
	for _, name := range names {
		l.readDropIn(tree, path.Join(dir, name), namedAt)
	}
}
