package selinux

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
)

const settings = "/etc/selinux"

// RulesFile returns the file in which `semanage fcontext --equal` keeps its rules. Unlike the other local rules, these
// are not compiled, and a policy update leaves them alone. It is "" if the node has no policy or, as Flatcar, a read-only one.
func RulesFile(roots paths.Roots) string {
	config, _ := roots.Read(path.Join(settings, "config")) // without it, libselinux has the same default
	policy := "targeted"
	for line := range strings.Lines(string(config)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "SELINUXTYPE="); ok {
			policy = strings.TrimSpace(name)
		}
	}
	contexts := path.Join(settings, policy, "contexts/files/file_contexts")
	if !roots.Exists(contexts) || roots.ReadOnly(path.Dir(contexts)) {
		return ""
	}
	return contexts + ".subs"
}

// rules are the lines of RulesFile. Each has a path, and then the path whose label it gets.
type rules []string

func readRules(roots paths.Roots, file string) (rules, error) {
	data, err := roots.Read(file)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return nil, nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\n"), "\n"), err
}

func editRules(roots paths.Roots, edit func(rules) rules) error {
	file := RulesFile(roots)
	if file == "" {
		return nil
	}
	resolved, err := roots.Resolve(file)
	if err != nil {
		return err
	}
	// The worker is labelled before the node's lock is taken.
	dir, err := os.Open(filepath.Dir(resolved))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return &fs.PathError{Op: "lock", Path: dir.Name(), Err: err}
	}
	old, err := readRules(roots, file)
	if err != nil {
		return err
	}
	edited := edit(old)
	if slices.Equal(edited, old) {
		return nil
	}
	return atomicfile.Write(resolved, []byte(strings.Join(append(edited, ""), "\n")), 0o644)
}

// follow returns the path whose label a file gets. As in libselinux, a rule for a folder applies below it too, and the
// last rule wins.
func (r rules) follow(file string) string {
	for _, line := range slices.Backward(r) {
		words := strings.Fields(line)
		if len(words) >= 2 && strings.HasPrefix(file+"/", words[0]+"/") {
			return path.Join(words[1], strings.TrimPrefix(file, words[0]))
		}
	}
	return file
}

func (r rules) with(file, original string) rules {
	// The format has no quoting, and semanage fails on a line with more than two words.
	if r.follow(file) == original || strings.ContainsFunc(file+original, unicode.IsSpace) {
		return r
	}
	return append(r.without(file), file+" "+original)
}

func (r rules) without(file string) rules {
	return slices.DeleteFunc(slices.Clone(r), func(line string) bool {
		words := strings.Fields(line)
		return len(words) > 0 && words[0] == file
	})
}
