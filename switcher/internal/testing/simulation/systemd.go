package simulation

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/sys/paths"
)

// unit is one of kubelet-switch's units, as the stand-in for systemd has read it.
type unit struct {
	name     string
	settings map[string][]string
	// job is closed when a start has finished. It is set while the unit is active or queued.
	job chan struct{}
	// triggered means that a path unit has seen a change, and is about to start its service.
	triggered bool
	timer     *time.Timer
}

func (u *unit) get(key string) string { return strings.Join(u.settings[key], " ") }

func (u *unit) lists(key, other string) bool {
	return slices.Contains(strings.Fields(u.get(key)), other)
}

// service is the one that a path unit or a timer starts.
func (u *unit) service() string {
	return cmp.Or(u.get("Unit"), strings.TrimSuffix(u.name, path.Ext(u.name))+".service")
}

func (u *unit) duration(key string) time.Duration {
	text := strings.Replace(u.get(key), "min", "m", 1)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, _ := time.ParseDuration(text)
	return d
}

// define loads a unit, and keeps the state of one that was loaded.
func (w *world) define(name, text string) {
	settings := map[string][]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && key[0] != '#' {
			settings[key] = append(settings[key], value)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.units[name] == nil {
		w.units[name] = &unit{name: name}
	}
	w.units[name].settings = settings
}

func (w *world) transient(name, text string) {
	w.define(name, text)
	w.start(name)
}

var unitDirs = []string{paths.VendorUnits, paths.AdminUnits}

// reload is systemctl daemon-reload.
func (w *world) reload() {
	w.m.Load()
	for _, dir := range unitDirs {
		names, _ := w.m.Roots.List(dir)
		for _, name := range names {
			if strings.HasPrefix(name, "kubelet-switch-") && path.Ext(name) != ".d" {
				w.define(name, w.m.Read(path.Join(dir, name)))
			}
		}
	}
	wanted := w.wantedBy(launch.UnitName)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kubeletWants = wanted
}

func (w *world) wantedBy(targets ...string) (all []string) {
	for _, target := range targets {
		for _, dir := range unitDirs {
			names, _ := w.m.Roots.List(path.Join(dir, target+".wants"))
			all = append(all, names...)
		}
	}
	return all
}

// loaded returns the units in the order of their names.
func (w *world) loaded() (all []*unit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(w.units)) {
		all = append(all, w.units[name])
	}
	return all
}

func (w *world) isActive(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.units[name] != nil && w.units[name].job != nil
}

func (w *world) deactivate(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if u := w.units[name]; u != nil {
		if u.job = nil; u.timer != nil {
			u.timer.Stop()
		}
	}
}

// isLoaded is false for a unit from before a boot.
func (w *world) isLoaded(u *unit) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.units[u.name] == u
}

// start starts a unit unless it is active. The channel is closed when the start has finished.
func (w *world) start(name string) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	u := w.units[name]
	if u == nil {
		nothing := make(chan struct{})
		close(nothing)
		return nothing
	}
	if u.job != nil {
		return u.job
	}
	u.job = make(chan struct{})
	switch path.Ext(name) {
	case ".timer":
		w.arm(u, "OnActiveSec")
		close(u.job)
	case ".path":
		w.look(u, false)
		close(u.job)
	default:
		job := u.job
		w.busy.Go(func() { w.runService(u, sync.OnceFunc(func() { close(job) })) })
	}
	return u.job
}

// arm sets a timer. The only calendar event that it knows is a quarter of an hour. The caller holds the lock.
func (w *world) arm(u *unit, key string) {
	d := u.duration(key)
	if u.get("OnCalendar") != "" {
		d = 15 * time.Minute
	}
	if d == 0 {
		return
	}
	if u.timer != nil {
		u.timer.Stop()
	}
	u.timer = time.AfterFunc(d+u.duration("RandomizedDelaySec")/2+3*time.Millisecond, func() {
		if w.isLoaded(u) {
			w.start(u.service())
		}
	})
}

// look starts a path unit's service after a change, or if one of its files exists. The caller holds the lock.
func (w *world) look(u *unit, changed bool) {
	if u.triggered = u.triggered || changed; w.looking[u] {
		return
	}
	w.looking[u] = true
	w.busy.Go(func() {
		time.Sleep(5*time.Millisecond + time.Duration(len(u.name))*time.Microsecond)
		w.mu.Lock()
		triggered, files := u.triggered, u.settings["PathExists"]
		u.triggered = false
		delete(w.looking, u)
		w.mu.Unlock()
		if w.isLoaded(u) && (triggered || slices.ContainsFunc(files, w.m.Roots.Exists)) {
			w.start(u.service())
		}
	})
}

// fileChanged is inotify. Like systemd, a path unit does not watch while its service is active.
func (w *world) fileChanged(file string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, u := range w.units {
		changed := slices.ContainsFunc(u.settings["PathChanged"], func(watched string) bool {
			return file == watched || len(file) > len(watched) && path.Dir(file) == watched
		})
		if u.job != nil && (changed || slices.Contains(u.settings["PathExists"], file)) && (w.units[u.service()] == nil || w.units[u.service()].job == nil) {
			w.look(u, changed)
		}
	}
}

// conditionsHold is true if all plain conditions hold, and one of those that begin with a bar.
func (w *world) conditionsHold(u *unit) bool {
	var either []bool
	for _, condition := range u.settings["ConditionPathExists"] {
		file, optional := strings.CutPrefix(condition, "|")
		file, negated := strings.CutPrefix(file, "!")
		holds := w.m.Roots.Exists(file) != negated
		if optional {
			either = append(either, holds)
		} else if !holds {
			return false
		}
	}
	return either == nil || slices.Contains(either, true)
}

// runService calls started when the unit's start has finished, and returns when it is inactive again.
func (w *world) runService(u *unit, started func()) {
	defer started()
	defer w.ended(u)
	time.Sleep(time.Millisecond + time.Duration(len(u.name))*time.Microsecond) // the other jobs of its transaction are queued
	for _, other := range w.loaded() {
		if u.lists("Wants", other.name) {
			w.start(other.name)
		}
		if (u.lists("After", other.name) || other.lists("Before", u.name)) && w.isActive(other.name) {
			<-w.start(other.name)
		}
	}
	for u.lists("After", launch.UnitName) && w.isLoaded(u) && w.kubelet().Starting {
		time.Sleep(50 * time.Millisecond)
	}
	if !w.isLoaded(u) || !w.conditionsHold(u) {
		return
	}
	const burst = 20
	for range burst {
		var p *process
		for _, line := range slices.Concat(u.settings["ExecStartPre"], u.settings["ExecStart"]) {
			p = w.exec(u.name, line)
		}
		if u.get("Type") != "oneshot" {
			started()
		}
		if p == nil {
			return
		}
		limit := time.AfterFunc(cmp.Or(u.duration("TimeoutStartSec"), 1000*time.Hour), p.kill)
		<-p.done
		limit.Stop()
		if !p.killed || u.get("Restart") == "" {
			return
		}
		if time.Sleep(u.duration("RestartSec")); !w.isLoaded(u) {
			return
		}
	}
}

// exec runs a unit's command. It returns the process, if that is kubelet-switch.
func (w *world) exec(unit, line string) *process {
	args := strings.Fields(strings.TrimPrefix(line, "-"))
	switch {
	case args[0] == "/bin/rm":
		w.m.Remove(args[len(args)-1])
	case args[0] == "/bin/sleep":
		d, _ := time.ParseDuration(args[1] + "s")
		time.Sleep(d)
	case w.m.Roots.Exists(args[0]):
		name, _, _ := strings.Cut(strings.TrimPrefix(unit, "kubelet-switch-"), "-")
		return w.spawn("the unit "+strings.TrimSuffix(name, ".service"), func(p *process) error { return p.hook(args[1:]) })
	}
	return nil
}

// ended has the timers and the path units of a service wait again.
func (w *world) ended(ended *unit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended.job = nil; w.units[ended.name] != ended {
		return
	}
	if strings.Contains(ended.name, "-worker-") {
		delete(w.units, ended.name)
	}
	for _, u := range w.units {
		if u.job != nil && path.Ext(u.name) == ".timer" && u.service() == ended.name {
			w.arm(u, "OnUnitInactiveSec")
		} else if u.job != nil && path.Ext(u.name) == ".path" && u.service() == ended.name {
			w.look(u, false)
		}
	}
}

func (w *world) kubelet() service.Status {
	status, _ := w.m.Status(nil)
	return status
}

func (w *world) isStopped() bool {
	status := w.kubelet()
	return status.State == service.Stopped && !status.Starting
}

// gate starts the units that the kubelet wants, and waits for those that come before it.
func (w *world) gate() {
	w.mu.Lock()
	wanted := w.kubeletWants
	w.mu.Unlock()
	var first []<-chan struct{}
	for _, u := range w.loaded() {
		if slices.Contains(wanted, u.name) {
			if job := w.start(u.name); u.lists("Before", launch.UnitName) {
				first = append(first, job)
			}
		}
	}
	for _, job := range first {
		<-job
	}
	time.Sleep(7 * time.Millisecond)
}

// restart is systemctl restart kubelet. The channel is closed when its job has finished.
func (w *world) restart() <-chan struct{} {
	job, isNew := w.m.QueueRestart()
	if isNew {
		w.busy.Go(func() { w.m.Await(job, true) })
	}
	return job
}

const invocation = paths.Invocations + "/invocation:" + launch.UnitName

func (w *world) stopKubelet() {
	_ = w.m.Stop() // it does not fail
	w.m.Remove(invocation)
}

// halt ends every process at once.
func (w *world) halt() {
	w.mu.Lock()
	for _, p := range w.processes {
		p.kill()
	}
	for _, u := range w.units {
		if u.timer != nil {
			u.timer.Stop()
		}
	}
	w.units, w.kubeletWants = map[string]*unit{}, nil
	w.boots++
	w.mu.Unlock()
	w.m.PowerOff()
}

// boot starts what the targets want.
func (w *world) boot() {
	w.reload()
	w.createTemporaryFiles()
	wanted := w.wantedBy("paths.target", "timers.target", "multi-user.target")
	if slices.Contains(wanted, launch.UnitName) {
		w.restart()
	}
	for _, name := range wanted {
		w.start(name)
	}
}

// createTemporaryFiles is all of systemd-tmpfiles that kubelet-switch's file needs.
func (w *world) createTemporaryFiles() {
	for line := range strings.Lines(w.m.Read("/usr/lib/tmpfiles.d/kubelet-switch.conf")) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "f" {
			w.m.Write(words[1], "")
		}
	}
}
