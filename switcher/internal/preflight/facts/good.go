package facts

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// Good is a last good configuration that can be restored on this node.
type Good struct {
	state.Good
	// Edits restore it. A file that was added since then maps to nil.
	Edits Edits
	// Launch is the launch that results from Edits.
	Launch launch.Launch
}

// Configuration compares the kubelet's current files with those on which it was healthy.
type Configuration struct {
	// Good is ordered oldest first. GoodUnknown says why it is empty, if an error is the cause.
	Good        []Good
	GoodUnknown string
	// Differences are relative to the newest of Good. There are none while a kubelet is healthy on the current files.
	Differences []launch.Difference
	// Edited means that the running kubelet started with other settings than it would get now.
	Edited bool
	// MayBeEdited means that kubelet-switch did not start the kubelet, and the files differ from the last good ones.
	// Their timestamps suggest that the kubelet has read them, but timestamps are not proof.
	MayBeEdited bool

	// start is what the kubelet started with, if that was recorded. touched means that the files' content has changed
	// since then or, without such a record, that their timestamps have.
	start   state.Start
	touched bool
}

// GoodFor returns the last good configuration of a minor.
func (c Configuration) GoodFor(m version.Minor) (Good, bool) {
	i := slices.IndexFunc(c.Good, func(g Good) bool { return g.Minor == m })
	if i < 0 {
		return Good{}, false
	}
	return c.Good[i], true
}

// ReadGood fills in n.Configuration, and adds each file that a restore would write to n.Files.
func (o *Observer) ReadGood(n *Node) {
	var c Configuration
	all, err := state.Store{Roots: o.Roots}.Good()
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		c.GoodUnknown = err.Error()
	}
	for _, g := range all {
		if !n.Joined || g.Membership != o.membership(g.Membership.Kubeconfig, g.Membership.Dir) {
			continue
		}
		edits, then := o.restoringLastGood(*n, g.Files)
		for file := range edits {
			o.readFile(n, file)
		}
		c.Good, c.Differences = append(c.Good, Good{g, edits, then}), differences(*n, then)
	}
	if n.Unit.State == service.Running && n.Unit.Process.PID != 0 {
		o.compareWithStart(*n, &c)
	}
	n.Configuration = c
}

func differences(n Node, then launch.Launch) []launch.Difference {
	return launch.Compare(n.Definition, then, n.Launch, sysconfig.Key, sysconfig.PinKey)
}

// restoringLastGood returns the edits that restore the given last good files, and the launch that results.
func (o *Observer) restoringLastGood(n Node, files map[string]state.File) (Edits, launch.Launch) {
	edits := Edits{}
	for file, kept := range files {
		edits[file] = kept.Data
	}
	resolve := func() launch.Launch { return launch.Resolve(paths.Overlay{Roots: o.Roots, Files: edits}, n.Definition) }
	// The environment first, since it says which configuration is read.
	for _, file := range resolve().EnvFiles {
		edits[file] = files[file].Data
	}
	for _, c := range resolve().Configs {
		if c.DropIn {
			edits[c.Path] = files[c.Path].Data
		}
	}
	then := resolve()
	o.noteSecrets(n.Definition, then)
	maps.DeleteFunc(edits, func(file string, data []byte) bool { return data != nil && !slices.Contains(startFiles(then), file) })
	return edits, then
}

func startFiles(l launch.Launch) []string {
	files := slices.Clone(l.EnvFiles)
	for _, c := range l.Configs {
		files = append(files, c.Path)
	}
	return files
}

func (o *Observer) membership(kubeconfig, dir string) state.Membership {
	m := state.Membership{Kubeconfig: kubeconfig, Dir: dir}
	if data, err := o.Roots.Read(kubeconfig); kubeconfig != "" && err == nil {
		m.Cluster = apiserver.ClusterID(o.Roots, kubeconfig, data)
	}
	if pods, err := o.Roots.Resolve(path.Join(dir, "pods")); err == nil {
		m.Pods = vfs.Birth(pods)
	}
	return m
}

// StartedOnTheseFiles reports whether nothing suggests an edit since the running kubelet started.
func (c Configuration) StartedOnTheseFiles() bool { return !c.touched && !c.Edited }

// RunsOnTheseFiles reports whether the running kubelet is known, by their content, to have started on the current settings.
func (c Configuration) RunsOnTheseFiles() bool {
	return c.start.Files != nil && !c.touched && !c.Edited
}
