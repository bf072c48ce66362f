package sysconfig

import (
	"bytes"
	"slices"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Set returns the file with target selected. The edited line keeps its export, quotes and comment. Anything on it that
// a shell would misread is removed, since an OS rollback can restore the shell loader. Its error is an *Error.
func Set(data []byte, target version.Minor) ([]byte, error) {
	s, err := run(data, NoEnv, true)
	if err != nil {
		return nil, err
	}
	v := s.lookup(Key)
	if v.unknown != "" {
		return nil, &Error{Line: v.line, Cause: Key + " " + v.unknown}
	}
	var out []byte
	if v.set {
		out = replace(data, v, target.String())
	} else {
		out = appendLine(data, Key+"="+target.String()+"\n")
	}
	if len(out) > paths.MaxFile {
		return nil, &Error{Line: v.line, Cause: "setting " + Key + " would make the file " + paths.ErrTooLarge.Error() + ", and then it could not be read: shorten it"}
	}
	if got, err := Selected(out, NoEnv); err != nil || got != target {
		return nil, &Error{Line: v.line, Cause: Key + " can't be set safely in this file: set it by hand"}
	}
	return out, nil
}

func replace(data []byte, v value, text string) []byte {
	head, tail := data[:v.start], data[v.end:]
	quote := ""
	if old := bytes.TrimLeft(data[v.start:v.end], "= \t"); len(old) > 0 && (old[0] == '"' || old[0] == '\'') {
		quote = string(old[:1])
	}
	if v.line == 1 {
		head = bytes.TrimPrefix(head, []byte(bom))
	}
	end := bytes.IndexByte(tail, '\n')
	if end < 0 {
		end = len(tail)
	}
	return slices.Concat(head, []byte("="+quote+text+quote), bytes.TrimRight(tail[:end], "\r"), tail[end:])
}

func appendLine(data []byte, line string) []byte {
	if string(data) == bom {
		return []byte(line)
	}
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		data = slices.Concat(data, []byte("\n"))
	}
	// A last line that ends in a backslash would continue into the new line.
	if bytes.HasSuffix(data, []byte("\\\n")) || bytes.HasSuffix(data, []byte("\\\r\n")) {
		line = "\n" + line
	}
	return slices.Concat(data, []byte(line))
}
