package edits

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"
	"pgregory.net/rapid"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still choose another
	_ = flag.Set("rapid.checks", "1500")
	m.Run()
}

// model is what a file means: values by "place/name". It is written and read without the package's code.
type model map[string]string

// format is a kind of file.
type format struct {
	ours, theirs []string // the keys that a switch may edit, and keys that only others edit
	write        func(*rapid.T, model) []byte
	read         func(*rapid.T, []byte) model
}

func drawValue(t *rapid.T, key string) string {
	if key == sysconfig.Key {
		return rapid.SampledFrom([]string{"1.33", "1.34", "1.35"}).Draw(t, key)
	}
	return fmt.Sprint(rapid.Bool().Draw(t, key))
}

// names returns the keys under a prefix, without the prefix and in random order.
func (m model) names(t *rapid.T, prefix string) []string {
	var names []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	return rapid.Permutation(names).Draw(t, "order")
}

func (m model) has(prefix string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(m)), func(key string) bool { return strings.HasPrefix(key, prefix) })
}

func oneOf(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "style") }

const comment = "# --old=true featureGates: G: true"

var environment = format{
	ours:   []string{sysconfig.Key, "A/flag/old", "A/flag/old-too", "A/feature-gates/G", "A/feature-gates/GG", "A/node-labels/G", "B/flag/b", "B/feature-gates/H"},
	theirs: []string{"A/flag/new", "A/feature-gates/I", "A/node-labels/l", "B/node-labels/m"},
	write: func(t *rapid.T, m model) []byte {
		lines := []string{comment}
		if version, ok := m[sysconfig.Key]; ok {
			lines = append(lines, fmt.Sprintf(oneOf(t, "%s=%s", `%s="%s"`, "export %s='%s'"), sysconfig.Key, version))
		}
		for _, variable := range []string{"A", "B"} {
			quote, inner, _ := strings.Cut(oneOf(t, `"|`, `"|'`, `"|\"`, `'|`, `'|"`), "|")
			var words []string
			add := func(name, value string) { words = append(words, "--"+name+oneOf(t, "=", " ")+inner+value+inner) }
			for _, name := range m.names(t, variable+"/flag/") {
				add(name, m[variable+"/flag/"+name])
			}
			for _, list := range []string{"feature-gates", "node-labels"} {
				var entries []string
				for _, name := range m.names(t, variable+"/"+list+"/") {
					entries = append(entries, name+"="+m[variable+"/"+list+"/"+name])
				}
				for some := range slices.Chunk(entries, rapid.IntRange(1, 3).Draw(t, "entries to a flag")) {
					add(list, strings.Join(some, ","))
				}
			}
			space := oneOf(t, " ", "  ", "\t")
			if quote == `"` {
				space = oneOf(t, space, " \\\n  ")
			}
			lines = append(lines, variable+"="+quote+strings.Join(rapid.Permutation(words).Draw(t, "words"), space)+quote)
		}
		return []byte(strings.Join(rapid.Permutation(lines).Draw(t, "lines"), oneOf(t, "\n", "\r\n", "\n\n")) + oneOf(t, "\n", ""))
	},
	read: func(t *rapid.T, data []byte) model {
		m := model{}
		version, parses := sysconfig.ShellValue(bytes.ReplaceAll(data, []byte("\r"), nil), sysconfig.NoEnv)
		if !parses || !bytes.Contains(data, []byte(comment)) {
			t.Fatalf("%q is not shell, or has lost its comment", data)
		}
		if version != "" {
			m[sysconfig.Key] = version
		}
		for name, v := range launch.Variables(data) {
			words := launch.Texts(v.Args)
			for name != sysconfig.Key && len(words) > 0 {
				word, isFlag := strings.CutPrefix(words[0], "--")
				word, value, joined := strings.Cut(word, "=")
				words = words[1:]
				if !isFlag || !joined && len(words) == 0 {
					t.Fatalf("%q has the stray word %q", data, word)
				}
				if !joined {
					value, words = words[0], words[1:]
				}
				if word != "feature-gates" && word != "node-labels" {
					m[name+"/flag/"+word] += value // appended, so that a duplicate flag is noticed
					continue
				}
				for entry := range strings.SplitSeq(value, ",") {
					key, value, _ := strings.Cut(entry, "=")
					m[name+"/"+word+"/"+key] += value
				}
			}
		}
		return m
	},
}

var configuration = format{
	ours:   []string{"featureGates/G", "featureGates/GG", "featureGates/H"},
	theirs: []string{"featureGates/I", "logging/G", "systemReserved/H"},
	write: func(t *rapid.T, m model) []byte {
		style := oneOf(t, "block", "flow", "JSON", "indented JSON")
		quote := map[bool]string{true: `"`}[strings.HasSuffix(style, "JSON")]
		var fields []string
		for _, name := range rapid.Permutation([]string{"featureGates", "logging", "systemReserved"}).Draw(t, "fields") {
			var entries []string
			for _, key := range m.names(t, name+"/") {
				entries = append(entries, quote+key+quote+": "+m[name+"/"+key])
			}
			switch {
			case entries == nil && rapid.Bool().Draw(t, "dropped, as by kubeadm"):
			case style == "block":
				fields = append(fields, strings.Join(slices.Insert(entries, 0, name+":"), oneOf(t, "\n  ", "\n    ", " # why\n ")))
			default:
				fields = append(fields, quote+name+quote+": {"+strings.Join(entries, oneOf(t, ", ", ",\n  "))+"}")
			}
		}
		text := strings.Join(append(fields, "kind: K"), "\n") + oneOf(t, "", "\n"+comment+"\n")
		if quote != "" {
			text = "{" + strings.Join(append(fields, `"kind": "K"`), ",") + "}"
		}
		if style == "indented JSON" {
			var out bytes.Buffer
			_ = json.Indent(&out, []byte(text), "", "  ")
			text = out.String()
		}
		return []byte(oneOf(t, "", bom) + strings.ReplaceAll(text, "\n", oneOf(t, "\n", "\r\n")))
	},
	read: func(t *rapid.T, data []byte) model {
		var file struct {
			Kind string
			Maps map[string]map[string]bool `yaml:",inline"`
		}
		err := yaml.Unmarshal(data, &file)
		text := bytes.TrimPrefix(data, []byte(bom))
		if err != nil || file.Kind != "K" || text[0] == '{' && !json.Valid(text) {
			t.Fatalf("%q does not parse: %v", data, err)
		}
		m := model{}
		for name, entries := range file.Maps {
			for key, value := range entries {
				m[name+"/"+key] = fmt.Sprint(value)
			}
		}
		return m
	},
}

// placeIsGone reports whether the other editor removed the flag or field that key belongs in.
func placeIsGone(key string, after, current model, data []byte) bool {
	place := key[:strings.LastIndex(key, "/")+1]
	if place == "featureGates/" {
		return !bytes.Contains(bytes.ReplaceAll(data, []byte(comment), nil), []byte("featureGates"))
	}
	return place != "" && !strings.HasSuffix(place, "/flag/") && after.has(place) && !current.has(place)
}

// The other editor adds, deletes and changes settings, and writes the file in any order and style.
func TestWhateverAnotherEditorDoes(t *testing.T) {
	for name, f := range map[string]format{"environment": environment, "configuration": configuration} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			keys := slices.Concat(f.ours, f.theirs)
			undo := model{}
			for _, key := range keys {
				if rapid.Bool().Draw(t, "there") {
					undo[key] = drawValue(t, key)
				}
			}
			after := maps.Clone(undo)
			for _, key := range rapid.SliceOfN(rapid.SampledFrom(f.ours), 1, 4).Draw(t, "ours") {
				delete(after, key)
			}
			if rapid.Bool().Draw(t, "a rollback") {
				undo, after = after, undo
			}
			if slices.Contains(f.ours, sysconfig.Key) {
				after[sysconfig.Key] = "1.34"
			}
			current := maps.Clone(after)
			for _, key := range rapid.SliceOfN(rapid.SampledFrom(keys), 0, 6).Draw(t, "theirs") {
				delete(current, key)
				if rapid.Bool().Draw(t, "set") {
					current[key] = drawValue(t, key)
				}
			}
			undoData, afterData, currentData := f.write(t, undo), f.write(t, after), f.write(t, current)
			if rapid.Bool().Draw(t, "only a line is added") {
				current, currentData = after, slices.Concat(afterData, []byte("\n"))
			}

			want, wantLeft := maps.Clone(current), 0
			for _, key := range keys {
				switch {
				case undo[key] == after[key], undo[key] == current[key]:
				case current[key] != after[key], placeIsGone(key, after, current, currentData) && !bytes.Equal(currentData, afterData):
					wantLeft++
				case undo[key] == "":
					delete(want, key)
				default:
					want[key] = undo[key]
				}
			}
			result, left := Revert("/f", undoData, afterData, currentData)
			if got := f.read(t, result); !maps.Equal(got, want) || len(left) != wantLeft {
				t.Fatalf("undo    %q\nafter   %q\ncurrent %q\nresult  %q\nmeans %v\nwant  %v\nleft %q, want %d", undoData, afterData, currentData, result, got, want, left, wantLeft)
			}
			if again, _ := Revert("/f", undoData, afterData, result); !bytes.Equal(again, result) {
				t.Fatalf("%q became %q", result, again)
			}
		}))
	}
}

// Whatever bytes another editor writes, a file that parsed before Revert still parses after it.
func TestAnyBytesFromAnotherEditor(t *testing.T) {
	pieces := []string{"", `"`, "'", `\`, "\n", "\r", " ", "\t", ",", "=", ":", "#", "{", "}", "-", "“", "&a ", "*a", "---\n", "\xff", "\u2028"}
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.SampledFrom([]format{environment, configuration}).Draw(t, "format")
		undo, after := model{}, model{}
		for _, key := range f.ours {
			for _, m := range []model{undo, after} {
				if rapid.Bool().Draw(t, "there") {
					m[key] = drawValue(t, key)
				}
			}
		}
		undoData, afterData := f.write(t, undo), f.write(t, after)
		current := afterData
		for _, piece := range rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 3).Draw(t, "pieces") {
			start := rapid.IntRange(0, len(current)).Draw(t, "at")
			current = splice(current, start, min(start+rapid.IntRange(0, 3).Draw(t, "cut"), len(current)), piece)
		}
		parses := func(data []byte) bool {
			if slices.Contains(f.ours, sysconfig.Key) {
				_, err := syntax.NewParser().Parse(bytes.NewReader(data), "")
				return err == nil
			}
			return yaml.Unmarshal(data, new(yaml.Node)) == nil
		}
		result, _ := Revert("/f", undoData, afterData, current)
		again, _ := Revert("/f", undoData, afterData, result)
		if parses(current) && !parses(result) || !bytes.Equal(again, result) {
			t.Fatalf("undo    %q\nafter   %q\ncurrent %q\nresult  %q\nagain   %q", undoData, afterData, current, result, again)
		}
	})
}
