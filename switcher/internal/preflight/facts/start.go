package facts

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/record/state"
)

// NextStart reads the files that a launch would start with.
func (o *Observer) NextStart(l launch.Launch) state.Start {
	return state.Start{Membership: o.membership(l.Path("kubeconfig", "", ""), l.KubeletDir()), Files: o.readStartFiles(l)}
}

// readStartFiles returns nil if any file can't be read.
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

// compareWithStart finds out whether the running kubelet has read the current files. It compares contents if they
// were recorded at its start. Otherwise it uses timestamps, which can only show that the kubelet has not read them.
func (o *Observer) compareWithStart(n Node, c *Configuration) {
	c.start = state.Store{Roots: o.Roots}.Start(n.Unit.Invocation)
	if c.start.Files != nil {
		_, then := o.restoringLastGood(n, c.start.Files)
		c.touched = !maps.EqualFunc(c.start.Files, o.readStartFiles(n.Launch), func(a, b state.File) bool { return bytes.Equal(a.Data, b.Data) })
		c.Edited = !sameArguments(n) || len(differences(n, then)) > 0
	} else {
		c.touched = o.touchedSinceStart(n)
		c.Edited = !sameArguments(n) || c.touched && (len(c.Good) == 0 || len(c.Differences) > 0)
		// Flags are left out: sameArguments has already compared them with those of the process.
		c.MayBeEdited = !c.Edited && slices.ContainsFunc(c.Differences, func(d launch.Difference) bool { return !d.IsFlag() })
	}
	if !c.Edited && !c.MayBeEdited && n.Unit.Process.Stable {
		c.Differences = nil
	}
}

// StartedWith returns the files that the running kubelet started with, or false if they are unknown. justBooted means
// that the timestamps can be trusted: nobody has had time to make an edit that they don't show.
func (o *Observer) StartedWith(n Node, justBooted bool) (state.Good, bool) {
	now := o.NextStart(n.Launch)
	g := state.Good{Minor: n.Running(), Time: n.Now.UTC().Truncate(time.Second), Files: now.Files, Membership: now.Membership}
	// This comes second, so that it detects an edit made while the files were read.
	o.ReadGood(&n)
	if n.start.Files != nil {
		// Files from before a reset of the node are useless. Files that are unchanged on disk are valid even after a reset.
		g.Files = n.start.Files
		return g, !g.Minor.IsZero() && (!n.touched || n.start.Membership == now.Membership)
	}
	untouched := !n.touched && !n.Edited && (justBooted || !n.MayBeEdited)
	return g, untouched && g.Files != nil && !g.Minor.IsZero() && len(n.Launch.Problems) == 0
}

func sameArguments(n Node) bool {
	return slices.Equal(n.Unit.Process.Args, launch.Texts(n.Launch.Args))
}

// touchedSinceStart also checks each link and folder on the path to a file, since any of them may have been replaced.
func (o *Observer) touchedSinceStart(n Node) bool {
	// A deleted drop-in shows in the timestamps of its folder.
	for _, file := range slices.Concat(Inputs(n), n.Launch.EnvFiles, []string{n.Launch.Path("config-dir", "", "")}) {
		target, _ := o.Roots.Stat(file)
		for _, entry := range o.Roots.Trail(file) {
			changed := binaries.IDOf(entry).Ctime
			// A new entry in a folder sets both of its times, and a rename of the folder only one.
			onlyEntries := entry.IsDir() && (target == nil || binaries.IDOf(entry) != binaries.IDOf(target)) && changed == entry.ModTime().UnixNano()
			if changed >= n.Unit.Process.Started.UnixNano() && !onlyEntries {
				return true
			}
		}
	}
	return false
}
