// Package sysconfig reads KUBELET_VER and KUBELET_PIN as a shell would, without running anything, and changes them while
// every other line stays byte for byte. It does no I/O.
package sysconfig

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"kubelet-switch/switcher/internal/version"
)

// Key is the variable that selects the kubelet.
const Key = "KUBELET_VER"

const (
	bom         = "\ufeff"
	typographic = "“”„‟‘’«»"
	maxNesting  = 10000 // the parser recurses, so 1 MiB of brackets must not reach it
)

// Error says why the file selects no kubelet.
type Error struct {
	Line  int // 0 if no line is at fault
	Cause string
	// Editable is true if Set can fix the file.
	Editable bool
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

// Env looks a variable up in the environment that the loader starts with.
type Env func(name string) (string, bool)

// NoEnv is the empty environment.
func NoEnv(string) (string, bool) { return "", false }

// Selected returns the kubelet that the file selects. Its error is an *Error.
func Selected(data []byte, env Env) (version.Minor, error) {
	selected, err := Selection(data, env)
	return selected.Minor, err
}

func (s *shell) selected() (version.Minor, error) {
	v := s.lookup(Key)
	text := strings.TrimSpace(strings.Trim(strings.TrimSpace(v.text), typographic))
	switch {
	case v.unknown != "":
		return version.Minor{}, &Error{Line: v.line, Cause: Key + " " + v.unknown}
	case !v.set && s.misspelt != 0:
		return version.Minor{}, &Error{s.misspelt, Key + " is not set: the name must be in capitals", true}
	case !v.set:
		return version.Minor{}, &Error{v.line, Key + " is not set", true}
	case text == "":
		return version.Minor{}, &Error{v.line, Key + " is empty", true}
	}
	parsed, err := version.Parse(text)
	if err != nil {
		return version.Minor{}, &Error{v.line, fmt.Sprintf("%s is %.40q, which is not a version such as 1.33", Key, text), true}
	}
	return parsed.Minor, nil
}

// ShellValue returns the KUBELET_VER that the shell loader would read; unlike Selected, it tolerates no mistakes. It
// returns false if the value can't be determined without running the file.
func ShellValue(data []byte, env Env) (string, bool) {
	s, err := run(data, env, false)
	if err != nil {
		return "", false
	}
	v := s.lookup(Key)
	if v.end < len(data) && v.end > 0 && data[v.end] == '\r' {
		v.text += "\r"
	}
	return v.text, v.unknown == ""
}

// run follows the file's assignments from top to bottom.
func run(data []byte, env Env, tolerant bool) (*shell, error) {
	switch {
	case bytes.IndexByte(data, 0) >= 0:
		return nil, &Error{Line: lineAt(data, bytes.IndexByte(data, 0)), Cause: "the file holds a NUL byte: save it as UTF-8, not UTF-16"}
	case loneCR(data) >= 0:
		return nil, &Error{Line: lineAt(data, loneCR(data)), Cause: "a carriage return is not followed by a line feed: save the file with Unix line ends"}
	case bytes.Count(data, []byte("("))+bytes.Count(data, []byte("{")) > maxNesting:
		return nil, &Error{Cause: "the file has too many brackets to be a list of settings"}
	}
	source := mask(data, tolerant)
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(bytes.NewReader(source), "")
	if err != nil {
		return nil, syntaxError(err)
	}
	s := &shell{data: data, env: env, tolerant: tolerant, vars: map[string]value{}}
	for _, stmt := range file.Stmts {
		s.statement(stmt)
	}
	return s, nil
}

func syntaxError(err error) *Error {
	var parse syntax.ParseError
	if !errors.As(err, &parse) {
		return &Error{Cause: "this is not shell syntax: " + err.Error()}
	}
	if strings.Contains(parse.Text, "without closing quote") {
		return &Error{Line: int(parse.Pos.Line()), Cause: "a quote is never closed"}
	}
	return &Error{Line: int(parse.Pos.Line()), Cause: "this is not shell syntax: " + parse.Text}
}

// mask returns a copy that the parser accepts, with the same offsets. It replaces bytes that are not UTF-8, which a
// shell allows. If tolerant, it also replaces a BOM, and a ; that starts a comment, which systemd allows.
func mask(data []byte, tolerant bool) []byte {
	out := bytes.Clone(data)
	for i, r := range string(data) {
		if r == '\ufffd' {
			out[i] = '?'
			if bytes.HasPrefix(data[i:], []byte("\ufffd")) {
				copy(out[i:], "???")
			}
		}
	}
	if !tolerant {
		return out
	}
	if bytes.HasPrefix(out, []byte(bom)) {
		copy(out, "   ")
	}
	for line := range bytes.Lines(out) {
		if text := bytes.TrimLeft(line, " \t"); bytes.HasPrefix(text, []byte(";")) && !bytes.HasPrefix(text, []byte(";;")) {
			text[0] = '#'
		}
	}
	return out
}

// loneCR returns the offset of a carriage return in mid-line, where systemd ends the line and a shell doesn't.
func loneCR(data []byte) int {
	for i, c := range data {
		if c == '\r' && i+1 < len(data) && data[i+1] != '\n' && data[i+1] != '\r' {
			return i
		}
	}
	return -1
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
