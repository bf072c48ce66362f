// Package simulation runs kubelet-switch's own code through the history of a node, with faults at any step, and checks the
// product's promises. Only the world is a stand-in: the disk, systemd, the kubelets, the package managers and the API server.
// The same history always has the same course. Only tests import it.
package simulation

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/testing/testnode"
)

// Course is how a history went.
type Course struct {
	// Story has a sentence for each step, and for what came of it.
	Story []string
	// Broken is the first promise that was broken, if any.
	Broken Promise
}

func (c Course) String() string { return strings.Join(c.Story, "\n") }

type world struct {
	t       *testing.T
	history History
	m       *testnode.Machine
	disk    *disk
	began   time.Time
	// busy counts what the world itself is doing.
	busy work

	// mu is never held during a call to the disk or the machine.
	mu           sync.Mutex
	course       Course
	units        map[string]*unit
	looking      map[*unit]bool
	kubeletWants []string
	processes    []*process
	spawned      int
	boots        int
	fault        Fault
	truth
}

// work is a group of goroutines that can be asked whether it is empty.
type work struct{ count atomic.Int64 }

func (g *work) Go(do func()) {
	g.count.Add(1)
	go func() {
		defer g.count.Add(-1)
		do()
	}()
}

// Run runs a history.
func Run(t *testing.T, h History) (course Course) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, history: h, disk: newDisk(), units: map[string]*unit{}, looking: map[*unit]bool{}}
		w.setUp()
		for _, s := range h.Steps {
			if w.isBroken() {
				break
			}
			w.take(s)
		}
		w.finish()
		w.mu.Lock()
		course = w.course
		w.mu.Unlock()
		// The clock stops when this function returns, so every goroutine must have ended by then.
		for w.halt(); !w.isQuiet(); w.halt() {
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Minute)
	})
	return course
}

// take makes one step, and checks the promises if the node becomes quiet before the next.
func (w *world) take(s Step) {
	w.set(func() { w.fault = s.Fault })
	w.busy.Go(func() { w.act(s) })
	if time.Sleep(s.Then + 333*time.Microsecond); s.Then == 0 {
		w.awaitQuiet()
		w.set(func() { w.fault = Fault{} })
		w.checkQuietNode()
	}
}

func (w *world) set(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) isQuiet() (quiet bool) {
	w.set(func() { quiet = len(w.processes) == 0 && w.busy.count.Load() == 0 })
	return quiet
}

// awaitQuiet waits until nothing has run for a while, and the kubelet has had time to become Ready. It gives up on a node
// that never comes to rest, which the promises then judge.
func (w *world) awaitQuiet() {
	const enough = 15
	for quiet, deadline := 0, time.Now().Add(15*time.Minute); quiet < enough && time.Now().Before(deadline); time.Sleep(time.Second) {
		if quiet++; !w.isQuiet() {
			quiet = 0
		}
	}
	w.disk.syncAll()
}

// say adds a step to the story, and detail what came of it.
func (w *world) say(format string, args ...any)    { w.tell("", format, args...) }
func (w *world) detail(format string, args ...any) { w.tell("  ", format, args...) }

func (w *world) tell(indent, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	w.set(func() {
		if line := indent + strings.ToUpper(text[:1]) + text[1:] + "."; w.course.Broken == "" && !w.began.IsZero() {
			w.course.Story = append(w.course.Story, fmt.Sprintf("%7s  %s", time.Since(w.began).Truncate(time.Second), varying.ReplaceAllString(line, "")))
		}
	})
}

// varying matches the random parts of names.
var varying = regexp.MustCompile(`/simulated/\d+|\.tmp\w{12}|\b[a-z2-7]{12}\.(?:re|be|ca|js)\w*|\b[a-z2-7]{12}-kubeadm|-[A-Z2-7]{12}|-[a-z2-7]{12}\b|, process \d+`)

// The kinds of call that a fault can hit.
type callKind int

const (
	diskCall callKind = iota
	systemdCall
	apiCall
)

// strikes counts a call towards the step's fault, and reports whether the call is to fail. A kill does not return.
func (w *world) strikes(p *process, kind callKind, op, path string) (fails bool) {
	var fault Fault
	w.set(func() {
		counts := map[FaultKind]bool{FailWrite: kind == diskCall, FillDisk: kind == diskCall, FailSystemd: kind == systemdCall, FailAPI: kind == apiCall, Kill: true, CutPower: true}
		if w.fault.Kind == "" || !counts[w.fault.Kind] {
			return
		}
		// Requests are few, and writes are many.
		if w.fault.Nth -= map[FaultKind]int{FailSystemd: 3, FailAPI: 7}[w.fault.Kind] + 1; w.fault.Nth <= 0 {
			fault, w.fault, w.disturbed = w.fault, Fault{}, true
			w.gateFailed = p.name == "the unit start"
		}
	})
	if fault.Kind == "" {
		return false
	}
	w.detail("a fault in %s, at %s: the %s", p.name, strings.TrimSpace(op+" "+path), fault.Kind)
	switch fault.Kind {
	case FillDisk:
		w.fillDisk(true)
		return false
	case Kill:
		p.kill()
	case CutPower:
		p.kill()
		w.busy.Go(func() { w.cutPower(p.w.spawned%2 == 0) })
	}
	p.alive()
	return true
}

func (w *world) fillDisk(full bool) {
	w.disk.mu.Lock()
	w.disk.full, w.disk.free = full, 0
	w.disk.mu.Unlock()
	w.set(func() { w.diskFull, w.disturbed = full, w.disturbed || full })
}

func (w *world) cutPower(keepNames bool) {
	w.halt()
	w.disk.cutPower(keepNames)
	w.powerOn()
}

// powerOn boots, into the pending snapshot if there is one.
func (w *world) powerOn() {
	var boot int
	w.set(func() { boot, w.off = w.boots, true })
	time.Sleep(5 * time.Second)
	if w.rebootedSince(boot) {
		return
	}
	w.enterSnapshot()
	w.set(func() { w.off, w.stopped = false, false })
	w.boot()
}

func (w *world) rebootedSince(boot int) (rebooted bool) {
	w.set(func() { rebooted = w.boots != boot })
	return rebooted
}
