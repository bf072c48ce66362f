package launch

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubever"
)

// HideValues takes the values of some environment files out of a text: those of the variables, and of the
// flags in them. A kubelet's error may quote one, and any may be a secret.
func HideValues(text string, envFiles ...[]byte) string {
	const shortest = 6 // what is shorter is no secret, and is in any sentence
	var values []string
	for _, data := range envFiles {
		for _, v := range Variables(data) {
			values = append(values, v.Value)
			for _, a := range v.Args {
				word := a.Text
				if strings.HasPrefix(word, "-") {
					_, word, _ = strings.Cut(word, "=")
				}
				values = append(values, word)
			}
		}
	}
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, v := range values {
		// A flag's name is no secret, though it may be all that a variable holds. Nor is the selection.
		if len(v) >= shortest && !strings.HasPrefix(v, "-") && kubever.Pinned(v).IsZero() {
			text = strings.ReplaceAll(text, v, Hidden)
		}
	}
	return regexp.MustCompile(`://[^/@\s]+@`).ReplaceAllLiteralString(text, "://"+Hidden+"@")
}
