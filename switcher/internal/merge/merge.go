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
		for _, t := range theirs {
			switch {
			case t.Start < ours.End && ours.Start < t.End:
				collides = true
			case t.Start == t.End && t.Start == ours.Start && ours.Start == ours.End:
				// Both insert at one place: keep both, unless theirs already has ours.
				collides = collides || strings.Contains(strings.Join(words(current)[t.ReplStart:t.ReplEnd], ""), strings.TrimSpace(strings.Join(restored, "")))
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
	return []byte(strings.Join(now, "")), complete
}

// words cuts text into words and single separators.
func words(data []byte) []string {
	var out []string
	for text := string(data); text != ""; {
		n := strings.IndexAny(text, " \t\r\n\"',")
		if n < 0 {
			n = len(text)
		}
		n = max(n, 1)
		out, text = append(out, text[:n]), text[n:]
	}
	return out
}
