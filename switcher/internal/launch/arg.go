package launch

import (
	"slices"

	"kubelet-switch/switcher/internal/finding"
)

// Arg is a word, or a variable's value, that remembers where each of its bytes is written.
type Arg struct {
	Text string
	// Source is where it begins.
	Source finding.Source
	// at has an entry for each byte of Text. It is nil for a word that systemd told us.
	at []Place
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
	if i >= len(a.at) {
		return Place{}
	}
	return a.at[i]
}

// sourceOf returns the line of byte i. Through ${NAME}, that may be in another file than the word.
func (a Arg) sourceOf(i int) finding.Source {
	if p := a.Place(i); p.file != nil {
		return p.source()
	}
	return a.Source
}

func (a Arg) slice(start, end int) Arg {
	part := Arg{Text: a.Text[start:end], Source: a.sourceOf(start)}
	if a.at != nil {
		part.at = a.at[start:end]
	}
	return part
}

func (a Arg) from(start int) Arg { return a.slice(start, len(a.Text)) }

// builder makes an Arg.
type builder struct {
	text []byte
	at   []Place
}

// put appends text that stands for what is written at one place.
func (b *builder) put(text string, at Place) {
	b.text = append(b.text, text...)
	for range len(text) {
		b.at = append(b.at, at)
	}
}

func (b *builder) copyByte(a Arg, i int) { b.put(a.Text[i:i+1], a.Place(i)) }

func (b *builder) copyAll(a Arg) {
	for i := range len(a.Text) {
		b.copyByte(a, i)
	}
}

func (b *builder) take(f *file, offset int) {
	b.text, b.at = append(b.text, f.data[offset]), append(b.at, Place{f, offset})
}

// arg returns the result. An empty one is placed at fallback.
func (b *builder) arg(fallback finding.Source) Arg {
	return Arg{Text: string(b.text), Source: fallback, at: b.at}.from(0)
}
