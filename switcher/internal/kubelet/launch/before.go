package launch

import (
	"path"
	"slices"
	"strings"
)

// programDirs are where systemd looks for a program that is named without a path.
var programDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// MissingExecStartPre returns the ExecStartPre programs that don't exist, and whose failure would stop the unit. It runs none
// of them, because they may change the node.
func (u Unit) MissingExecStartPre(tree Tree) []Arg {
	var missing []Arg
	for _, word := range u.before {
		program := strings.TrimLeft(word.Text, "@-:+!|")
		prefixes := strings.TrimSuffix(word.Text, program)
		if strings.ContainsAny(prefixes, "-|") || strings.Contains(program, "%") {
			continue
		}
		places := programDirs
		if path.IsAbs(program) {
			places = []string{"/"}
		}
		if !slices.ContainsFunc(places, func(dir string) bool { return tree.Exists(path.Join(dir, program)) }) {
			missing = append(missing, Arg{Text: program, Source: word.Source})
		}
	}
	return missing
}
