package fix

import (
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
)

// Planned returns the finding for a fix that is not yet written.
func (f Fix) Planned() finding.Finding {
	if f.Removed == "" {
		return f.describe("would replace typographic quotes and dashes")
	}
	return f.describe("would remove it")
}

// Done returns the finding for a fix that was written.
func (f Fix) Done() finding.Finding {
	if f.Removed == "" {
		return f.describe("replaced typographic quotes and dashes")
	}
	return f.describe("removed it")
}

func (f Fix) describe(what string) finding.Finding {
	told := f.ID.Info(f.Message + "; --fix " + what).At(f.Source)
	if f.kubeadms {
		return told.As(finding.Warning).WithHint("kubeadm writes this file again from the ConfigMap kube-system/kubelet-config: remove it there too")
	}
	return told
}

// Remaining returns the causes that were not fixed, with their line numbers on disk. If --fix would help and was not
// given, the hint suggests command. If it was given, the hint says why it did not help.
func (r Result) Remaining(command string) []finding.Finding {
	var found []finding.Finding
	for _, c := range r.Causes {
		f := c.At(r.OnDisk(c.Source))
		why, left := r.left[c]
		switch {
		case c.Severity != finding.Error:
		case left && r.applied && c.File != "":
			f.Hint += "; --fix did not change it, since " + why
		case left || r.applied:
		case c.Kind == config.UnknownFlag:
			f.Hint = "remove it, or run: " + command
		default:
			f.Hint += "; or run: " + command
		}
		found = append(found, f)
	}
	return found
}

// DroppedLabels returns the keys that the fixes remove from --node-labels.
func (r Result) DroppedLabels() []string {
	var keys []string
	for _, f := range r.Fixes {
		if f.Kind == config.Label && f.Removed != "" {
			keys = append(keys, f.Name)
		}
	}
	return keys
}
