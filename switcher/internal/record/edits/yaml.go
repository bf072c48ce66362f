package edits

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"

	"go.yaml.in/yaml/v3"
)

// lineAround returns the bounds of the line that holds an offset, with its line end.
func lineAround(data []byte, at int) (start, end int) {
	_, rest, _ := bytes.Cut(data[at:], []byte("\n"))
	return bytes.LastIndexByte(data[:at], '\n') + 1, len(data) - len(rest)
}

// lineEnd returns the line end that a file uses.
func lineEnd(data []byte) string {
	if bytes.Contains(data, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}

// withGate inserts a gate at the start of featureGates, in the file's own style. The caller must validate the result.
func withGate(data []byte, name string, on bool) []byte {
	f, _ := field(data, gatesField)
	if f.Key.Style&yaml.DoubleQuotedStyle != 0 {
		name = strconv.Quote(name)
	}
	entry := fmt.Sprintf("%s: %t", name, on)
	at := launch.Offset(data, f.Value)
	switch {
	case f.Value.Style&yaml.FlowStyle != 0 && len(f.Value.Content) == 0:
		brace := at + bytes.IndexByte(data[at:], '{') + 1
		return splice(data, brace, brace, entry)
	case f.Value.Style&yaml.FlowStyle != 0:
		first := launch.Offset(data, f.Value.Content[0])
		start, _ := lineAround(data, first)
		if indent := data[start:first]; len(bytes.TrimSpace(indent)) == 0 {
			return splice(data, first, first, entry+","+lineEnd(data)+string(indent))
		}
		return splice(data, first, first, entry+", ")
	case f.Value.Tag == "!!null" && f.Value.Value != "":
		return splice(data, at, min(at+len(f.Value.Value), len(data)), "{"+entry+"}")
	}
	indent := f.Key.Column + 1
	if len(f.Value.Content) > 0 {
		indent = f.Value.Content[0].Column - 1
	}
	line := strings.Repeat(" ", indent) + entry
	_, end := lineAround(data, launch.Offset(data, f.Key))
	if data[end-1] != '\n' {
		return splice(data, end, end, lineEnd(data)+line)
	}
	return splice(data, end, end, line+lineEnd(data))
}
