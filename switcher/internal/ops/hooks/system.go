package hooks

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/version"
)

// SystemUpdate applies the policy if any tool has changed the distribution's single kubelet since the last call. It
// doesn't wait for the switch, and returns a line for the tool's output.
func (g Runner) SystemUpdate(ctx context.Context) (string, error) {
	if g.Policy == policy.Off || g.Observer.Layout.Watchers() == nil {
		return "", nil
	}
	n, err := g.look()
	if err != nil || !n.Control.Pins {
		return "", err
	}
	n.Kubelets.Remember(g.Observer.Roots)
	if !g.NoteSystem(n) {
		return "", nil
	}
	t := policy.Transaction{Policy: g.Policy, Before: g.packaged(), LastSwitch: lastSwitch(g.Store.Peek())}
	t.Before.Kubelets = nil
	next := "The node stays on kubelet " + n.Selection().String()
	if g.Policy == policy.Follow {
		next = "The node follows if the checks pass"
	}
	now := cmp.Or(n.System.Version, "gone, or can't run")
	if n.System.Silent {
		now = "another kubelet, whose version is not known yet"
	}
	return fmt.Sprintf("kubelet-switch: %s is now %s. %s. See: kubelet-switch status", n.Layout.Path(n.Selected), now, next), g.HandOver(ctx, t)
}

// distributed returns the minor versions that the distribution has installed.
func distributed(n facts.Node) []version.Minor {
	return slices.DeleteFunc(slices.Clone(n.Kubelets), func(k binaries.Kubelet) bool { return k.Source == binaries.FromStore }).Minors()
}
