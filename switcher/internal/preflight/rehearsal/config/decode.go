package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// undecodable handles a configuration file that the kubelet can't load.
func (r *reader) undecodable(m []string) bool {
	if strings.Contains(m[0], configCopy) && !strings.Contains(m[0], dropInDir) && len(r.left.Problems) > 0 {
		return false // there was no file to copy, and Launch.Problems says why
	}
	detail := m[0]
	if i := strings.LastIndex(detail, "failed to decode: "); i >= 0 {
		detail = detail[i+len("failed to decode: "):]
	}
	detail, _, _ = strings.Cut(detail, ", error found in #")
	f := finding.Config.Error(r.name + " can't load its configuration: " + detail).WithHint("correct the file")
	for _, c := range r.left.Configs {
		if strings.Contains(m[0], c.Path) && len(c.Path) > len(f.File) {
			f.File = c.Path
		}
	}
	if field, ok := r.undecodableField(detail, f.File); ok {
		f.Message = r.name + " can't read the field " + field.Path + ": " + detail
		f = f.Publicly(r.name + " can't read the field " + strings.Split(field.Path, ".")[0])
		f.Hint = "correct the value, or remove the field"
		if field.Value.Kind == yaml.ScalarNode && (strings.HasSuffix(detail, "of type string") || strings.Contains(detail, "ReadString")) {
			f.Hint = "it must be text: put the value in quotes"
		}
		r.report(f.At(field.Source))
		r.dropField(field)
		return true
	}
	if line := regexp.MustCompile(`yaml: line (\d+)`).FindStringSubmatch(detail); line != nil {
		f.Line, _ = strconv.Atoi(line[1])
	}
	r.report(f)
	return false
}

// dropField removes a field from its own file only: the same field in another file may be correct.
func (r *reader) dropField(f launch.Field) {
	r.left.Configs = slices.Clone(r.left.Configs)
	for i, c := range r.left.Configs {
		if c.Path == f.Source.File {
			r.left.Configs[i] = c.Without(f.Path)
		}
	}
}

// undecodableField finds the field that failed to decode: in file, or in all files if the kubelet named none.
func (r *reader) undecodableField(detail, file string) (launch.Field, bool) {
	elsewhere := func(f launch.Field) bool { return file != "" && f.Source.File != file }
	named := func(name string) []launch.Field {
		return slices.DeleteFunc(slices.Clone(r.names.fields(name)), elsewhere)
	}
	// encoding/json gives the field's path; the decoder before 1.23 gives a Go name for each step of it.
	if m := regexp.MustCompile(`unmarshal (\w+) .*Go struct field \w*\.(\S+) of type`).FindStringSubmatch(detail); m != nil {
		return r.culprit(named(m[2]), func(kind string) bool { return kind == m[1] })
	}
	var steps []string
	for _, step := range regexp.MustCompile(`v1\w*\.\w+\.(\w+): `).FindAllStringSubmatch(detail, -1) {
		steps = append(steps, step[1])
	}
	wrong := func(kind string) bool {
		return strings.Contains(detail, "ReadString") && kind != "string" && kind != "null" ||
			strings.Contains(detail, "ReadBool") && kind != "bool" && kind != "null"
	}
	if f, ok := r.culprit(named(strings.Join(steps, ".")), wrong); ok {
		return f, true
	}
	// The old decoder may also name fields that it read earlier. The last one is at fault.
	for _, m := range slices.Backward(regexp.MustCompile(`\b([A-Z]\w+): `).FindAllStringSubmatch(detail, -1)) {
		if f, ok := r.culprit(named(m[1]), wrong); ok && m[1] != "Kind" {
			return f, true
		}
	}
	// A bad duration can be found only by its value.
	if m := regexp.MustCompile(`duration "?([^"\s]+)`).FindStringSubmatch(detail); m != nil {
		for _, c := range r.left.Configs {
			for _, f := range c.Fields() {
				if f.Value.Value == m[1] && !elsewhere(f) {
					return f, true
				}
			}
		}
	}
	return launch.Field{}, false
}

// culprit finds the value of the wrong type among fields. A decoder names only the map or list, not the entry in it.
func (r *reader) culprit(fields []launch.Field, wrong func(kind string) bool) (launch.Field, bool) {
	isWrong := func(n *yaml.Node) bool { return wrong(jsonKind(n)) }
	for _, f := range fields {
		for _, entry := range f.Entries() {
			if isWrong(entry.Value) {
				return entry, true
			}
		}
		if i := slices.IndexFunc(f.Value.Content, isWrong); i >= 0 && f.Value.Kind == yaml.SequenceNode {
			f.Source.Line = f.Value.Content[i].Line
			return f, true
		}
		if isWrong(f.Value) {
			return f, true
		}
	}
	if len(fields) == 0 {
		return launch.Field{}, false
	}
	return fields[0], true
}

// jsonKind returns the JSON type that a value has in the kubelet, which reads YAML 1.1.
func jsonKind(n *yaml.Node) string {
	switch n.Tag {
	case "!!map":
		return "object"
	case "!!seq":
		return "array"
	case "!!int", "!!float":
		return "number"
	case "!!bool", "!!null":
		return n.Tag[2:]
	}
	if n.Style == 0 && slices.Contains([]string{"y", "n", "yes", "no", "on", "off"}, strings.ToLower(n.Value)) {
		return "bool"
	}
	return "string"
}
