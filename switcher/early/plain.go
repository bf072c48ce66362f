package early

// plainSelection returns the minor that a file selects, if it has only comments and literal assignments,
// and otherwise nothing. A fuzz test holds it to the full reader.
func plainSelection(text string) (minor string) {
	if !all(text, func(c byte) bool { return c >= ' ' && c <= '~' && c != '\\' || c == '\n' || c == '\t' }) {
		return ""
	}
	for _, line := range fields(text, '\n') {
		if line == "" || line[0] == '#' {
			continue
		}
		name := fields(line, '=')[0]
		if name == "" || name == line || digit(name[0]) || !all(name, capital) {
			return ""
		}
		value, allowed := line[len(name)+1:], literal
		if len(value) > 1 && value[0] == '"' && hasSuffix(value, `"`) {
			value, allowed = value[1:len(value)-1], func(c byte) bool { return literal(c) || c == ' ' || c == '<' }
		}
		if !all(value, allowed) {
			return ""
		}
		if name == "KUBELET_VER" {
			minor = value
		}
	}
	if len(minor) != len("1.34") || minor[:2] != "1." || minor[2] == '0' || !all(minor[2:], digit) {
		return ""
	}
	return minor
}

func digit(c byte) bool { return c >= '0' && c <= '9' }

func capital(c byte) bool { return c >= 'A' && c <= 'Z' || c == '_' || digit(c) }

// literal is true of characters that mean nothing to a shell: letters, digits and _+,-./:=%
func literal(c byte) bool {
	return capital(c) || c >= 'a' && c <= 'z' || c >= '+' && c <= ':' || c == '=' || c == '%'
}

// The rest stands in for package strings, which would put this package behind the others.

func all(text string, ok func(byte) bool) bool {
	for i := range len(text) {
		if !ok(text[i]) {
			return false
		}
	}
	return true
}

func hasSuffix(text, suffix string) bool {
	return len(text) >= len(suffix) && text[len(text)-len(suffix):] == suffix
}

// fields cuts text after each end, and leaves the ends out.
func fields(text string, end byte) (parts []string) {
	for start, i := 0, 0; start < len(text); i++ {
		if i == len(text) || text[i] == end {
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return parts
}
