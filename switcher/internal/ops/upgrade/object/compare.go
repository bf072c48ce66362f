package object

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Difference is one part of an object that differs between what is there now and what would replace it.
type Difference struct {
	// Keys lead to the part.
	Keys      []string
	Now, Next *Value
	// parent holds the part in the replacement.
	parent *Value
}

// Compare returns the smallest parts that differ. A part that only one of the two has counts as a whole.
func Compare(now, next *Value) []Difference { return compare(now, next, nil) }

func compare(now, next *Value, above []string) (found []Difference) {
	keys := slices.Concat(now.Keys(), next.Keys())
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		d := Difference{append(slices.Clip(above), key), now.Get(key), next.Get(key), next}
		switch {
		case Equal(d.Now, d.Next):
		case len(d.Now.Keys()) > 0 && len(d.Next.Keys()) > 0 && !slices.Contains(above, "env"): // a variable stays with its name
			found = append(found, compare(d.Now, d.Next, d.Keys)...)
		default:
			found = append(found, d.split()...)
		}
	}
	return found
}

// split returns a difference for each item of a list that only one of the two has, and for each label and annotation.
func (d Difference) split() []Difference {
	only, last := cmp.Or(d.Now, d.Next), d.Last()
	if d.Now != nil && d.Next != nil || len(only.Keys()) == 0 || only.JSON[0] != '[' && last != "labels" && last != "annotations" {
		return []Difference{d}
	}
	missing := &Value{Pointer: d.parent.Pointer + "/" + escape(last)}
	return compare(d.Now, cmp.Or(d.Next, missing), d.Keys)
}

// Last is the last key.
func (d Difference) Last() string { return d.Keys[len(d.Keys)-1] }

// IsFlag reports whether the part is a container's flag.
func (d Difference) IsFlag() bool { return cmp.Or(d.Now, d.Next).words != nil }

// Name names the part, such as --audit-log-path or resources.requests.memory. It leaves out the way to the pod's spec, and to
// the container that is called main.
func (d Difference) Name(main string) string {
	name := strings.ReplaceAll(strings.Join(d.Keys, "."), ".[", "[")
	for _, prefix := range []string{"spec.template.", "spec.", "containers[" + main + "]."} {
		name = strings.TrimPrefix(name, prefix)
	}
	return name
}

// WithNow returns the difference with a string in place of what is there now.
func (d Difference) WithNow(text string) Difference {
	data, _ := json.Marshal(text)
	d.Now = &Value{JSON: data, Pointer: d.Now.Pointer, text: text}
	return d
}

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Patch returns the JSON patch that gives the replacement those parts as they are now. Where it depends on a position in a
// list, it first tests what is there, so that it fails if a later release moves that item.
func Patch(differences []Difference) []Operation {
	var changes, additions []Operation
	var removed []Operation // a test for each item that leaves a list
	for _, d := range differences {
		isItem := strings.HasPrefix(d.Last(), "[")
		if d.parent.JSON == nil && d.Now != nil {
			empty := Operation{"add", d.parent.Pointer, json.RawMessage(map[bool]string{true: "[]", false: "{}"}[isItem])}
			if !slices.ContainsFunc(additions, func(o Operation) bool { return o.Path == empty.Path }) {
				additions = append(additions, empty)
			}
		}
		switch {
		case d.IsFlag() && slices.ContainsFunc(differences, func(o Difference) bool { return o.parent == d.parent && o.Last() == "command" }):
		case d.IsFlag():
			removed = append(removed, d.wordsOfNext()...)
			for _, value := range d.Now.Values() {
				word, _ := json.Marshal(d.Last() + "=" + value)
				additions = append(additions, Operation{"add", d.parent.Pointer + "/command/-", word})
			}
		case isItem:
			if d.Next != nil {
				removed = append(removed, Operation{"test", d.Next.Pointer, d.Next.JSON})
			}
			if d.Now != nil {
				additions = append(additions, Operation{"add", d.parent.Pointer + "/-", d.Now.JSON})
			}
		case d.Now == nil:
			changes = append(changes, Operation{Op: "remove", Path: d.Next.Pointer})
		case d.parent.JSON == nil:
			additions = append(additions, Operation{"add", d.parent.Pointer + "/" + escape(d.Last()), d.Now.JSON})
		default:
			changes = append(changes, Operation{"add", d.parent.Pointer + "/" + escape(d.Last()), d.Now.JSON})
		}
	}
	// An item is added at the end, and removed from the end, so that no other step's position moves.
	slices.SortFunc(removed, func(a, b Operation) int {
		first, _ := strconv.Atoi(path.Base(a.Path))
		second, _ := strconv.Atoi(path.Base(b.Path))
		return cmp.Or(cmp.Compare(path.Dir(b.Path), path.Dir(a.Path)), second-first)
	})
	patch := slices.Concat(changes, additions)
	for _, test := range removed {
		patch = append(patch, test, Operation{Op: "remove", Path: test.Path})
	}
	return patch
}

// wordsOfNext returns a test for each word of the replacement's flag.
func (d Difference) wordsOfNext() (tests []Operation) {
	if d.Next == nil {
		return nil
	}
	var lists map[string]json.RawMessage
	_ = json.Unmarshal(d.parent.JSON, &lists) // a container is a map
	for _, pointer := range d.Next.words {
		var words []json.RawMessage
		_ = json.Unmarshal(lists[path.Base(path.Dir(pointer))], &words) // addFlags has read it
		index, _ := strconv.Atoi(path.Base(pointer))
		tests = append(tests, Operation{"test", pointer, words[index]})
	}
	return tests
}
