package sysconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"kubelet-switch/switcher/internal/version"
)

type tableCase struct {
	Name, File, Selected, Cause string
	Line                        int
	After                       *string
}

func table(t testing.TB) []tableCase {
	data, err := os.ReadFile("../../../../testdata/cases/sysconfig.json")
	if err != nil {
		t.Fatal(err)
	}
	var file struct{ Cases []tableCase }
	if err := json.Unmarshal(data, &file); err != nil || len(file.Cases) == 0 {
		t.Fatal("no cases:", err)
	}
	return file.Cases
}

var further = []tableCase{
	{Name: "systemd comment", File: "; KUBELET_VER=1.20\nKUBELET_VER=1.33\n", Selected: "1.33", After: new("; KUBELET_VER=1.20\nKUBELET_VER=1.34\n")},
	{Name: "Latin-1 comment", File: "# f\xfcr alle\nKUBELET_VER=1.33\n", Selected: "1.33", After: new("# f\xfcr alle\nKUBELET_VER=1.34\n")},
	{Name: "space after =", File: "KUBELET_VER= \"1.33\" # x\r\n", Selected: "1.33", After: new("KUBELET_VER=\"1.34\" # x\n")},
	{Name: "space before =", File: "KUBELET_VER =1.33\n", Selected: "1.33", After: new("KUBELET_VER=1.34\n")},
	{Name: "export with spaces", File: "export KUBELET_VER = 1.33\n", Selected: "1.33", After: new("export KUBELET_VER=1.34\n")},
	{Name: "two on a line", File: "A=1; KUBELET_VER=1.33 B=2\n", Selected: "1.33", After: new("A=1; KUBELET_VER=1.34 B=2\n")},
	{Name: "here-document", File: "KUBELET_VER=1.33\n: <<X\nKUBELET_VER=1.20\nX\n", Selected: "1.33", After: new("KUBELET_VER=1.34\n: <<X\nKUBELET_VER=1.20\nX\n")},
	{Name: "plain after conditional", File: "true && KUBELET_VER=1.20\nKUBELET_VER=1.33\n", Selected: "1.33", After: new("true && KUBELET_VER=1.20\nKUBELET_VER=1.34\n")},
	{Name: "bare", File: "KUBELET_VER=\r\nA=1\r\n", Line: 1, Cause: "empty", After: new("KUBELET_VER=1.34\nA=1\r\n")},
	{Name: "unset", File: "KUBELET_VER=1.33\nunset KUBELET_VER\n", Line: 2, Cause: "not set", After: new("KUBELET_VER=1.33\nunset KUBELET_VER\nKUBELET_VER=1.34\n")},
	{Name: "last line continued", File: "A=b\\\n", Cause: "not set", After: new("A=b\\\n\nKUBELET_VER=1.34\n")},
	{Name: "another file read later", File: "KUBELET_VER=1.33\n. /etc/more\n", Line: 2, Cause: "commands are not run"},
	{Name: "words after the value", File: "KUBELET_VER=1.33 pinned\n", Line: 1, Cause: "more words"},
	{Name: "old Mac line ends", File: "KUBELET_VER=1.33\rA=1\r", Line: 1, Cause: "carriage return"},
	{Name: "UTF-16", File: "\xff\xfeK\x00", Line: 1, Cause: "UTF-16"},
}

func TestCases(t *testing.T) {
	for _, c := range append(table(t), further...) {
		t.Run(c.Name, func(t *testing.T) {
			got, err := Selected([]byte(c.File), NoEnv)
			if got.String() != c.Selected {
				t.Errorf("selected %q (%v), want %q", got, err, c.Selected)
			}
			if c.Selected == "" {
				e, ok := errors.AsType[*Error](err)
				if !ok || e.Line != c.Line || e.Editable != (c.After != nil) || !strings.Contains(strings.ReplaceAll(e.Cause, " is never", " never"), c.Cause) {
					t.Errorf("error %#v, want line %d and %q", err, c.Line, c.Cause)
				}
			}
			after, err := Set([]byte(c.File), version.V1(34))
			if (err != nil) != (c.After == nil) || c.After != nil && string(after) != *c.After {
				t.Errorf("edit gave %q, %v", after, err)
			}
		})
	}
}

func TestEnvironmentCountsOnlyWhenTheFileIsSilent(t *testing.T) {
	env := func(name string) (string, bool) { return "1.30", name == Key }
	for file, want := range map[string]string{"A=1\n": "1.30", "KUBELET_VER=1.33\n": "1.33"} {
		if got, err := Selected([]byte(file), env); got.String() != want {
			t.Errorf("%q: got %s, %v", file, got, err)
		}
	}
}

func bashReads(t interface{ Fatal(...any) }, file []byte) string {
	cmd := exec.Command("bash", "-c", `. /dev/stdin 2>/dev/null; printf %s "$KUBELET_VER"`)
	cmd.Stdin, cmd.Env = bytes.NewReader(file), []string{"PATH=/nonexistent"}
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestShellValueAgreesWithBash(t *testing.T) {
	compared := 0
	for _, c := range append(table(t), further...) {
		if got, known := ShellValue([]byte(c.File), NoEnv); known {
			compared++
			if want := bashReads(t, []byte(c.File)); got != want {
				t.Errorf("%s: got %q, bash reads %q", c.Name, got, want)
			}
		}
	}
	if compared < 30 {
		t.Errorf("only %d files were understood", compared)
	}
}

func TestEditChangesOneValueAndBashReadsIt(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	other := rapid.SampledFrom([]string{
		"", "# KUBELET_VER=1.20", "# don't", "A=1", "OLD_KUBELET_VER=1.2", "B='x\nKUBELET_VER=1.5\n'", "C=\"-v=2 \\\n --x=\\\"y\\\"\"",
		"export D=$A", "E=${F:-g} # h", "G=-v=2 --max-pods=5", "KUBELET_VER=1.9",
	})
	rapid.Check(t, func(t *rapid.T) {
		pick := func(name string, from ...string) string { return rapid.SampledFrom(from).Draw(t, name) }
		eol := pick("eol", "\n", "\r\n")
		lines := func(name string, g *rapid.Generator[string]) (text string) {
			for _, l := range rapid.SliceOfN(g, 0, 4).Draw(t, name) {
				text += l + eol
			}
			return text
		}
		head := lines("head", other) + pick("lead", "", "  ", "export ")
		tail := lines("tail", other.Filter(func(l string) bool { return !strings.HasPrefix(l, Key) }))
		quote, comment := pick("quote", "", "'", `"`), pick("comment", "", " ", " # was 1.20")
		file := head + Key + pick("equals", "=", " = ") + quote + pick("value", "1.33", "v1.18.8", "junk") + quote + comment + eol + tail
		target := version.V1(rapid.IntRange(0, 120).Draw(t, "target"))

		got, err := Set([]byte(file), target)
		if want := head + Key + "=" + quote + target.String() + quote + comment + "\n" + tail; err != nil || string(got) != want {
			t.Fatalf("got %q, %v\nwant %q", got, err, want)
		}
		if read := bashReads(t, got); read != target.String() {
			t.Fatalf("bash reads %q from %q", read, got)
		}
	})
}

func FuzzSysconfig(f *testing.F) {
	for _, c := range append(table(f), further...) {
		f.Add([]byte(c.File))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		original := slices.Clone(data)
		ShellValue(data, NoEnv)
		if got, err := Selected(data, NoEnv); got.IsZero() == (err == nil) {
			t.Fatalf("selected %q with error %v", got, err)
		}
		once, err := Set(data, version.V1(34))
		if !bytes.Equal(data, original) {
			t.Fatal("the input was changed")
		}
		if err != nil {
			return
		}
		if twice, err := Set(once, version.V1(34)); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("a second edit turned %q into %q, %v", once, twice, err)
		}
	})
}
