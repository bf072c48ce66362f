package switcher

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/fix"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/rehearsal"
)

// rehearsed is what a kubelet said of a tree.
type rehearsed struct {
	tree          paths.Overlay
	findings      []Finding
	droppedLabels []string
}

func causes(ctx context.Context, n node, minor Minor, tree paths.Overlay) []rehearsal.Cause {
	k, _ := n.Kubelets.Find(minor)
	l := launch.Resolve(tree, n.unit)
	// A configuration that can't be read is reported already, and more exactly.
	return slices.DeleteFunc(rehearsal.Rehearse(ctx, rehearsal.Sandboxed, k, l), func(c rehearsal.Cause) bool {
		return len(l.Problems) > 0 && c.ID == finding.Config && c.File == ""
	})
}

func rehearseAsIs(ctx context.Context, n node, minor Minor, tree paths.Overlay) rehearsed {
	return rehearsed{tree: tree, findings: rehearsal.Findings(causes(ctx, n, minor, tree))}
}

// rehearse mends what --fix may, and rehearses the result. Without --fix it says where that would help.
func (m *machine) rehearse(ctx context.Context, n node, target Minor, tree paths.Overlay) rehearsed {
	const maxRounds = 10 // one mend can uncover another cause
	r := rehearsed{tree: tree}
	defaults := sync.OnceValue(func() map[string]bool {
		current, _ := n.Kubelets.Find(n.WayBack())
		return rehearsal.GateDefaults(ctx, current)
	})
	for round := 0; ; round++ {
		found, again := causes(ctx, n, target, r.tree), false
		for i, c := range found {
			if c.Severity != finding.Error || round == maxRounds {
				continue
			}
			mended, ok := fix.Mend(fix.Node{Tree: r.tree, Unit: n.unit, GateDefaults: defaults}, c)
			switch {
			case ok && m.Fix:
				r.tree, again = mended, true
				r.findings = append(r.findings, mendedFinding(c))
				if c.Kind == rehearsal.Label {
					r.droppedLabels = append(r.droppedLabels, c.Name)
				}
			case ok && c.Kind == rehearsal.UnknownFlag:
				found[i].Hint = fmt.Sprintf("remove it, or run: kubelet-switch use %s --fix", target)
			case ok:
				found[i].Hint += fmt.Sprintf("; or run: kubelet-switch use %s --fix", target)
			}
		}
		if !again {
			r.findings = append(r.findings, rehearsal.Findings(found)...)
			return r
		}
	}
}

func mendedFinding(c rehearsal.Cause) Finding {
	f := c.ID.Info(c.Message + "; --fix mends that").At(c.Source)
	if c.File == paths.KubeletConfig {
		return f.As(finding.Warning).WithHint("kubeadm writes this file again from the ConfigMap kube-system/kubelet-config: mend that too")
	}
	return f
}

// fingerprint changes with the binary, its arguments or its configuration. It holds no inode, so that it
// is the same in every OS snapshot.
func fingerprint(n node, target Minor, l launch.Launch) string {
	k, _ := n.Kubelets.Find(target)
	return digest(l, append(launch.Texts(l.Args), fmt.Sprint(k.Version, k.ID.Size, k.Modified.UnixNano())))
}

// digest sums a kubelet's configuration, and some words.
func digest(l launch.Launch, words []string) string {
	for _, c := range l.Configs {
		words = append(words, string(c.Data))
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", words))
	return hex.EncodeToString(sum[:])
}
