package switcher

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"kubelet-switch/switcher/internal/checks"
	"kubelet-switch/switcher/internal/files"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/merge"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/sysconfig"
)

// planFiles adds the selection to the plan's tree, and lists each file that a switch or its undo writes.
func (m *machine) planFiles(p *plan) {
	n := p.node
	// A spelling that only the shell loader trips over is mended once it may be why the kubelet is down.
	tree, err := m.selecting(p.tree, p.Target, n, n.Down())
	if err != nil {
		p.add(sysconfigFinding(err))
		return
	}
	if way := n.WayBack(); !way.IsZero() {
		if back, err := m.selecting(p.back, way, n, false); err == nil {
			p.back = back
		}
	}
	p.tree, p.changes = tree, m.changes(tree, p.back)
	for _, c := range p.changes {
		if !files.Same(c.Before, c.After) {
			p.Changed = true
			p.Diff += udiff.Unified(c.Path, c.Path, string(c.Before), string(c.After))
		}
	}
}

func (m *machine) content(tree paths.Overlay, file string) ([]byte, error) {
	if data, ok := tree.Files[file]; ok {
		return data, nil
	}
	return m.disk.Read(file)
}

// selecting returns a tree that selects minor. One that does already is written again only with rewrite.
func (m *machine) selecting(tree paths.Overlay, minor Minor, n node, rewrite bool) (paths.Overlay, error) {
	data, err := m.content(tree, paths.Sysconfig)
	if err != nil {
		return tree, err
	}
	if now, _ := sysconfig.Selected(data, launch.Resolve(tree, n.unit).LookupEnv); now == minor && !rewrite {
		return tree, nil
	}
	out := paths.Overlay{Roots: tree.Roots, Files: map[string][]byte{}}
	maps.Copy(out.Files, tree.Files)
	out.Files[paths.Sysconfig], err = sysconfig.Set(data, minor)
	return out, err
}

// changes puts the selection last: until then, a restart by anyone else still starts the old kubelet.
func (m *machine) changes(after, undo paths.Overlay) []state.Change {
	names := slices.AppendSeq(slices.Collect(maps.Keys(after.Files)), maps.Keys(undo.Files))
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == paths.Sysconfig })
	var changes []state.Change
	for _, name := range append(names, paths.Sysconfig) {
		// Each has just been read. Should one fail now, Apply finds that it is not as it was.
		c := state.Change{Path: name}
		c.Before, _ = m.disk.Read(name)
		c.After, _ = m.content(after, name)
		c.Undo, _ = m.content(undo, name)
		changes = append(changes, c)
	}
	return changes
}

// reversed returns the tree without a past switch's changes, and the files where later edits kept some in.
func (m *machine) reversed(r *state.Record) (tree paths.Overlay, partly []string) {
	tree = paths.Overlay{Roots: m.roots, Files: map[string][]byte{}}
	for _, c := range r.Changes {
		now, _ := m.disk.Read(c.Path)
		if now == nil || c.Undo == nil {
			continue
		}
		before, complete := merge.Revert(c.Undo, c.After, now)
		if tree.Files[c.Path] = append([]byte{}, before...); !complete && r.Fixed {
			partly = append(partly, c.Path)
		}
	}
	return tree, partly
}

// wayBackTree also takes back the fixes of a selection that has not yet been started: they were made for it.
func (m *machine) wayBackTree(n node, target Minor) paths.Overlay {
	if r := n.State.Reversible; r != nil && r.Fixed && r.Outcome == Selected && r.To == target && r.From == n.WayBack() && n.State.Proven.Minor != target {
		tree, _ := m.reversed(r)
		return tree
	}
	return paths.Overlay{Roots: m.roots}
}

// planRollback returns the kubelet from before the last switch, and takes that switch's fixes back.
func (m *machine) planRollback(p *plan) Minor {
	r := p.node.State.Reversible
	if r == nil {
		p.add(finding.Rollback.Error("there is no switch to reverse").WithHint("name the kubelet: kubelet-switch use VERSION"))
		return Minor{}
	}
	if r.Fixed {
		var partly []string
		p.tree, partly = m.reversed(r)
		for _, file := range partly {
			p.add(finding.Rollback.Warning("the last switch's change to this file has been edited since, so some of it stays").At(finding.Source{File: file}))
		}
	}
	return r.From
}

// workload is a digest of the pods and the configuration, on which the checkpoints rest.
func (m *machine) workload(l launch.Launch) string {
	pods, _ := m.roots.List(path.Join(kubeletDir(l), "pods"))
	return digest(l, pods)
}

// planOldCheckpoints gives the older kubelet its own checkpoints again, while they still tell the truth.
func (m *machine) planOldCheckpoints(p *plan) {
	old, now := p.node.State.Reversible.Checkpoints, p.node.Checkpoints
	if !p.Restart {
		return
	}
	same := !m.Drain && old.Workload == m.workload(p.launch)
	for _, file := range slices.Sorted(maps.Keys(old.Saved)) {
		switch data := old.Saved[file]; {
		case now[file] == nil || files.Same(now[file], data):
		case same:
			if p.checkpoints.Replace == nil {
				p.checkpoints.Replace = map[string][]byte{}
			}
			p.checkpoints.Replace[file] = data
			p.add(finding.Checkpoint.Info(fmt.Sprintf("kubelet %s gets its own copy of this checkpoint back", p.Target)).At(finding.Source{File: file}))
		case strings.HasSuffix(file, "_manager_state") && (!m.Drain || !m.Fix):
			p.add(finding.Checkpoint.Warning(fmt.Sprintf("the pods have changed since the last switch, so kubelet %s must start on this newer checkpoint", p.Target)).
				At(finding.Source{File: file}).WithHint("if it can't, the rollback is undone; then add --drain --fix"))
		}
	}
}

// planCheckpoints sets aside those that no kubelet can start on, if --drain --fix allow it.
func (m *machine) planCheckpoints(p *plan) {
	c := &p.checkpoints
	c.Dir, c.SetAside = kubeletDir(p.launch), m.Drain && m.Fix
	for _, f := range checks.StaleCheckpoints(p.node.Node, p.launch) {
		if c.Replace[f.File] != nil {
			continue
		}
		if c.SetAside && p.NoRestart == "" {
			if c.Replace == nil {
				c.Replace = map[string][]byte{}
			}
			c.Replace[f.File], f = nil, f.As(finding.Warning).WithHint("--fix sets it aside")
		}
		p.add(f)
	}
}
