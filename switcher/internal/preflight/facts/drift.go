package facts

import (
	"context"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
)

// Inputs returns the files that the kubelet's settings come from. An entry may be a pattern, or a missing file. The
// selection file is included only if the unit reads it.
func Inputs(n Node) (inputs []string) {
	for _, file := range n.Definition.EnvFiles {
		inputs = append(inputs, file.Path)
	}
	for _, c := range n.Launch.Configs {
		inputs = append(inputs, c.Path)
	}
	return inputs
}

// Drift rehearses the selected kubelet's next start if that may differ from the running kubelet's start, and
// otherwise returns nil. Call ReadGood on n first.
func (o *Observer) Drift(ctx context.Context, n *Node) *Rehearsed {
	if !n.Joined || n.Unit.State != service.Running || n.Unit.Process.PID == 0 || !n.Kubelets.Usable(n.Selected) || !changedSinceStart(*n) {
		return nil
	}
	o.AfterReload(n) // the next boot uses the files on disk
	o.askHost(ctx, n)
	return new(o.rehearse(ctx, *n, Start{Minor: n.Selected, Pin: n.Pin, Rehearse: n.Control.Own || n.Program.Kind != launch.Wrapper}))
}

func changedSinceStart(n Node) bool {
	return n.StaleUnit || len(n.Launch.Problems) > 0 || !n.Runs(n.Selected) || n.Edited || n.MayBeEdited || n.touched
}
