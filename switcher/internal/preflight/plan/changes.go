package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"

	"kubelet-switch/switcher/internal/record/state"
)

// planFiles lists each file that a switch or its undo writes.
func (d *draft) planFiles() {
	n := d.node
	// If the kubelet is down, rewrite the selection: the cause may be a spelling that only the shell loader can't read.
	after, why := selecting(n, d.target.Edits, d.target.Build(), n.Down())
	if after == nil {
		d.add(why)
		return
	}
	undo := d.back.Edits
	if back := n.RollbackTarget(); !back.IsZero() {
		if selected, _ := selecting(n, undo, back, false); selected != nil {
			undo = selected
		}
	}
	d.changes = changes(n, after, undo)
	for _, c := range d.changes {
		if len(c.After) > paths.MaxFile {
			d.add(finding.Config.Error("the switch would make this file " + paths.ErrTooLarge.Error() + ", and then it could not be read").At(finding.Source{File: c.Path}).WithHint("shorten it"))
		}
		if !edits.Same(c.Before, c.After) {
			d.Changed = true
			d.Diff += changedLines(c)
		}
	}
}

// changedLines returns a unified diff with no context, since the lines around an edit may hold credentials.
func changedLines(c state.Change) string {
	before := string(c.Before)
	diff, _ := udiff.ToUnified(c.Path, c.Path, before, udiff.Lines(before, string(c.After)), 0) // fails only on invalid edits
	return diff
}

// Selection returns the single change that selects a kubelet, or nil and a finding that says why not.
func Selection(n facts.Node, target version.Build) (*state.Change, finding.Finding) {
	after, why := selecting(n, nil, target, false)
	if after == nil {
		return nil, why
	}
	return &changes(n, after, nil)[0], why
}

func content(n facts.Node, edits facts.Edits, file string) []byte {
	if data, edited := edits[file]; edited {
		return data
	}
	return n.Files[file]
}

// selecting adds the selection of a build to edits, or returns nil and the reason. A file that already selects the
// build is written again only if rewrite is set.
func selecting(n facts.Node, edits facts.Edits, b version.Build, rewrite bool) (facts.Edits, finding.Finding) {
	if n.SelectionErr != nil {
		return nil, distro.Unreadable(n.Layout, n.SelectionErr)
	}
	file := n.Layout.SelectionFile()
	out := facts.Edits{}
	maps.Copy(out, edits)
	selected, _ := n.Layout.Selects(content(n, edits, file), n.Launch.LookupEnv)
	if !n.Control.Pins {
		selected.Pin = ""
	}
	if n.Control.Own || selected == b && !rewrite {
		return out, finding.Finding{}
	}
	data, why := n.Layout.Select(content(n, edits, file), b)
	if data == nil {
		return nil, why
	}
	out[file] = data
	return out, finding.Finding{}
}

// changes puts the selection file last, so that a restart by anyone else before then still starts the old kubelet.
func changes(n facts.Node, after, undo facts.Edits) []state.Change {
	selection := n.Layout.SelectionFile()
	names := slices.AppendSeq(slices.Collect(maps.Keys(after)), maps.Keys(undo))
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == selection })
	var list []state.Change
	for _, name := range append(names, selection) {
		list = append(list, state.Change{Path: name, Before: n.Files[name], After: content(n, after, name), Undo: content(n, undo, name)})
	}
	return list
}

// reversed returns the edits that revert a past switch, and a warning for each change that later edits prevent reverting.
func reversed(n facts.Node, r *state.Record) (restored facts.Edits, found []finding.Finding) {
	restored = facts.Edits{}
	for _, c := range r.Changes {
		now := n.Files[c.Path]
		if now == nil && !edits.Same(c.After, c.Undo) {
			found = append(found, finding.Rollback.Warning("the last switch's change can't be reverted: this file is gone, or can't be read").At(finding.Source{File: c.Path}))
		}
		if now == nil || c.Undo == nil {
			continue
		}
		before, left := edits.Revert(c.Path, c.Undo, c.After, now)
		restored[c.Path] = append([]byte{}, before...)
		for _, why := range left {
			found = append(found, finding.Rollback.Warning(why).At(finding.Source{File: c.Path}))
		}
	}
	return restored, found
}

// rollbackEdits returns the edits that revert the fixes of a selection that has not been started yet, since those
// fixes were made for the selected kubelet.
func rollbackEdits(n facts.Node, target version.Build) facts.Edits {
	r := n.State.Reversible
	if r == nil || !r.Fixed || r.Outcome != state.Selected || r.Target() != target || r.From != n.RollbackTarget().Minor || n.VerifiedBuild() == target {
		return nil
	}
	edits, _ := reversed(n, r)
	return edits
}

// lastSwitchReversed returns the kubelet from before the last switch, and the edits that revert that switch's fixes.
func lastSwitchReversed(n facts.Node, unattended bool) (target version.Build, edits facts.Edits, found []finding.Finding) {
	r := n.State.Reversible
	if r == nil {
		return target, nil, []finding.Finding{finding.Rollback.Error("there is no switch to reverse").Plain().WithHint("name the kubelet: kubelet-switch use VERSION")}
	}
	target = r.Origin()
	if kept := version.Pinned(r.FromVersion); !n.Kubelets.Has(target) && n.Kubelets.Has(kept) && n.Control.Pins {
		target = kept
	}
	if r.Fixed {
		edits, found = reversed(n, r)
	}
	if r.Trigger == state.RollbackTrigger {
		f := finding.Rollback.Warning(fmt.Sprintf("the last switch was a rollback itself, so this rollback would move forward again, to %s", target)).Plain()
		if unattended {
			f = f.As(finding.Error).WithHint("if you intend that, run: kubelet-switch use " + target.String())
		}
		found = append(found, f)
	}
	return target, edits, found
}
