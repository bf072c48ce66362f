package launch

// Variable is the effective assignment of one name in an environment file.
type Variable struct {
	Value string
	// Start and End enclose the value as it is written, with its quotes.
	Start, End int
	// Args are the words that $NAME expands to in ExecStart. They have offsets, but no source.
	Args []Arg
}

// Variables reads one environment file by itself, as systemd does.
func Variables(data []byte) map[string]Variable {
	found := map[string]Variable{}
	eachAssignment("", data, func(name string, value Arg, start, end int) {
		v := Variable{Value: value.Text, Start: start, End: end}
		for _, word := range value.split(false) {
			v.Args = append(v.Args, word.Arg)
		}
		found[name] = v
	})
	return found
}
