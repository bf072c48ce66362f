// Package fix corrects a kubelet's arguments and configuration where the correction is unambiguous. It removes only
// what the target has rejected, by exact name, and keeps the rest byte for byte. No file grows, and nothing is
// written: the result is an overlay.
package fix

import (
	"maps"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/sys/paths"
)

// Input is what fixes are computed from.
type Input struct {
	Tree paths.Overlay
	Unit launch.Unit
	// GateDefault asks the current kubelet for a gate's default. It is called only if a gate was rejected.
	GateDefault config.GateDefault
	// Rehearse runs the target's config rehearsal.
	Rehearse func(launch.Launch) config.Outcome
}

// Fix is a cause that was fixed.
type Fix struct {
	config.Cause
	// Removed is what was cut, such as --container-runtime=remote. It is empty if only punctuation was corrected.
	Removed string
	// kubeadms means that the file is the configuration that kubeadm writes.
	kubeadms bool
}

// String says what was done, and where.
func (f Fix) String() string {
	if f.Removed == "" {
		return "replaced typographic quotes and dashes (" + f.Source.String() + ")"
	}
	return "removed " + f.Removed + " (" + f.Source.String() + ")"
}

// Result is a tree of files, and the outcome of the target's rehearsal on it.
type Result struct {
	Tree   paths.Overlay
	Launch launch.Launch
	// Fixes are already applied in Tree. Their line numbers are those on disk; convert any other with OnDisk.
	Fixes []Fix
	config.Outcome
	applied bool
	// left says, for each error among the causes, why it can't be fixed. An error that is not listed can be fixed.
	left map[config.Cause]string
	// lines holds, for each edit of a file, the number that each line had before that edit.
	lines map[string][][]int
}

// OnDisk converts a position in Tree to the position in the file on disk.
func (r Result) OnDisk(s finding.Source) finding.Source {
	edits := r.lines[s.File]
	for i := len(edits) - 1; i >= 0; i-- {
		if s.Line > 0 && s.Line <= len(edits[i]) {
			s.Line = edits[i][s.Line-1]
		}
	}
	return s
}

// Look rehearses the tree without changing it, and records which errors Apply could not fix.
func Look(n Input) Result {
	r := Result{Tree: n.Tree, Launch: launch.Resolve(n.Tree, n.Unit)}
	r.Outcome = n.Rehearse(r.Launch)
	r.left = r.try(n).left
	return r
}

// Apply makes every fix that is safe, and rehearses the result.
func Apply(n Input) Result {
	const maxRounds = 10 // one fix can uncover another cause
	r := Result{Tree: n.Tree, Launch: launch.Resolve(n.Tree, n.Unit), applied: true}
	for round := 1; ; round++ {
		r.Outcome = n.Rehearse(r.Launch)
		e := r.try(n)
		r.left = e.left
		if len(e.fixes) == 0 {
			return r
		}
		if round > maxRounds {
			for _, f := range e.fixes {
				r.left[f.Cause] = "there is too much to fix at once"
			}
			return r
		}
		for _, f := range e.fixes {
			f.Source = r.OnDisk(f.Source)
			r.Fixes = append(r.Fixes, f)
		}
		r.Tree, r.Launch, r.lines = e.Tree, e.launch, e.lines
	}
}

func (r Result) try(n Input) *editor {
	n.Tree = r.Tree
	e := &editor{Input: n, launch: r.Launch, left: map[config.Cause]string{}, lines: map[string][][]int{}}
	maps.Copy(e.lines, r.lines)
	e.fixAll(r.Causes)
	return e
}
