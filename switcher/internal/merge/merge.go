// Package merge takes one change back out of a file that someone else has edited since.
// Whatever they wrote stays, even where it touches the change.
package merge

import (
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// Revert returns current without the change from before to after. It works word by word, so two edits
// of one line of flags don't collide. complete is false if some of the change had to stay.
func Revert(before, after, current []byte) (result []byte, complete bool) {
	base, old, now := words(after), words(before), words(current)
	theirs := lcs.DiffLines(base, now)
	complete = true
	// From the end, so that the offsets of earlier hunks hold.
	for _, ours := range slices.Backward(lcs.DiffLines(base, old)) {
		shift, collides := 0, false
		restored := old[ours.ReplStart:ours.ReplEnd]
		if ours.Start == ours.End && isBack(restored, old, words(current)) {
			continue
		}
		for _, t := range theirs {
			switch {
			case t.Start < ours.End && ours.Start < t.End:
				collides = true
			case t.End <= ours.Start:
				shift += (t.ReplEnd - t.ReplStart) - (t.End - t.Start)
			}
		}
		if collides {
			complete = false
			continue
		}
		now = slices.Replace(now, ours.Start+shift, ours.End+shift, restored...)
	}
	for i, word := range now {
		// Two words meet if each side took the space between them for its own.
		if i > 0 && isWord(now[i-1]) && isWord(word) {
			result = append(result, ' ')
		}
		result = append(result, word...)
	}
	return result, complete
}

// isBack reports whether words that the change removed are there as often as before: it was never
// made, or has been taken out already.
func isBack(removed, before, current []string) bool {
	surplus := map[string]int{}
	for _, word := range current {
		surplus[word]++
	}
	for _, word := range before {
		surplus[word]--
	}
	return !slices.ContainsFunc(removed, func(word string) bool { return isWord(word) && surplus[word] < 0 })
}

const separators = " \t\r\n\"',"

func isWord(s string) bool { return !strings.ContainsAny(s, separators) }

// words cuts text into words and single separators.
func words(data []byte) []string {
	var out []string
	for text := string(data); text != ""; {
		n := strings.IndexAny(text, separators)
		if n < 0 {
			n = len(text)
		}
		n = max(n, 1)
		out, text = append(out, text[:n]), text[n:]
	}
	return out
}
