package fix

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/sys/paths"
)

// The reasons why a cause is not fixed.
const (
	noFix       = "the intended value is not known"
	inUnit      = "it never edits a unit file"
	mayMatter   = "the kubelet may behave differently without it"
	notCuttable = "it is written in a way that can't be cut without changing something else"
)

// editor fixes the causes of one rehearsal.
type editor struct {
	Input
	launch launch.Launch // of Input.Tree
	fixes  []Fix
	left   map[config.Cause]string
	lines  map[string][][]int
}

// subject is what one edit removes from one file: a flag, a gate, or all rejected labels.
type subject struct {
	file string
	kind config.Kind
	name string
}

func (e *editor) fixAll(causes []config.Cause) {
	causes = slices.DeleteFunc(slices.Clone(causes), func(c config.Cause) bool { return c.Severity != finding.Error })
	if len(causes) == 0 {
		return
	}
	causes = e.fixPunctuation(causes)
	var order []subject
	about := map[subject][]config.Cause{}
	for _, c := range causes {
		s := subject{c.File, c.Kind, c.Name}
		if c.Kind != config.UnknownFlag && c.Kind != config.UnknownGate {
			s.name = ""
		}
		if about[s] == nil {
			order = append(order, s)
		}
		about[s] = append(about[s], c)
	}
	for _, s := range order {
		removed, why := e.remove(s, about[s])
		for _, c := range about[s] {
			if why == "" {
				e.fixes = append(e.fixes, Fix{c, removed[c.Name], c.File == paths.KubeletConfig})
			} else {
				e.left[c] = why
			}
		}
	}
}

// fixPunctuation applies plainPunctuation to each line that has a cause, and returns the causes whose lines did not change.
func (e *editor) fixPunctuation(causes []config.Cause) (rest []config.Cause) {
	lines := map[string][][]byte{}
	for _, file := range e.launch.EnvFiles {
		data, _ := e.Tree.Read(file) // it has just been read
		lines[file] = slices.Collect(bytes.Lines(data))
	}
	changed := map[finding.Source]bool{}
	edited := map[string]bool{}
	for _, c := range causes {
		_, seen := changed[c.Source]
		if !seen && c.Line > 0 && c.Line <= len(lines[c.File]) {
			line := &lines[c.File][c.Line-1]
			plain := plainPunctuation(*line)
			changed[c.Source] = !bytes.Equal(plain, *line)
			*line = plain
		}
		switch {
		case !changed[c.Source]:
			rest = append(rest, c)
		case !seen:
			e.fixes, edited[c.File] = append(e.fixes, Fix{Cause: c}), true
		}
	}
	for file := range edited {
		e.Tree = e.with(file, bytes.Join(lines[file], nil))
	}
	if len(edited) > 0 {
		e.launch = launch.Resolve(e.Tree, e.Unit)
	}
	return rest
}

func (e *editor) with(file string, data []byte) paths.Overlay {
	tree := paths.Overlay{Roots: e.Tree.Roots, Files: map[string][]byte{}}
	maps.Copy(tree.Files, e.Tree.Files)
	tree.Files[file] = data
	return tree
}

// remove returns what it cut for each cause's name, or why it cut nothing.
func (e *editor) remove(s subject, causes []config.Cause) (removed map[string]string, why string) {
	at := slices.IndexFunc(e.launch.Configs, func(c launch.Config) bool { return c.Path == s.file })
	switch {
	case s.kind == config.LockedGate:
		return nil, mayMatter
	case s.kind != config.UnknownFlag && s.kind != config.UnknownGate && s.kind != config.Label || s.file == "":
		return nil, noFix
	case at < 0 && !slices.Contains(e.launch.EnvFiles, s.file):
		return nil, inUnit
	case s.kind == config.UnknownFlag:
		return e.removeFlag(s)
	case s.kind == config.Label: // labels apply only when a Node registers, so the Node keeps these
		return e.removeEntries(s.file, "node-labels", "the label ", causes)
	}
	if why := e.gateMatters(e.launch, s.name); why != "" {
		return nil, why
	}
	if at >= 0 {
		return e.removeGateField(e.launch.Configs[at], s.name)
	}
	return e.removeEntries(s.file, "feature-gates", "the feature gate ", causes)
}

func (e *editor) removeFlag(s subject) (removed map[string]string, why string) {
	data, _ := e.Tree.Read(s.file)
	flags := slices.DeleteFunc(e.launch.Named(s.name), func(f launch.Flag) bool { return f.Source.File != s.file })
	cri := usesCRI(e.launch)
	var spans []span
	var text string
	for _, f := range flags {
		cut, ok := flagSpan(s.file, data, e.launch, f)
		switch {
		case !harmlessFlag(f, cri):
			return nil, mayMatter
		case !ok:
			return nil, notCuttable
		}
		spans = append(spans, cut)
		text = strings.TrimSuffix("--"+f.Name+"="+f.Value, "=")
	}
	return map[string]string{s.name: text}, e.cut(s.file, data, spans, meaning(e.launch.WithoutFlags(flags)))
}

func (e *editor) removeEntries(file, flag, noun string, causes []config.Cause) (removed map[string]string, why string) {
	data, _ := e.Tree.Read(file)
	keys := map[string]bool{}
	for _, c := range causes {
		keys[c.Name] = true
	}
	var spans []span
	for _, f := range e.launch.Named(flag) {
		spans = append(spans, entrySpans(file, data, e.launch, f, keys)...)
	}
	removed = map[string]string{}
	want := meaningWithout(e.launch, func(list string, s launch.Setting) bool {
		goes := list == flag && keys[s.Key] && s.Source.File == file
		if goes {
			removed[s.Key] = noun + s.Key + "=" + s.Value
		}
		return goes
	})
	return removed, e.cut(file, data, spans, want)
}

// cut removes spans from an environment file, but only if the remaining arguments then equal want.
func (e *editor) cut(file string, data []byte, spans []span, want []string) (why string) {
	rest, lines := without(data, spans)
	tree := e.with(file, rest)
	l := launch.Resolve(tree, e.Unit)
	if len(spans) == 0 || !slices.Equal(meaning(l), want) {
		return notCuttable
	}
	e.accept(tree, l, file, lines)
	return ""
}

func (e *editor) accept(tree paths.Overlay, l launch.Launch, file string, lines []int) {
	e.Tree, e.launch = tree, l
	e.lines[file] = append(slices.Clip(e.lines[file]), lines)
}

func (e *editor) removeGateField(c launch.Config, name string) (removed map[string]string, why string) {
	f, _ := c.Field("featureGates." + name)
	rest := c.Cut(f.Path)
	if rest == nil {
		return nil, notCuttable
	}
	// The cut removes either the field's whole line or no newline at all.
	var lines []int
	before, after := bytes.Count(c.Data, []byte("\n")), bytes.Count(rest, []byte("\n"))
	for line := 1; line <= before+1; line++ {
		if line != f.Source.Line || before == after {
			lines = append(lines, line)
		}
	}
	tree := e.with(c.Path, rest)
	e.accept(tree, launch.Resolve(tree, e.Unit), c.Path, lines)
	return map[string]string{name: "the feature gate " + name + "=" + f.Value.Value}, ""
}
