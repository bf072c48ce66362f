package observe

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/apiserver"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/state"
	"kubelet-switch/switcher/internal/sysconfig"
)

// Good is a last good configuration that this node may be given again.
type Good struct {
	state.Good
	// Edits bring it back. A file that has come since is nil.
	Edits Edits
}

// Configuration is how the kubelet's files stand to those that it ran well on.
type Configuration struct {
	// Good has the newest last. GoodUnknown says why it is empty, if that is a fault.
	Good        []Good
	GoodUnknown string
	// Differences are from the newest of Good. There are none while a kubelet runs well on the files as they are.
	Differences []launch.Difference
	// Edited means that the running kubelet started with other settings than it would get now.
	Edited bool
}

// GoodFor returns the last good configuration of a minor.
func (c Configuration) GoodFor(m kubever.Minor) (Good, bool) {
	i := slices.IndexFunc(c.Good, func(g Good) bool { return g.Minor == m })
	if i < 0 {
		return Good{}, false
	}
	return c.Good[i], true
}

// ReadGood fills n.Configuration in, and adds each file that it would bring back to n.Files.
func (o *Observer) ReadGood(n *Node) {
	var c Configuration
	all, err := state.Store{Roots: o.Roots}.Good()
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		c.GoodUnknown = err.Error()
	}
	for _, g := range all {
		if !n.Joined || g.Member != o.member(g.Member.Kubeconfig, g.Member.Dir) {
			continue
		}
		edits, then := o.bringingBack(*n, g)
		for file := range edits {
			o.readFile(n, file)
		}
		c.Good, c.Differences = append(c.Good, Good{g, edits}), launch.Compare(n.Definition, then, n.Launch, sysconfig.Key, sysconfig.PinKey)
	}
	if n.Unit.State == service.Running && n.Unit.Process.PID != 0 {
		touched := o.touchedSinceStart(*n)
		c.Edited = !sameArguments(*n) || touched && (len(c.Good) == 0 || len(c.Differences) > 0)
		if !c.Edited && n.Unit.Process.Stable {
			c.Differences = nil
		}
	}
	n.Configuration = c
}

// bringingBack returns the edits that give the unit its last good files, and the launch that comes of them.
func (o *Observer) bringingBack(n Node, g state.Good) (Edits, launch.Launch) {
	edits := Edits{}
	for file, kept := range g.Files {
		edits[file] = kept.Data
	}
	resolve := func() launch.Launch { return launch.Resolve(paths.Overlay{Roots: o.Roots, Files: edits}, n.Definition) }
	// The environment first, since it says which configuration is read.
	for _, file := range resolve().EnvFiles {
		edits[file] = g.Files[file].Data
	}
	for _, c := range resolve().Configs {
		if c.DropIn {
			edits[c.Path] = g.Files[c.Path].Data
		}
	}
	then := resolve()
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

// StartedWith returns the files that the running kubelet started with. It is false if they have changed since.
func (o *Observer) StartedWith(n Node) (state.Good, bool) {
	g := state.Good{
		Minor: n.Running(), Time: n.Now.UTC().Truncate(time.Second), Files: map[string]state.File{},
		Member: o.member(n.Launch.Path("kubeconfig", "", ""), n.Launch.KubeletDir()),
	}
	for _, file := range startFiles(n.Launch) {
		data, readErr := o.Roots.Read(file)
		info, statErr := o.Roots.Stat(file)
		if readErr != nil || statErr != nil {
			return g, false
		}
		g.Files[file] = state.File{Data: data, Mode: info.Mode().Perm()}
	}
	// This comes last, so that it covers an edit while the files were read.
	return g, !g.Minor.IsZero() && len(n.Launch.Problems) == 0 && sameArguments(n) && !o.touchedSinceStart(n)
}

func (o *Observer) member(kubeconfig, dir string) state.Member {
	m := state.Member{Kubeconfig: kubeconfig, Dir: dir}
	if data, err := o.Roots.Read(kubeconfig); kubeconfig != "" && err == nil {
		m.Cluster = apiserver.ClusterID(o.Roots, kubeconfig, data)
	}
	var stat unix.Statx_t
	pods, err := o.Roots.Resolve(path.Join(dir, "pods"))
	if err == nil && unix.Statx(unix.AT_FDCWD, pods, 0, unix.STATX_INO|unix.STATX_BTIME, &stat) == nil {
		m.Pods = fmt.Sprint(stat.Ino, "@", stat.Btime.Sec, ".", stat.Btime.Nsec)
	}
	return m
}
