package launch

import (
	"bytes"
	"strings"

	"kubelet-switch/switcher/internal/finding"
)

// readEnvFile adds a file's variables to env, by the rules of EnvironmentFile= in systemd.exec(5).
// Unlike a shell, systemd ignores export lines, keeps a comment after a value, and expands nothing.
func readEnvFile(path string, data []byte, env map[string]text) {
	line, counted := 1, 0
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
		line, counted = line+bytes.Count(data[counted:start], []byte("\n")), start
		name := strings.TrimRight(string(data[start:i]), " \t")
		value := text{file: data, source: finding.Source{File: path, Line: line}}
		if i = value.readValue(i + 1); validName(name) {
			env[name] = value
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

func (t *text) take(offset int) { t.s, t.at = append(t.s, t.file[offset]), append(t.at, offset) }

// readValue reads quoted parts and then a bare one, and returns the offset of the line's end.
func (t *text) readValue(i int) int {
	for ; i < len(t.file) && !isNewline(t.file[i]); i++ {
		switch c := t.file[i]; {
		case c == '"' || c == '\'':
			i = t.readQuoted(i+1, c)
		case !isSpace(c):
			return t.readBare(i)
		}
	}
	return i
}

func (t *text) readQuoted(i int, quote byte) int {
	for ; i < len(t.file) && t.file[i] != quote; i++ {
		if quote == '"' && t.file[i] == '\\' && i+1 < len(t.file) {
			if i++; t.file[i] == '\n' {
				continue
			}
			if strings.IndexByte("\"\\`$", t.file[i]) < 0 {
				t.take(i - 1)
			}
		}
		t.take(i)
	}
	return i
}

func (t *text) readBare(i int) int {
	keep := len(t.s)
	for ; i < len(t.file) && !isNewline(t.file[i]); i++ {
		escaped := t.file[i] == '\\'
		if escaped {
			if i++; i == len(t.file) || isNewline(t.file[i]) {
				keep = len(t.s)
				continue
			}
		}
		if t.take(i); escaped || !isSpace(t.file[i]) {
			keep = len(t.s)
		}
	}
	t.s, t.at = t.s[:keep], t.at[:keep]
	return i
}
