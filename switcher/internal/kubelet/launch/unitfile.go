package launch

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
)

// unitReader gathers a Unit from its files, by the rules of systemd.syntax(7).
type unitReader struct {
	Unit
	// noCommandAt is the place to report if no ExecStart is left.
	noCommandAt finding.Source
}

func (r *unitReader) refuse(at finding.Source, why, hint string) {
	r.faults = append(r.faults, refusal(at, why, hint))
}

func (r *unitReader) parse(name string, data []byte) {
	var section string
	for _, line := range joinedLines(newFile(name, data, false)) {
		if strings.HasPrefix(line.Text, "[") {
			section = line.Text
		} else if key, _, ok := strings.Cut(line.Text, "="); ok {
			r.set(section+strings.TrimSpace(key), line.from(len(key)+1).trimmed())
		}
	}
}

// joinedLines leaves comments out, and joins a line that ends in a backslash with the next.
func joinedLines(f *file) []Arg {
	var lines []Arg
	var b builder
	end := len(f.data) - len(bytes.TrimPrefix(f.data, []byte("\ufeff")))
	for line := range bytes.Lines(f.data[end:]) {
		start := end
		end += len(line)
		line = bytes.TrimRight(line, "\r\n")
		if text := bytes.TrimSpace(line); len(text) > 0 && (text[0] == '#' || text[0] == ';') {
			continue
		}
		for i := range line {
			b.take(f, start+i)
		}
		if backslashes := len(line) - len(bytes.TrimRight(line, `\`)); backslashes%2 == 1 {
			b.text[len(b.text)-1] = ' '
			continue
		}
		lines, b = append(lines, b.arg(finding.Source{}).trimmed()), builder{}
	}
	return append(lines, b.arg(finding.Source{}).trimmed())
}

func (a Arg) trimmed() Arg {
	const spaces = " \t\r\n"
	a = a.from(len(a.Text) - len(strings.TrimLeft(a.Text, spaces)))
	return a.slice(0, len(strings.TrimRight(a.Text, spaces)))
}

func (r *unitReader) set(key string, value Arg) {
	written := value.Text
	value = withSpecifiers(value)
	switch key {
	case "[Unit]ConditionPathExists":
		r.conditions = appendOrReset(r.conditions, value, value.Text)
	case "[Service]ExecStart":
		if value.Text == "" {
			r.Commands, r.noCommandAt = nil, value.Source
		}
		earlier := len(r.Commands)
		r.addCommands(value)
		if len(r.Commands) == earlier+1 {
			r.Commands[earlier].written = written
		}
	case "[Service]ExecStartPre":
		words := closedWords(value)
		r.before = appendOrReset(r.before, value, words[:min(1, len(words))]...)
	case "[Service]Environment":
		r.Environment = appendOrReset(r.Environment, value, closedWords(value)...)
	case "[Service]UnsetEnvironment":
		r.Unset = appendOrReset(r.Unset, value, Texts(closedWords(value))...)
	case "[Service]EnvironmentFile":
		name, optional := strings.CutPrefix(value.Text, "-")
		if value.Text == "" || path.IsAbs(name) { // systemd ignores a relative one
			r.EnvFiles = appendOrReset(r.EnvFiles, value, EnvFile{name, optional})
		}
	case "[Service]WorkingDirectory":
		r.setDir(value)
	case "[Service]Type":
		r.Type = value
	case "[Service]Restart":
		r.Restart = value
	}
}

// appendOrReset appends items to a list. An empty value clears the list instead.
func appendOrReset[T any](list []T, value Arg, items ...T) []T {
	if value.Text == "" {
		return nil
	}
	return append(list, items...)
}

// closedWords leaves out a last word whose quote never closes, as systemd does.
func closedWords(value Arg) []Arg {
	var args []Arg
	for _, w := range value.split(true) {
		if !w.open {
			args = append(args, w.Arg)
		}
	}
	return args
}

func (r *unitReader) setDir(value Arg) {
	dir, optional := strings.CutPrefix(value.Text, "-")
	switch {
	case value.Text == "" || dir == "~" || path.IsAbs(dir):
		r.Dir = value
	case !optional:
		r.refuse(value.Source, "its WorkingDirectory "+dir+" is not an absolute path", "begin it with /")
	}
}

// addCommands reads an ExecStart line, in which a lone semicolon separates two commands.
func (r *unitReader) addCommands(value Arg) {
	var words []Arg
	for _, w := range value.split(true) {
		switch {
		case w.open:
			r.refuse(w.Source, "a quote in its ExecStart is never closed", "close it")
		case w.bare && w.Text == ";":
			r.addCommand(words)
			words = nil
		default:
			words = append(words, w.Arg)
		}
	}
	r.addCommand(words)
}

func (r *unitReader) addCommand(words []Arg) {
	if len(words) == 0 {
		return
	}
	first := words[0].Text
	prefixes := first[:len(first)-len(strings.TrimLeft(first, "@-:+!"))]
	words[0] = words[0].from(len(prefixes))
	if strings.Contains(prefixes, "@") && len(words) > 1 {
		words = slices.Delete(words, 1, 2) // argv[0]
	}
	r.Commands = append(r.Commands, Command{Words: words, literal: strings.Contains(prefixes, ":")})
}

// specifier expands the systemd specifiers that don't depend on the running system. Others are left as written.
func specifier(letter byte) (string, bool) {
	const letters = "%nNpPiItSECLTVhuUgG"
	values := [...]string{
		"%", UnitName, "kubelet", "kubelet", "kubelet", "", "", "/run", "/var/lib", "/etc", "/var/cache", "/var/log", "/tmp", "/var/tmp",
		rootHome, "root", "0", "root", "0",
	}
	i := strings.IndexByte(letters, letter)
	if i < 0 {
		return "", false
	}
	return values[i], true
}

func withSpecifiers(a Arg) Arg {
	if !strings.Contains(a.Text, "%") {
		return a
	}
	var b builder
	for i := 0; i < len(a.Text); i++ {
		if a.Text[i] == '%' && i+1 < len(a.Text) {
			if value, known := specifier(a.Text[i+1]); known {
				b.put(value, a.Place(i))
				i++
				continue
			}
		}
		b.copyByte(a, i)
	}
	return b.arg(a.Source)
}
