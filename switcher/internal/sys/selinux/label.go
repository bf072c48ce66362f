// Package selinux gives a program the label of another one, so that it lasts through a relabelling, and asks the loaded
// policy whether systemd may start a program. It needs none of SELinux's tools, and does nothing on a node without SELinux.
package selinux

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

var attribute = "security.selinux"

// ordinary is a program that every node has, and that no policy treats specially.
const ordinary = "/usr/bin/env"

// Model is a program whose label other programs get. The zero Model labels nothing.
type Model struct {
	roots paths.Roots
	// path is the node's path without symlinks, since a relabelling follows none.
	path  string
	label string
}

// ModelOf returns the first of a node's programs that exists, or else an ordinary program. It passes over a program that
// systemd may not start, such as one that was moved out of a home folder.
func ModelOf(roots paths.Roots, programs ...string) Model {
	var first Model
	for _, program := range append(slices.Clip(programs), ordinary) {
		resolved, err := roots.Resolve(program)
		if err != nil || !roots.Exists(program) {
			continue
		}
		m := Model{roots: roots, path: onNode(roots, resolved)}
		m.label, _ = labelOf(resolved) // a file system without labels leaves only the rule to write
		if roots != paths.Host || !Enforcing() || Trace(resolved).Denied == "" {
			return m
		}
		if first.path == "" {
			first = m
		}
	}
	return first
}

// Stamp labels a file on this machine. The label is lost in a relabelling.
func (m Model) Stamp(file string) error {
	if m.isOn(file) {
		return nil
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	err = unix.Fsetxattr(int(f.Fd()), attribute, []byte(m.label+"\x00"), 0)
	// A container may set no label, and a mount may give all its files the same one.
	if err != nil && Enforcing() && !errors.Is(err, unix.ENOTSUP) {
		return fmt.Errorf("labelling %s as %s: %w", file, m.label, err)
	}
	return f.Sync()
}

// isOn reports whether Stamp has nothing to do: the file has the label, or it is missing or can't be changed.
func (m Model) isOn(file string) bool {
	if m.label == "" {
		return true
	}
	label, err := labelOf(file)
	return label == m.label || errors.Is(err, fs.ErrNotExist) || errors.Is(unix.Access(file, unix.W_OK), unix.EROFS)
}

// Label labels the node's programs, and has the policy give them the model's label from now on. They need not exist yet.
func (m Model) Label(programs ...string) error {
	if m.path == "" {
		return nil
	}
	files, err := resolveAll(m.roots, programs)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := m.Stamp(file); err != nil {
			return err
		}
	}
	return editRules(m.roots, func(r rules) rules { return m.addTo(r, files) })
}

// Labels reports whether Label would change nothing.
func (m Model) Labels(programs ...string) bool {
	if m.path == "" {
		return true
	}
	files, err := resolveAll(m.roots, programs)
	if err != nil || slices.ContainsFunc(files, func(file string) bool { return !m.isOn(file) }) {
		return false
	}
	file := RulesFile(m.roots)
	if file == "" {
		return true
	}
	r, err := readRules(m.roots, file)
	return err == nil && slices.Equal(r, m.addTo(r, files))
}

func (m Model) addTo(r rules, files []string) rules {
	// The policy follows only one local rule, so a rule must not lead to another.
	original := r.follow(m.path)
	for _, file := range files {
		r = r.with(onNode(m.roots, file), original)
	}
	return r
}

// Keep returns a function that gives the node's programs the labels that they have now.
func Keep(roots paths.Roots, programs ...string) (restore func() error) {
	files, err := resolveAll(roots, programs)
	before := map[string]Model{}
	for _, file := range files {
		label, _ := labelOf(file) // a new file has none to restore
		before[file] = Model{label: label}
	}
	return func() error {
		for file, m := range before {
			err = errors.Join(err, m.Stamp(file))
		}
		return err
	}
}

// Forget removes what Label has told the policy about a program.
func Forget(roots paths.Roots, program string) error {
	file, err := roots.Resolve(program)
	if err != nil {
		return err
	}
	return editRules(roots, func(r rules) rules { return r.without(onNode(roots, file)) })
}

func resolveAll(roots paths.Roots, programs []string) (files []string, err error) {
	for _, program := range programs {
		file, err := roots.Resolve(program)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// onNode returns the node's path of a resolved file.
func onNode(roots paths.Roots, file string) string {
	for _, root := range []string{roots.System, roots.Data} {
		if rest, ok := strings.CutPrefix(file, root+"/"); ok {
			return "/" + rest
		}
	}
	return file
}

func labelOf(file string) (string, error) {
	label := make([]byte, 4096)
	n, err := unix.Getxattr(file, attribute, label)
	if err != nil {
		return "", &fs.PathError{Op: "read the label of", Path: file, Err: err}
	}
	return strings.TrimSuffix(string(label[:n]), "\x00"), nil
}
