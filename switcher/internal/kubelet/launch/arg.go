package launch

import (
	"slices"
	"sort"

	"kubelet-switch/switcher/internal/finding"
)

// Arg is a word, or a variable's value, together with the file position of each of its bytes.
type Arg struct {
	Text string
	// Source is the file and line where it begins.
	Source finding.Source
	// runs may describe a longer text, in which Text begins at index base. A word read from systemd over D-Bus has no runs.
	runs []run
	base int
}

// run is a range of a text whose bytes are consecutive in one file. It starts at index from, and ends at the next run.
type run struct {
	from int
	Place
}

func (r run) place(i int) Place {
	if r.file == nil {
		return Place{}
	}
	return Place{r.file, r.Offset + i - r.from}
}

// Texts returns the arguments as a program gets them.
func Texts(args []Arg) []string {
	texts := make([]string, len(args))
	for i, a := range args {
		texts[i] = a.Text
	}
	return texts
}

// Place is the position of a byte in a file. The zero value means that the position is unknown.
type Place struct {
	file   *file
	Offset int
}

// EnvFile returns the environment file that holds the byte, or "" if the byte comes from elsewhere.
func (p Place) EnvFile() string {
	if p.file == nil || !p.file.env {
		return ""
	}
	return p.file.path
}

func (p Place) source() finding.Source {
	if p.file == nil || p.file.path == "" {
		return finding.Source{}
	}
	before, _ := slices.BinarySearch(p.file.newlines, p.Offset)
	return finding.Source{File: p.file.path, Line: before + 1}
}

// file is a unit file or an environment file.
type file struct {
	path     string
	data     []byte
	env      bool
	newlines []int
}

func newFile(path string, data []byte, env bool) *file {
	f := &file{path: path, data: data, env: env}
	for i, c := range data {
		if c == '\n' {
			f.newlines = append(f.newlines, i)
		}
	}
	return f
}

// Place returns where byte i is written.
func (a Arg) Place(i int) Place {
	if i >= len(a.Text) || len(a.runs) == 0 {
		return Place{}
	}
	next := sort.Search(len(a.runs), func(r int) bool { return a.runs[r].from > a.base+i })
	return a.runs[next-1].place(a.base + i)
}

// Offsets returns the offset of each byte in its file.
func (a Arg) Offsets() []int {
	offsets := make([]int, len(a.Text))
	for i := range offsets {
		offsets[i] = a.Place(i).Offset
	}
	return offsets
}

// sourceOf returns the file and line of byte i. If the byte came from ${NAME}, that may differ from the word's file.
func (a Arg) sourceOf(i int) finding.Source {
	if p := a.Place(i); p.file != nil {
		return p.source()
	}
	return a.Source
}

func (a Arg) slice(start, end int) Arg {
	return Arg{a.Text[start:end], a.sourceOf(start), a.runs, a.base + start}
}

func (a Arg) from(start int) Arg { return a.slice(start, len(a.Text)) }

// builder makes an Arg.
type builder struct {
	text []byte
	runs []run
}

func (b *builder) add(c byte, at Place) {
	if len(b.runs) == 0 || b.runs[len(b.runs)-1].place(len(b.text)) != at {
		b.runs = append(b.runs, run{len(b.text), at})
	}
	b.text = append(b.text, c)
}

// put appends text that replaces an escape or a specifier. All of its bytes get the same place.
func (b *builder) put(text string, at Place) {
	for i := range len(text) {
		b.add(text[i], at)
	}
}

func (b *builder) copyByte(a Arg, i int) { b.add(a.Text[i], a.Place(i)) }

func (b *builder) copyAll(a Arg) {
	for i := range len(a.Text) {
		b.copyByte(a, i)
	}
}

func (b *builder) take(f *file, offset int) { b.add(f.data[offset], Place{f, offset}) }

// arg returns the result. If it is empty, its Source is fallback.
func (b *builder) arg(fallback finding.Source) Arg {
	return Arg{Text: string(b.text), Source: fallback, runs: b.runs}.from(0)
}
