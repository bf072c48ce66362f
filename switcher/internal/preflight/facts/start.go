package facts

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/state"
)

// NextStart reads what a launch starts with.
func (o *Observer) NextStart(l launch.Launch) state.Start {
	return state.Start{Member: o.member(l.Path("kubeconfig", "", ""), l.KubeletDir()), Files: o.readStartFiles(l)}
}

// readStartFiles is nil if one can't be read.
func (o *Observer) readStartFiles(l launch.Launch) map[string]state.File {
	files := map[string]state.File{}
	for _, file := range startFiles(l) {
		data, readErr := o.Roots.Read(file)
		info, statErr := o.Roots.Stat(file)
		if readErr != nil || statErr != nil {
			return nil
		}
		files[file] = state.File{Data: data, Mode: info.Mode().Perm()}
	}
	return files
}

// compareWithStart finds out whether the running kubelet has read the files as they are now. It goes by their content
// where that was noted at its start. For a kubelet that someone else started, their times can show only that it has not.
func (o *Observer) compareWithStart(n Node, c *Configuration) {
	c.start = state.Store{Roots: o.Roots}.Start(n.Unit.Invocation)
	if c.start.Files != nil {
		_, then := o.restoringLastGood(n, c.start.Files)
		c.touched = !maps.EqualFunc(c.start.Files, o.readStartFiles(n.Launch), func(a, b state.File) bool { return bytes.Equal(a.Data, b.Data) })
		c.Edited = !sameArguments(n) || len(differences(n, then)) > 0
	} else {
		c.touched = o.touchedSinceStart(n)
		c.Edited = !sameArguments(n) || c.touched && (len(c.Good) == 0 || len(c.Differences) > 0)
		// Its arguments can be read from the process, and have been.
		c.MayBeEdited = !c.Edited && slices.ContainsFunc(c.Differences, func(d launch.Difference) bool { return !d.IsFlag() })
	}
	if !c.Edited && !c.MayBeEdited && n.Unit.Process.Stable {
		c.Differences = nil
	}
}

// StartedWith returns the files that the running kubelet started with. It is false if those are not known.
// justBooted means that nobody has had the time to edit them and to hide that from their times.
func (o *Observer) StartedWith(n Node, justBooted bool) (state.Good, bool) {
	now := o.NextStart(n.Launch)
	g := state.Good{Minor: n.Running(), Time: n.Now.UTC().Truncate(time.Second), Files: now.Files, Member: now.Member}
	// This comes second, so that it covers an edit while the files were read.
	o.ReadGood(&n)
	if n.start.Files != nil {
		// Files from before a reset are of no use. Files that are still there are, whatever has become of the node.
		g.Files = n.start.Files
		return g, !g.Minor.IsZero() && (!n.touched || n.start.Member == now.Member)
	}
	untouched := !n.touched && !n.Edited && (justBooted || !n.MayBeEdited)
	return g, untouched && g.Files != nil && !g.Minor.IsZero() && len(n.Launch.Problems) == 0
}

func sameArguments(n Node) bool {
	return slices.Equal(n.Unit.Process.Args, launch.Texts(n.Launch.Args))
}

// touchedSinceStart also looks at each link and folder on the way to a file, since another may have taken its place.
func (o *Observer) touchedSinceStart(n Node) bool {
	// A drop-in that is gone shows in its folder.
	for _, file := range slices.Concat(Inputs(n), n.Launch.EnvFiles, []string{n.Launch.Path("config-dir", "", "")}) {
		target, _ := o.Roots.Stat(file)
		for _, entry := range o.Roots.Trail(file) {
			changed := binaries.IDOf(entry).Ctime
			// A new entry in a folder sets both of its times, and a rename of the folder only one.
			onlyEntries := entry.IsDir() && !os.SameFile(entry, target) && changed == entry.ModTime().UnixNano()
			if changed >= n.Unit.Process.Started.UnixNano() && !onlyEntries {
				return true
			}
		}
	}
	return false
}
