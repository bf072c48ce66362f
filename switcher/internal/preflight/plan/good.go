package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// fileFaults are the ids of the faults that restoring other files could fix.
var fileFaults = []finding.ID{finding.Flag, finding.FeatureGate, finding.Config, finding.Label, finding.Reserved, finding.Cgroup, finding.Start}

// LastGoodChanges returns the changes that restore the selected kubelet's last good files, or else the node's newest
// last good files. It returns none if those are already in place.
func LastGoodChanges(n facts.Node) []state.Change { return lastGoodChangesOf(n, n.Selected) }

func lastGoodChangesOf(n facts.Node, minor version.Minor) []state.Change {
	return restoringLastGood(n, lastGoodOf(n, minor))
}

func lastGoodOf(n facts.Node, minor version.Minor) facts.Good {
	good, found := n.GoodFor(minor)
	if !found && len(n.Good) > 0 {
		return n.Good[len(n.Good)-1]
	}
	return good
}

// onLastGood makes the target start with the selected kubelet's last good files.
func (c Choice) onLastGood(n facts.Node) Choice {
	good := lastGoodOf(n, n.Selected)
	c.Target.Edits, c.lastGood = good.Edits, restoringLastGood(n, good)
	switch {
	case good.Edits == nil:
		c.findings = append(c.findings, finding.Rollback.Error(cmp.Or(n.GoodUnknown, "no last good configuration is kept for this node")).
			WithHint("correct the files by hand, and run: kubelet-switch restart"))
	case c.lastGood == nil:
		c.findings = append(c.findings, finding.Config.Info("the files are the same as in the last good configuration").Plain())
	}
	return c
}

// LastGoodHint is the advice for a kubelet that an edit has stopped.
const LastGoodHint = "restore the last good configuration: kubelet-switch restart --last-good"

// offerLastGood adds LastGoodHint to each fault of the files, if the kubelet is down and they were edited.
func (d *draft) offerLastGood() {
	if !d.node.Down() || d.node.AtStart || LastGoodChanges(d.node) == nil {
		return
	}
	for i, f := range d.Findings {
		if f.Severity == finding.Error && slices.Contains(fileFaults, f.ID) {
			d.Findings[i].Hint = strings.TrimPrefix(f.Hint+"; or "+LastGoodHint, "; or ")
		}
	}
}

func restoringLastGood(n facts.Node, good facts.Good) []state.Change {
	restored, _ := selecting(n, good.Edits, n.Selection(), false)
	if good.Edits == nil || restored == nil {
		return nil
	}
	var list []state.Change
	for _, c := range changes(n, restored, nil) {
		if edits.Same(c.Before, c.After) {
			continue
		}
		c.Mode = cmp.Or(good.Files[c.Path].Mode, 0o600)
		if c.Before != nil {
			// The name includes a hash of the content, so that a later copy does not overwrite this one.
			sum := sha256.Sum256(c.Before)
			c.SaveAs = fmt.Sprintf("%s/%s.%x", paths.SavedEdits, path.Base(c.Path), sum[:4])
		}
		list = append(list, c)
	}
	return list
}

// FileFault returns a plan's first fault, ignored or not, that restoring other files could fix, or the zero Finding.
func FileFault(p Plan) finding.Finding {
	for _, f := range p.Findings {
		if (f.Severity == finding.Error || f.Ignored) && slices.Contains(fileFaults, f.ID) {
			return f
		}
	}
	return finding.Finding{}
}

// RejectsFiles reports whether a plan has a FileFault.
func RejectsFiles(p Plan) bool { return FileFault(p).ID != "" }

// WithLastGood returns the same rollback, but with its target's last good files. It returns false if c is not a
// rollback, or if no file would change.
func WithLastGood(n facts.Node, c Choice) (Choice, bool) {
	good, _ := n.GoodFor(c.Target.Minor)
	c.Target.Edits, c.lastGood = good.Edits, restoringLastGood(n, good)
	return c, c.rollback && len(c.lastGood) > 0
}

// keepAside makes a switch save a copy of each file that it replaces with the last good version.
func (d *draft) keepAside(c Choice) {
	for _, good := range c.lastGood {
		i := slices.IndexFunc(d.changes, func(c state.Change) bool { return c.Path == good.Path })
		if i < 0 {
			continue
		}
		d.changes[i].SaveAs, d.changes[i].Mode = good.SaveAs, good.Mode
		planned := finding.Config.Warning(fmt.Sprintf("kubelet %s can't start with the current files, so the last good version of this file would be restored", d.Target)).
			At(finding.Source{File: good.Path}).WithHint("your edited file would be saved in " + paths.SavedEdits)
		done := good.RestoredFinding(d.Target)
		if !c.rollback { // the operator has asked for it
			planned = planned.As(finding.Info)
			planned.Message, done = "the last good version of this file would be restored", finding.Config.Info(good.Restored().String()).At(planned.Source)
		}
		d.addPlanned(planned, done)
	}
}

// Unapplied suggests the restart command if the running kubelet may not have read an edit.
func Unapplied(n facts.Node) []finding.Finding {
	switch {
	case !n.Runs(n.Selected):
	case n.Edited:
		return []finding.Finding{finding.Config.Info("the kubelet's settings have changed since it started").
			WithHint("to apply them, with all checks and an undo: kubelet-switch restart")}
	case n.MayBeEdited:
		return []finding.Finding{finding.Config.Info("the kubelet's settings differ from the last good configuration, and kubelet-switch did not see it start on them").
			WithHint("to verify them and keep them as the last good configuration: kubelet-switch restart")}
	}
	return nil
}

// restoreLastGood reports what an undo does if the old kubelet can't start with the current files. faults are the
// reasons why it can't.
func (d *draft) restoreLastGood(faults []finding.Finding) []finding.Finding {
	n, back := d.node, d.node.RollbackTarget()
	cures := lastGoodChangesOf(n, back.Minor)
	first, doomed := finding.FirstError(faults)
	incurable := func(f finding.Finding) bool {
		return f.Severity == finding.Error && !slices.ContainsFunc(cures, func(c state.Change) bool { return c.Path == f.File })
	}
	switch {
	case doomed && back != d.target.Build() && !slices.ContainsFunc(faults, incurable):
		return []finding.Finding{finding.Rollback.Info(fmt.Sprintf("an undo would restore the last good configuration of kubelet %s, since %s", back, first.Summary()))}
	case n.Edited && d.Restart && !doomed && len(n.Good) == 0:
		message := "no last good configuration is kept, so an undo can't revert the edits made since the kubelet started"
		return append(RollbackTarget(n, d.target.Build(), faults), finding.Rollback.Warning(message).Plain())
	}
	return RollbackTarget(n, d.target.Build(), faults)
}
