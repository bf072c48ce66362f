package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/distro/policy"
)

// Layout is a kind of node.
type Layout string

const (
	OnlyRPM   Layout = "an openSUSE node with only the RPM kubelet-switch"
	OurLoader Layout = "an openSUSE node with kubelet-switch's loader"
	MicroOS   Layout = "a MicroOS node, whose updates go into snapshots"
	Debian    Layout = "a Debian node"
)

// History is all that decides a run.
type History struct {
	Layout Layout
	Policy policy.Policy
	Steps  []Step
}

// Step is one thing that happens to a node.
type Step struct {
	Event Event
	// Minor is that of a package or a command's target, such as "1.34".
	Minor string
	// Quality is that of a package or an edit.
	Quality Quality
	// Restarts means that the package, or whoever edits, restarts the kubelet. Drains is for a command.
	Restarts, Drains bool
	Fault            Fault
	// Then is the time until the next step. With zero, the next one waits until the node is quiet.
	Then time.Duration
}

type Event string

const (
	Package     Event = "package"
	Rebuild     Event = "rebuild"
	Removal     Event = "removal"
	LoaderSwap  Event = "loader"
	Edit        Event = "edit"
	EditFlags   Event = "flags"
	EditVersion Event = "version"
	Use         Event = "use"
	Rollback    Event = "rollback"
	Upgrade     Event = "upgrade"
	OurRestart  Event = "our restart"
	Start       Event = "start"
	Stop        Event = "stop"
	Restart     Event = "restart"
	Reboot      Event = "reboot"
	PowerCut    Event = "power cut"
	OSRollback  Event = "OS rollback"
	Reset       Event = "reset"
	Join        Event = "join"
	LoseStore   Event = "lose the store"
	APIAway     Event = "API away"
	APIBack     Event = "API back"
	APIMoves    Event = "API moves"
	DiskFills   Event = "disk fills"
	DiskFreed   Event = "disk freed"
	Wait        Event = "wait"
)

type Quality string

const (
	Good Quality = ""
	// Dies passes each rehearsal, and exits after its real start.
	Dies Quality = "dies"
	// Corrupt is a binary that can't be run.
	Corrupt Quality = "corrupt"
)

// Fault hits the Nth call of kubelet-switch from the start of its step on. The zero value is none.
type Fault struct {
	Kind FaultKind
	Nth  int
}

type FaultKind string

const (
	FailWrite   FaultKind = "write fails"
	FailSystemd FaultKind = "call to systemd fails"
	FailAPI     FaultKind = "request to the API server fails"
	FillDisk    FaultKind = "disk is full"
	Kill        FaultKind = "process is killed"
	CutPower    FaultKind = "power is cut"
)

// weights say how common each event is.
var weights = []struct {
	Event
	weight int
}{
	{Package, 14}, {Rebuild, 3}, {Removal, 3}, {LoaderSwap, 2}, {Edit, 7}, {EditFlags, 3}, {EditVersion, 2}, {Use, 8}, {Rollback, 3}, {Upgrade, 3}, {OurRestart, 2},
	{Start, 3}, {Stop, 5}, {Restart, 6}, {Reboot, 5}, {PowerCut, 3}, {OSRollback, 2}, {Reset, 1}, {Join, 1}, {LoseStore, 3},
	{APIAway, 2}, {APIBack, 2}, {APIMoves, 2}, {DiskFills, 1}, {DiskFreed, 1}, {Wait, 1},
}

// applies reports whether an event can happen on a layout.
func (e Event) applies(l Layout) bool {
	switch e {
	case Removal, EditVersion:
		return l != Debian
	case LoaderSwap:
		return l == OnlyRPM
	case OSRollback:
		return l == MicroOS
	}
	return true
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

// Generate returns the history of a seed.
func Generate(seed uint64) History {
	r := rand.New(rand.NewPCG(seed, 0))
	h := History{Layout: pick(r, OnlyRPM, OurLoader, MicroOS, Debian, Debian), Policy: pick(r, policy.Guard, policy.Guard, policy.Guard, policy.Guard, policy.Follow, policy.Follow, policy.Notify, policy.Off)}
	// Each history leaves out some kinds of event, so that the others meet more often.
	var events []Event
	for _, e := range weights {
		if e.applies(h.Layout) && (r.IntN(3) > 0 || e.Event == Package) {
			events = append(events, slices.Repeat([]Event{e.Event}, e.weight)...)
		}
	}
	faults := pick(r, 0, 2, 4)
	for range 3 + r.IntN(6) {
		s := Step{
			Event: pick(r, events...), Minor: pick(r, "1.32", "1.33", "1.33", "1.33", "1.34", "1.34", "1.34", "1.35"), Quality: pick(r, Good, Good, Good, Good, Dies, Dies, Dies, Corrupt),
			Restarts: r.IntN(4) > 0, Drains: r.IntN(3) == 0, Then: pick(r, 0, 0, 0, 0, 0, 500*time.Millisecond, 4*time.Second, 9*time.Second, 20*time.Second),
		}
		if r.IntN(8) < faults {
			s.Fault = Fault{pick(r, FailWrite, FailSystemd, FailAPI, FillDisk, Kill, Kill, CutPower, CutPower), 1 + r.IntN(pick(r, 10, 40, 120, 250))}
		}
		h.Steps = append(h.Steps, s)
	}
	return h
}

// Shrink returns a shortest history that it finds for which fails is still true.
func Shrink(h History, fails func(History) bool) History {
	simpler := []func(steps []Step, i int) []Step{
		func(steps []Step, i int) []Step { return slices.Delete(steps, i, i+1) },
		func(steps []Step, i int) []Step { steps[i].Fault = Fault{}; return steps },
		func(steps []Step, i int) []Step { steps[i].Then = 0; return steps },
		func(steps []Step, i int) []Step { steps[i].Quality = Good; return steps },
		func(steps []Step, i int) []Step { steps[i].Drains = false; return steps },
	}
	for shrunk := true; shrunk; {
		shrunk = false
		for _, simplify := range simpler {
			for i := len(h.Steps) - 1; i >= 0; i-- {
				if next := (History{h.Layout, h.Policy, simplify(slices.Clone(h.Steps), i)}); !slices.Equal(next.Steps, h.Steps) && fails(next) {
					h, shrunk = next, true
				}
			}
		}
	}
	return h
}

func (h History) String() string {
	return fmt.Sprintf("This is %s, under the policy %s. It runs kubelet 1.33.0, and the API server is at 1.34.", h.Layout, h.Policy)
}
