package observe

import (
	"context"
	"slices"
	"sync"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/fix"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/rehearsal"
)

// Edits are contents that take the place of files, by path.
type Edits map[string][]byte

// Start is a start of a kubelet that a switch would make.
type Start struct {
	Minor kubever.Minor
	Edits Edits
	// Rehearse is false if the kubelet can't or need not be asked.
	Rehearse bool
	// Fix allows edits that take out what it rejects.
	Fix bool
}

// Rehearsed is a start, and what the kubelet said of it. Its Edits include the fixes.
type Rehearsed struct {
	Start
	Launch launch.Launch
	Fixed  []rehearsal.Cause
	Left   []Complaint
}

// Complaint is something that a kubelet said, and that was not fixed.
type Complaint struct {
	rehearsal.Cause
	Fixable bool
}

// Rehearse asks the target and the way back side by side. It adds each file that it would fix to n.Files.
func (o *Observer) Rehearse(ctx context.Context, n *Node, target, back Start) (ofTarget, ofBack Rehearsed) {
	var wg sync.WaitGroup
	wg.Go(func() { ofBack = o.rehearse(ctx, *n, back) })
	ofTarget = o.rehearse(ctx, *n, target)
	wg.Wait()
	for file := range ofTarget.Edits {
		o.readFile(n, file)
	}
	return ofTarget, ofBack
}

// rehearse goes on until it has fixed all that it may, since one fix can uncover another cause.
func (o *Observer) rehearse(ctx context.Context, n Node, start Start) Rehearsed {
	const maxRounds = 10
	r := Rehearsed{Start: start}
	input := fix.Input{Tree: paths.Overlay{Roots: o.Roots, Files: start.Edits}, Unit: n.Definition, ExtraArgs: o.Layout.SelectionFile()}
	input.GateDefaults = sync.OnceValue(func() map[string]bool {
		current, _ := n.Kubelets.Find(n.WayBack())
		return rehearsal.GateDefaults(ctx, current)
	})
	for round := 0; ; round++ {
		r.Edits, r.Launch, r.Left = input.Tree.Files, launch.Resolve(input.Tree, n.Definition), nil
		if !start.Rehearse {
			return r
		}
		fixedBefore := len(r.Fixed)
		for _, c := range o.causes(ctx, n, start.Minor, r.Launch) {
			tree, fixable := input.Tree, false
			if c.Severity == finding.Error && round < maxRounds {
				tree, fixable = fix.Mend(input, c)
			}
			if fixable && start.Fix {
				input.Tree, r.Fixed = tree, append(r.Fixed, c)
			} else {
				r.Left = append(r.Left, Complaint{c, fixable})
			}
		}
		if len(r.Fixed) == fixedBefore {
			return r
		}
	}
}

func (o *Observer) causes(ctx context.Context, n Node, minor kubever.Minor, l launch.Launch) []rehearsal.Cause {
	k, _ := n.Kubelets.Find(minor)
	// A configuration that can't be read is reported already, and more exactly.
	return slices.DeleteFunc(rehearsal.Rehearse(ctx, o.Run, k, l), func(c rehearsal.Cause) bool {
		return len(l.Problems) > 0 && c.ID == finding.Config && c.File == ""
	})
}
