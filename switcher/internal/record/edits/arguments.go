package edits

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

// plainWord matches a word that needs no quotes, for systemd or for a shell.
var plainWord = regexp.MustCompile(`^[\w=:/.,@+%\[\]-]+$`)

// withSetting adds a setting to a variable, if possible before the first of the settings that originally followed it.
func withSetting(data []byte, name string, s setting, followers settings) ([]byte, bool) {
	if !plainWord.MatchString(s.text) {
		return nil, false
	}
	v := launch.Variables(data)[name]
	found := settingsOf(v)
	followed := followers.values()
	next := slices.IndexFunc(found, func(other setting) bool { return followed[other.id] != nil && other.flag != nil })
	var candidates [][]byte
	word := s.text
	if s.list != "" {
		word = s.list + "=" + s.text
		for _, i := range []int{next, found.firstIn(s.list)} {
			if i >= 0 && found[i].list == s.list {
				candidates = append(candidates, splice(data, found[i].start, found[i].start, s.text+","))
			}
		}
	}
	if next >= 0 {
		candidates = append(candidates, withWord(data, v, found[next].flag[0], word))
	}
	candidates = append(candidates, withWord(data, v, valueStart(data, v), word))
	values := found.values()
	values[s.id] = slices.Insert(values[s.id], 0, s.value)
	return firstValid(candidates, gives(data, name, values))
}

// valueStart returns the offset at which a value begins, inside its quotes.
func valueStart(data []byte, v launch.Variable) int {
	written := bytes.TrimLeft(data[v.Start:v.End], " \t")
	if len(written) > 0 && isQuote(written[0]) {
		return v.End - len(written) + 1
	}
	return v.End - len(written)
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

func withWord(data []byte, v launch.Variable, at int, word string) []byte {
	if len(v.Args) == 0 {
		return splice(data, at, at, word)
	}
	start := valueStart(data, v)
	if len(v.Args) == 1 && !isQuote(data[start-1]) {
		// Without quotes, the shell loader would run the second word as a command.
		return splice(data, start, v.End, `"`+word+" "+string(data[start:v.End])+`"`)
	}
	return splice(data, at, at, word+" ")
}

// withoutSetting removes the first occurrence of a setting from a variable. Removing a list's last entry removes the flag.
func withoutSetting(data []byte, name, id string) ([]byte, bool) {
	found := settingsOf(launch.Variables(data)[name])
	i := found.index(id)
	var candidates [][]byte
	switch s := found[i]; {
	case s.entry != nil:
		// Delete byte by byte, so that any quotes inside the entry stay.
		result := bytes.Clone(data)
		for _, offset := range slices.Backward(s.entry) {
			result = slices.Delete(result, offset, offset+1)
		}
		candidates = append(candidates, result)
	case s.flag != nil:
		candidates = cuts(data, s.flag[0], s.flag[len(s.flag)-1]+1)
	}
	return firstValid(candidates, gives(data, name, slices.Delete(found, i, i+1).values()))
}

// cuts returns the ways to remove data[start:end] together with balanced quotes around it, the smallest first.
func cuts(data []byte, start, end int) [][]byte {
	const quoting = `"'\`
	first := len(bytes.TrimRight(data[:start], quoting))
	last := len(data) - len(bytes.TrimLeft(data[end:], quoting))
	const most = 4 // \"\"
	var results [][]byte
	for from := start; from >= max(first, start-most); from-- {
		for to := end; to <= min(last, end+most); to++ {
			cut := string(data[from:to])
			if strings.Count(cut, `"`)%2 == 0 && strings.Count(cut, `'`)%2 == 0 {
				results = append(results, cutWithSpace(data, from, to))
			}
		}
	}
	return results
}

func cutWithSpace(data []byte, start, end int) []byte {
	if bytes.HasPrefix(data[end:], []byte(" ")) {
		end++
	} else if bytes.HasSuffix(data[:start], []byte(" ")) {
		start--
	}
	return splice(data, start, end, "")
}
