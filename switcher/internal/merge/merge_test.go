package merge

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still choose another
	_ = flag.Set("rapid.checks", "3000")
	m.Run()
}

func revert(before, after, current string) (string, bool) {
	result, complete := Revert([]byte(before), []byte(after), []byte(current))
	return string(result), complete
}

func TestRevert(t *testing.T) {
	for _, c := range []struct {
		name, before, after, current, want string
		complete                           bool
	}{
		{"no other edit", "V=1\n", "V=2\n", "V=2\n", "V=1\n", true},
		{"lines round it", "V=1\n", "V=2\n", "A=1\nV=2\nB=1\n", "A=1\nV=1\nB=1\n", true},
		{"the same line", `A="-a -b -c"`, `A="-a -c"`, `A="-a -c -d"`, `A="-a -b -c -d"`, true},
		{"the same word", "V=1\n", "V=2\n", "V=3\n", "V=3\n", false},
		{"an added line", "A=1\n", "A=1\nV=2\n", "A=2\nV=2\n", "A=2\n", true},
		{"a line after our added one", "A=1\n", "A=1\nV=2\n", "A=1\nV=2\nB=1\n", "A=1\nB=1\n", true},
		{"both in an empty value", `A="-a"`, `A=""`, `A="-b"`, `A="-b -a"`, true},
		{"emptied", "V=1\n", "V=2\n", "", "", false},
		{"a gate in YAML", "g:\n  A: true\n  B: true\nx: 1\n", "g:\n  B: true\nx: 1\n", "g:\n  B: true\nx: 2\n", "g:\n  A: true\n  B: true\nx: 2\n", true},
		{"a gate beside theirs", "g:\n  A: true\n  B: true\n", "g:\n  B: true\n", "g:\n  C: true\n  B: true\n", "g:\n  C: true\n  A: true\n  B: true\n", true},
		{"a longer name is not ours", "-a --runtime -b", "-a -b", "-a --runtime-endpoint -b", "-a --runtime-endpoint --runtime -b", true},
	} {
		if got, complete := revert(c.before, c.after, c.current); got != c.want || complete != c.complete {
			t.Errorf("%s: got %q, %t", c.name, got, complete)
		}
	}
}

// We drop entries, and they add entries. An undo can come before our write, after it, and twice.
func TestBothEditsSurvive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// What stands before the entries, an entry, what parts two, and what follows.
		form := rapid.SampledFrom([][4]string{
			{`A="`, "--%s%d", " ", "\"\n"}, {`A="-v 2 `, "--%s%d true", " ", "\"\n"}, {"A=--gates=X=true,", "%s%d=true", ",", "\n"},
			{"gates:\n", "  %s%d: true\n", "", "port: 1\n"},
		}).Draw(t, "form")
		owners := rapid.SliceOfN(rapid.SampledFrom([]string{"kept", "dropped", "added"}), 0, 8).Draw(t, "entries")
		if form[2] != "" && form[0] != `A="` {
			owners = append(owners, "kept") // so that no separator dangles
		}
		entries := func(without ...string) (list []string) {
			for i, owner := range owners {
				if !slices.Contains(without, owner) {
					list = append(list, fmt.Sprintf(form[1], owner, i))
				}
			}
			return list
		}
		file := func(version string, without ...string) string {
			return "V=" + version + "\n" + form[0] + strings.Join(entries(without...), form[2]) + form[3]
		}
		undo := func(text string) string {
			text, _ = revert(file("1", "added"), file("2", "added", "dropped"), text)
			return text
		}
		once, both := undo(file("2", "dropped")), file("1")
		torn := slices.ContainsFunc(entries(), func(entry string) bool { return strings.Count(once, entry) != 1 })
		if torn || len(once) != len(both) || !strings.HasPrefix(once, "V=1\n"+form[0]) {
			t.Fatalf("%q became %q", file("2", "dropped"), once)
		}
		for _, undone := range []string{once, both} {
			if got := undo(undone); got != undone {
				t.Fatalf("%q became %q", undone, got)
			}
		}
	})
}
