package launch

import (
	"slices"
	"sort"

	"kubelet-switch/switcher/internal/finding"
)

// Arg is a word, or a variable's value, that remembers where each of its bytes is written.
type Arg struct {
	Text string
	// Source is where it begins.
	Source finding.Source
	// runs may describe a longer text, in which Text begins at base. A word that systemd told us has none.
	runs []run
	base int
}

// run places a text's bytes from one index on, until the next run. They follow each other in one file.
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

// Place is where a byte is written. The zero value is nowhere.
type Place struct {
	file   *file
	Offset int
}

// EnvFile returns the environment file that holds the byte, or nothing if it comes from elsewhere.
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

// Offsets returns where each byte stands in its file.
func (a Arg) Offsets() []int {
	offsets := make([]int, len(a.Text))
	for i := range offsets {
		offsets[i] = a.Place(i).Offset
	}
	return offsets
}

// sourceOf returns the line of byte i. Through ${NAME}, that may be in another file than the word.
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

// put appends text that stands for what is written at one place.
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

// arg returns the result. An empty one is placed at fallback.
func (b *builder) arg(fallback finding.Source) Arg {
	return Arg{Text: string(b.text), Source: fallback, runs: b.runs}.from(0)
}
