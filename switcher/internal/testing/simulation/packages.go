package simulation

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// pending holds the /usr and /etc of the next boot, and previous those of the snapshot before this one.
const (
	pending  = "/snapshots/pending"
	previous = "/snapshots/previous"
)

// installRPM does what the package does: it ships the units enabled, and starts those that watch.
func (w *world) installRPM() {
	w.m.UnpackRPM()
	w.reload()
	w.start(units.Path)
	w.start(units.Timer)
	w.createTemporaryFiles()
}

// build returns the content of a new kubelet: the next patch release of a minor, or another build of the one in a file.
func (w *world) build(s Step, file string) (binary string) {
	old, _, _ := strings.Cut(w.m.Read(file), "\n")
	w.set(func() {
		w.serial++
		binary = fmt.Sprintf("v%s.%d", s.Minor, w.serial)
		if s.Event == Rebuild && strings.HasPrefix(old, "v") {
			binary = fmt.Sprintf("%s\nbuild %d", old, w.serial)
		}
	})
	switch s.Quality {
	case Corrupt:
		return "half of " + binary
	case Dies:
		w.m.Change(func() { w.m.Kubelets[binary] = testnode.Kubelet{Life: 3 * time.Second} })
	}
	return binary
}

func describe(binary string) string { return strings.ReplaceAll(binary, "\n", ", ") }

// transaction runs the package manager, unless it is running.
func (w *world) transaction(s Step) {
	var boot int
	var running bool
	w.set(func() { boot, running, w.installing = w.boots, w.installing, true })
	if running {
		return
	}
	defer w.set(func() { w.installing = false })
	if w.history.Layout == Debian {
		w.apt(s, boot)
		return
	}
	var root string
	if w.history.Layout == MicroOS {
		root = pending
		w.openSnapshot()
	}
	what, scripts := w.zypperScripts(s, root)
	w.say("zypper %s%s", what, map[bool]string{true: ", in a new snapshot"}[root != ""])
	begun, installed := make(chan struct{}), make(chan struct{})
	plugin := w.spawn("zypper's plugin", func(p *process) error {
		return p.plugin(root, func() {
			close(begun)
			<-installed
			p.alive()
		})
	})
	select {
	case <-begun:
	case <-plugin.done:
	}
	for _, script := range scripts {
		if time.Sleep(300 * time.Millisecond); !w.rebootedSince(boot) {
			script()
		}
	}
	close(installed)
	if <-plugin.done; plugin.killed && !w.rebootedSince(boot) { // the kernel closes its files
		w.fileChanged(paths.Run + "/transaction")
	}
	if root != "" && !w.rebootedSince(boot) {
		<-w.spawn("tukit's plugin", func(p *process) error {
			return p.runner(unattended, root).FinalizeSnapshot(p.ctx, p.runner(unattended, ""), false)
		}).done
	}
	w.set(func() { w.hasPending = root != "" && w.boots == boot })
}

// plugin is kubelet-switch's part in a transaction of zypper's.
func (p *process) plugin(root string, install func()) error {
	g := p.runner(unattended, root)
	if root != "" {
		found := g.BeginUpdateInSnapshot()
		install()
		return g.EndUpdateInSnapshot(p.ctx, found)
	}
	update := p.unconnected(g).BeginUpdate(p.ctx)
	install()
	return update.End(p.ctx)
}

// zypperScripts returns the steps of openSUSE's packages.
func (w *world) zypperScripts(s Step, root string) (what string, scripts []func()) {
	file := root + testtree.Loader + s.Minor
	switch s.Event {
	case Removal:
		return "removes kubelet " + s.Minor, []func(){func() { w.m.Remove(file) }}
	case LoaderSwap:
		w.set(func() { w.swapped = true })
		return "replaces openSUSE's loader with the package kubelet-switch-loader", []func(){func() {
			w.m.Remove(testtree.Loader)
			w.m.Write(testtree.Loader, "-> kubelet-switch")
		}, func() { // the old package's %preun
			recorded := w.m.Roots.Exists(paths.Transaction)
			w.set(func() { w.unrecorded = w.disturbed && !recorded })
			w.m.Remove(units.Link(paths.AdminUnits, launch.UnitName))
			w.stopKubelet()
			w.reload()
		}}
	}
	binary := w.build(s, file)
	what, scripts = "installs kubelet "+describe(binary)+map[Quality]string{Dies: ", which dies after its start"}[s.Quality], []func(){func() {
		w.m.Put(file, binary)
		w.set(func() { w.chose = w.chose && root != "" })
	}}
	if !s.Restarts {
		return what, scripts
	}
	return what + ", with the package that sets KUBELET_VER and restarts the unit", append(scripts, func() {
		w.m.Write(root+"/usr/share/fillup-templates/sysconfig.kubelet-kubernetes"+s.Minor, "KUBELET_VER="+s.Minor+"\n")
		if is := w.known(); (is.diskFull || is.disturbed) && !w.m.Roots.Exists(paths.Transaction) { // with no record, this looks like the operator's edit
			w.set(func() { w.chose, w.everChose = true, true })
		}
		selection := root + testtree.Sysconfig
		w.m.Write(selection, regexp.MustCompile(`(?m)^KUBELET_VER=.*`).ReplaceAllString(w.m.Read(selection), "KUBELET_VER="+s.Minor))
	}, func() {
		if root == "" {
			w.tryRestart()
		}
	})
}

// tryRestart is what a package's script does.
func (w *world) tryRestart() {
	if w.reload(); !w.isStopped() {
		<-w.restart()
	}
}

func (w *world) apt(s Step, boot int) {
	binary := w.build(s, testtree.Loader)
	w.say("apt installs kubelet %s%s%s", describe(binary), map[Quality]string{Dies: ", which dies after its start"}[s.Quality], map[bool]string{true: ", and restarts the unit"}[s.Restarts])
	w.m.Put(testtree.Loader, binary)
	w.set(func() { w.chose = false })
	if time.Sleep(300 * time.Millisecond); s.Restarts && !w.rebootedSince(boot) {
		w.tryRestart()
	}
	if !w.rebootedSince(boot) {
		<-w.spawn("apt's hook", func(p *process) error { return p.hook([]string{"hook", "system"}) }).done
	}
}

// copyTrees gives one system the /usr and /etc of another.
func (w *world) copyTrees(from, to string) {
	for _, dir := range []string{"/usr", "/etc"} {
		w.m.Remove(to + dir)
		w.m.Write(to+"/.snapshot", "")
		w.disk.mu.Lock()
		_, source, _ := w.disk.find(from + dir)
		parent, _, _ := w.disk.find(to + dir)
		twin := w.disk.clone(source)
		parent.entries[dir[1:]], parent.syncedEntries[dir[1:]] = twin, twin
		w.disk.mu.Unlock()
	}
}

// openSnapshot continues the pending snapshot, or makes one. It is not booted until its transaction has ended.
func (w *world) openSnapshot() {
	if !w.known().hasPending {
		w.copyTrees("", pending)
		w.set(func() { w.opened = time.Now() })
	}
	w.set(func() { w.hasPending = false })
}

func (w *world) reboot(rollBack bool) {
	is := w.known()
	if rollBack = rollBack && w.m.Roots.Exists(previous); rollBack {
		w.say("the operator rolls the OS back to the previous snapshot, and reboots")
	} else {
		w.say("the node reboots")
	}
	w.halt()
	w.disk.syncAll()
	w.disk.cutPower(true)
	if rollBack {
		w.withMembership(func() { w.copyTrees(previous, "") })
		w.m.Remove(previous)
		w.m.Change(func() { w.m.Snapshot = is.previousSnapshot })
		w.set(func() { w.hasPending, w.chose, w.rolledBack, w.rested, w.edits[true] = false, true, true, false, "" })
	}
	w.powerOn()
}

// withMembership keeps the node in its cluster, or out of it, while /etc is replaced.
func (w *world) withMembership(replace func()) {
	kubeconfig := w.m.Read(paths.Kubeconfig)
	replace()
	if w.m.Remove(paths.Kubeconfig); kubeconfig != testtree.Absent {
		w.m.Write(paths.Kubeconfig, kubeconfig)
	}
}

// enterSnapshot makes the pending snapshot the running system. A file in /etc that has changed only in the running system
// keeps that content.
func (w *world) enterSnapshot() {
	is := w.known()
	if !is.hasPending {
		return
	}
	changed := func(file string) bool {
		info, err := w.m.Roots.Stat(file)
		return err == nil && binaries.IDOf(info).Ctime > is.opened.UnixNano()
	}
	for _, file := range w.files("/etc") {
		if changed(file) && !changed(pending+file) && w.m.Roots.Link(file) == "" {
			w.m.Write(pending+file, w.m.Read(file))
		} else if changed(file) && file == testtree.Sysconfig {
			w.set(func() { w.edits[true] = "" })
		}
	}
	w.copyTrees("", previous)
	w.withMembership(func() { w.copyTrees(pending, "") })
	w.m.Change(func() {
		w.set(func() { w.hasPending, w.serial, w.previousSnapshot = false, w.serial+1, w.m.Snapshot })
		w.m.Snapshot = uint64(is.serial + 2)
	})
}

// files lists all that is below a folder, except folders.
func (w *world) files(dir string) (all []string) {
	names, _ := w.m.Roots.List(dir)
	for _, name := range names {
		if file := path.Join(dir, name); w.m.Roots.Link(file) == "" && w.m.Roots.IsDir(file) {
			all = append(all, w.files(file)...)
		} else {
			all = append(all, file)
		}
	}
	return all
}
