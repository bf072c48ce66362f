package status

import (
	"context"
	"fmt"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/paths"
)

// PostNotice has the message at login say what status says, and returns that.
func (rep Reporter) PostNotice(ctx context.Context) []finding.Finding {
	r, err := Read(ctx, rep.Observer, nil)
	if err != nil {
		return nil
	}
	return rep.WriteNotice(r)
}

// HasNotice reports whether there is a message at login.
func (rep Reporter) HasNotice() bool { return rep.Observer.Roots.Exists(paths.Notice) }

// ReviseNotice keeps a message that is there true, and posts no new one.
func (rep Reporter) ReviseNotice(ctx context.Context) {
	if rep.HasNotice() {
		rep.PostNotice(ctx)
	}
}

// WriteNotice returns the findings that are worth a message at login.
func (rep Reporter) WriteNotice(r Report) (said []finding.Finding) {
	var text strings.Builder
	for _, f := range r.Findings {
		if f.ID == finding.APIUnreachable || f.ID == finding.Config && f.Severity != finding.Error && f.File == "" {
			continue
		}
		said = append(said, f)
		// Anyone can read the notice.
		fmt.Fprintf(&text, "kubelet-switch: %s\n", Printable(f.Public()))
		if !f.IsPublic() {
			text.WriteString("  for details, run as root: kubelet-switch status\n")
		} else if f.Hint != "" {
			fmt.Fprintf(&text, "  %s\n", Printable(f.Hint))
		}
	}
	// Without root these fail, and the timer does it later.
	disk := rep.Observer.Disk()
	old, _ := disk.Read(paths.Notice)
	if said == nil {
		_ = disk.Remove(paths.Notice)
	} else if string(old) != text.String() {
		_ = disk.Write(paths.Notice, []byte(text.String()), 0o644)
	}
	return said
}
