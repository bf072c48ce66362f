package fix

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/launch"
)

// plainPunctuation mends one line that was pasted from a web page. A comment after it is left alone.
func plainPunctuation(data []byte, number int) []byte {
	lines := slices.Collect(bytes.Lines(data))
	if number < 1 || number > len(lines) {
		return data
	}
	line, comment, hasComment := strings.Cut(string(lines[number-1]), " #")
	line = strings.NewReplacer("“", `"`, "”", `"`, "„", `"`, "‟", `"`, "‘", "'", "’", "'", "\u00a0", " ").Replace(line)
	line = regexp.MustCompile(`(^|[\s"'=])(?:-?[–—−‐‑]+-?)([a-z])`).ReplaceAllString(line, "$1--$2")
	line = regexp.MustCompile(`([a-z])[‐‑]([a-z])`).ReplaceAllString(line, "$1-$2")
	if hasComment {
		line += " #" + comment
	}
	lines[number-1] = []byte(line)
	return bytes.Join(lines, nil)
}

// withoutFlag cuts a flag, its value and one of the spaces beside it. It is nil if that is not safe.
func withoutFlag(data []byte, l launch.Launch, f launch.Flag) []byte {
	first, last := l.Args[f.First], l.Args[f.Last]
	if len(first.Offsets) == 0 || len(last.Offsets) == 0 || first.Source.File != last.Source.File {
		return nil
	}
	start, end := first.Offsets[0], last.Offsets[len(last.Offsets)-1]+1
	if start >= end {
		return nil
	}
	// Quotes that open inside the flag close just after it; quotes round all of it go with it.
	for _, quote := range []string{`\"`, `"`, `'`} {
		if bytes.Count(data[start:end], []byte(quote))%2 == 1 && bytes.HasPrefix(data[end:], []byte(quote)) {
			end += len(quote)
		} else if f.HasValue && f.Value == "" && bytes.HasPrefix(data[end:], []byte(quote+quote)) {
			end += 2 * len(quote)
		}
		if outer := bytes.TrimSuffix(data[:start], []byte(quote)); len(outer) < start && !bytes.HasSuffix(outer, []byte("=")) && bytes.HasPrefix(data[end:], []byte(quote)) {
			start, end = len(outer), end+len(quote)
		}
	}
	if end < len(data) && data[end] == ' ' {
		end++
	} else if data[start-1] == ' ' {
		start--
	}
	return slices.Concat(data[:start], data[end:])
}

// withoutEntry cuts one key out of a flag such as --feature-gates=A=true,B=true, and the flag with its last key.
func withoutEntry(data []byte, l launch.Launch, f launch.Flag, key string) []byte {
	arg := l.Args[f.Last]
	at := len(arg.Text) - len(f.Value)
	for entry := range strings.SplitSeq(f.Value, ",") {
		start, end := at, at+len(entry)
		at = end + 1
		if name, _, _ := strings.Cut(entry, "="); strings.TrimSpace(name) != key || len(arg.Offsets) == 0 {
			continue
		}
		switch {
		case entry == f.Value:
			return withoutFlag(data, l, f)
		case end < len(arg.Text):
			end++
		default:
			start--
		}
		// Byte by byte, so that any quotes among them stay.
		mended := bytes.Clone(data)
		for _, offset := range slices.Backward(arg.Offsets[start:end]) {
			mended = slices.Delete(mended, offset, offset+1)
		}
		return mended
	}
	return nil
}
