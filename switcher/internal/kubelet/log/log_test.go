package log

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCause(t *testing.T) {
	const at = "0101 00:00:00.000000       1 run.go:72] "
	for _, c := range []struct {
		name, output string
		want         Entry
	}{
		{"nothing", "\n", Entry{}},
		{"plain", "one\ntwo\n", Entry{Level: Other, Text: "two"}},
		{"fatal beats a later error", "F" + at + "boom\nE" + at + "noise\n", Entry{Level: Fatal, Text: "boom"}},
		{"the last error", "E" + at + "first\nE" + at + "second\r\nI" + at + "bye\n", Entry{Level: Error, Text: "second"}},
		{"structured", "E" + at + `"Failed to run" a="b" err="no \"swap\"" c=1`, Entry{Level: Error, Text: `Failed to run: no "swap"`}},
		{"several lines", "E" + at + "\"command failed\" err=<\n\tswap is on:\n\t/dev/sda\n >\n", Entry{Level: Fatal, Text: "swap is on: /dev/sda"}},
		{"JSON", `{"msg":"Failed","err":"boom"}` + "\n" + `{"msg":"bye","v":0}`, Entry{Level: Error, Text: "Failed: boom"}},
		{"panic", "E" + at + "noise\npanic: boom\n\ngoroutine 1 [running]:\nmain.main()\n\tmain.go:1\n", Entry{Level: Fatal, Text: "boom"}},
		{"the runtime", "E" + at + "noise\nfatal error: out of memory\n\ngoroutine 1:\n", Entry{Level: Fatal, Text: "fatal error: out of memory"}},
		{"usage after", "Error: boom\nUsage:\n  kubelet [flags]\n", Entry{Level: Fatal, Text: "boom"}},
		{"not UTF-8", "Error: f\xfcr", Entry{Level: Fatal, Text: "f?r"}},
	} {
		if got := Cause(Parse(c.output)); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}

func TestEveryRecordedKubeletDiesOfAPlainCause(t *testing.T) {
	files, _ := filepath.Glob("../../../../testdata/recorded/*.txt")
	if len(files) == 0 {
		t.Fatal("no recordings")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for run := range strings.SplitSeq(string(data), "\n$ ") {
			command, output, _ := strings.Cut(run, "\n")
			cause := Cause(Parse(output))
			if dies := !strings.Contains(command, "--version"); (cause.Level > Other) != dies || strings.Contains(cause.Text, ` err="`) || strings.Contains(cause.Text, ".go:") {
				t.Errorf("%s: %s: %+v", file, command, cause)
			}
		}
	}
}

func TestShortCutsBetweenCharacters(t *testing.T) {
	if got := Short("x" + strings.Repeat("é", 1000)); len(got) > 610 || !utf8.ValidString(got) || !strings.HasSuffix(got, "…") {
		t.Errorf("got %q", got)
	}
}
