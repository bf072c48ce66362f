package plan

import (
	"fmt"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/observe"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/rehearsal"
)

// complaints words what a kubelet said in its rehearsal: what --fix takes out, and where that would help.
func complaints(r observe.Rehearsed) []finding.Finding {
	var found []finding.Finding
	for _, c := range r.Fixed {
		f := c.ID.Info(c.Message + "; --fix takes care of that").At(c.Source)
		if c.File == paths.KubeletConfig {
			f = f.As(finding.Warning).WithHint("kubeadm writes this file again from the ConfigMap kube-system/kubelet-config: fix that too")
		}
		found = append(found, f)
	}
	for _, c := range r.Left {
		switch {
		case c.Fixable && c.Kind == rehearsal.UnknownFlag:
			c.Hint = fmt.Sprintf("remove it, or run: kubelet-switch use %s --fix", r.Minor)
		case c.Fixable:
			c.Hint += fmt.Sprintf("; or run: kubelet-switch use %s --fix", r.Minor)
		}
		found = append(found, c.Finding)
	}
	return found
}

func droppedLabels(r observe.Rehearsed) []string {
	var labels []string
	for _, c := range r.Fixed {
		if c.Kind == rehearsal.Label {
			labels = append(labels, c.Name)
		}
	}
	return labels
}
