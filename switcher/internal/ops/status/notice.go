package status

import (
	"context"
	"fmt"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/paths"
)

// PostNotice writes the current findings of status to the login notice, and returns them.
func (rep Reporter) PostNotice(ctx context.Context) []finding.Finding {
	r, err := Read(ctx, rep.Observer, nil)
	if err != nil {
		return nil
	}
	return rep.WriteNotice(r)
}

// HasNotice reports whether there is a login notice.
func (rep Reporter) HasNotice() bool { return rep.Observer.Roots.Exists(paths.Notice) }

// ReviseNotice updates or removes an existing login notice. It never creates one.
func (rep Reporter) ReviseNotice(ctx context.Context) {
	if rep.HasNotice() {
		rep.PostNotice(ctx)
	}
}

// WriteNotice writes the report's important findings to the login notice, and returns them. With none it removes the notice.
func (rep Reporter) WriteNotice(r Report) (said []finding.Finding) {
	var text strings.Builder
	for _, f := range r.Findings {
		if f.Severity != finding.Error && (f.ID == finding.APIUnreachable || f.ID == finding.Config && f.File == "") {
			continue
		}
		said = append(said, f)
		// Anyone can read the notice.
		fmt.Fprintf(&text, "kubelet-switch: %s\n", finding.Printable(f.Public()))
		if !f.IsPublic() {
			text.WriteString("  for details, run as root: kubelet-switch status\n")
		} else if f.Hint != "" {
			fmt.Fprintf(&text, "  %s\n", finding.Printable(f.Hint))
		}
	}
	// Without root these writes fail, and the timer updates the notice later.
	disk := rep.Observer.Disk()
	old, _ := disk.Read(paths.Notice)
	if said == nil {
		_ = disk.Remove(paths.Notice)
	} else if string(old) != text.String() {
		_ = disk.Write(paths.Notice, []byte(text.String()), 0o644)
	}
	return said
}
