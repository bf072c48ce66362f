package launch

import "bytes"

// Variable is the assignment that counts for one name in an environment file.
type Variable struct {
	Value string
	// Start and End enclose the value as it is written, with its quotes.
	Start, End int
	// Args are what $NAME gives in ExecStart. They have offsets, but no source.
	Args []Arg
}

// Variables reads one environment file by itself, as systemd does.
func Variables(data []byte) map[string]Variable {
	lineStarts := []int{0}
	for line := range bytes.Lines(data) {
		lineStarts = append(lineStarts, lineStarts[len(lineStarts)-1]+len(line))
	}
	env := map[string]text{}
	readEnvFile("", data, env)
	found := map[string]Variable{}
	for name, value := range env {
		line := lineStarts[value.source.Line-1]
		v := Variable{Value: string(value.s), Start: line + bytes.IndexByte(data[line:], '=') + 1}
		written := text{file: data}
		v.End = min(written.readValue(v.Start), len(data)) // a quote may never be closed
		for _, word := range value.split(false) {
			v.Args = append(v.Args, Arg{Text: string(word.s), Offsets: word.at})
		}
		found[name] = v
	}
	return found
}
