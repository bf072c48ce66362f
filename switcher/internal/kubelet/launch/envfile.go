package launch

import "strings"

// readEnvFile adds a file's variables to env, by the rules of EnvironmentFile= in systemd.exec(5).
// Unlike a shell, systemd ignores export lines, keeps a comment after a value, and expands nothing.
func readEnvFile(path string, data []byte, env map[string]Arg) {
	eachAssignment(path, data, func(name string, value Arg, _, _ int) { env[name] = value })
}

// eachAssignment calls do for each assignment in an environment file, with the start and end offsets of the raw value.
func eachAssignment(path string, data []byte, do func(name string, value Arg, start, end int)) {
	f := newFile(path, data, true)
	for i := 0; i < len(data); i++ {
		if isSpace(data[i]) {
			continue
		}
		start, comment := i, data[i] == '#' || data[i] == ';'
		for i < len(data) && !isNewline(data[i]) && (comment || data[i] != '=') {
			i++
		}
		if i == len(data) || data[i] != '=' {
			continue
		}
		name := strings.TrimRight(string(data[start:i]), " \t")
		var value builder
		valueStart := i + 1
		i = value.readValue(f, valueStart)
		if validName(name) {
			do(name, value.arg(Place{f, start}.source()), valueStart, min(i, len(data))) // a quote may never be closed
		}
	}
}

func isNewline(c byte) bool { return c == '\n' || c == '\r' }

func validName(name string) bool {
	for i, c := range []byte(name) {
		if letter := c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z'; !letter && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}

// readValue reads any quoted parts and then an unquoted one, and returns the offset of the line's end.
func (b *builder) readValue(f *file, i int) int {
	for ; i < len(f.data) && !isNewline(f.data[i]); i++ {
		switch c := f.data[i]; {
		case c == '"' || c == '\'':
			i = b.readQuoted(f, i+1, c)
		case !isSpace(c):
			return b.readBare(f, i)
		}
	}
	return i
}

func (b *builder) readQuoted(f *file, i int, quote byte) int {
	for ; i < len(f.data) && f.data[i] != quote; i++ {
		if quote == '"' && f.data[i] == '\\' && i+1 < len(f.data) {
			i++
			if f.data[i] == '\n' {
				continue
			}
			if strings.IndexByte("\"\\`$", f.data[i]) < 0 {
				b.take(f, i-1)
			}
		}
		b.take(f, i)
	}
	return i
}

func (b *builder) readBare(f *file, i int) int {
	keep := len(b.text)
	for ; i < len(f.data) && !isNewline(f.data[i]); i++ {
		escaped := f.data[i] == '\\'
		if escaped {
			i++
			if i == len(f.data) || isNewline(f.data[i]) {
				keep = len(b.text)
				continue
			}
		}
		b.take(f, i)
		if escaped || !isSpace(f.data[i]) {
			keep = len(b.text)
		}
	}
	b.text = b.text[:keep]
	return i
}
