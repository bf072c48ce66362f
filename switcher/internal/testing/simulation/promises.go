package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// Promise is one of the product's.
type Promise string

const (
	runs         Promise = "A kubelet runs, if the node has one that can and nobody has stopped it"
	staysStopped Promise = "A stopped kubelet stays stopped"
	inSkew       Promise = "No kubelet is started outside the skew, unless the operator says so"
	keepsEdits   Promise = "No edit of the operator's is lost"
	runsWanted   Promise = "What is wanted runs, or status exits 3 and says why not"
	truthful     Promise = "What the history and status say has happened, and a hint that is followed helps"
	uncordons    Promise = "A node that was cordoned for a switch is uncordoned, unless it needs repair"
	rests        Promise = "A node at rest is not restarted, and nothing of kubelet-switch's keeps growing"
)

// truth is what the world knows of the node, without asking the product.
type truth struct {
	serial                         int
	off, joined, apiAway, diskFull bool
	installing, hasPending         bool
	opened                         time.Time
	previousSnapshot               uint64
	// stopped means that the operator has stopped the kubelet, and has not asked for a start since.
	stopped bool
	// disturbed means that there was a fault, from which the node may need its timer to recover.
	disturbed bool
	// rested means that the node was healthy and quiet since it last lost the means for an undo.
	rested bool
	// chose means that the operator has chosen a kubelet since the last package.
	chose, everChose     bool
	wasReset, rolledBack bool
	// leftCordoned means that a switch has failed for good on a drained node. Only the operator uncordons that, even after a repair.
	leftCordoned bool
	// swapped means that the loader's package was replaced, which stops the unit. unclearStop means that the operator has stopped
	// it too before that was handled, so that nobody can tell the two apart.
	swapped, unclearStop bool
	// unrecorded means that a fault has kept the start of that transaction from being recorded.
	unrecorded bool
	// unverified means that no kubelet has been healthy since a reset, so that there is none to return to.
	unverified bool
	// gateFailed means that a fault has hit the gate, and systemd goes on without it.
	gateFailed bool
	// declined are the distribution's kubelets at the operator's last choice.
	declined []string
	// told has the minors that the operator has selected without a check.
	told map[string]bool
	// edits holds the value of the last edit of the configuration (false) and of the flags (true), unless it was overwritten.
	edits  edits
	starts int
	// last is the binary of the last start.
	last string
}

type edits map[bool]string

func (w *world) known() (is truth) {
	w.set(func() { is = w.truth })
	return is
}

func (w *world) broken(p Promise, format string, args ...any) {
	w.say("a promise is broken. %s. But %s", p, fmt.Sprintf(format, args...))
	w.set(func() { w.course.Broken = cmp.Or(w.course.Broken, p) })
}

func (w *world) isBroken() (broken bool) {
	w.set(func() { broken = w.course.Broken != "" })
	return broken
}

func versionOf(binary string) version.Build {
	first, _, _ := strings.Cut(binary, "\n")
	return version.Pinned(first)
}

func isAllowed(kubelet version.Minor, server string) bool {
	behind := version.Pinned(server).Minor.Minor - kubelet.Minor
	return behind >= 0 && behind <= 3
}

// started is called at each start of the kubelet, under the machine's lock.
func (w *world) started(binary string) {
	var is truth
	var told bool
	minor := versionOf(binary).Minor
	w.set(func() { is, told, w.starts, w.last = w.truth, w.told[minor.String()], w.starts+1, binary })
	w.set(func() { w.gateFailed = false })
	w.m.Write(invocation, "")
	if binary != is.last || !w.m.IsRestarting() {
		w.detail("systemd starts %s", cmp.Or(map[string]string{testtree.Absent: "nothing, since the loader finds no kubelet"}[binary], "kubelet "+describe(binary)))
	}
	if !is.joined || minor.IsZero() {
		return
	}
	if !w.m.Roots.Exists(podsFolder) {
		w.m.Write(podsFolder+"/app/etc-hosts", "")
	}
	// After a reset or an OS rollback, the selection is the distribution's or the operator's.
	if is.wasReset || is.rolledBack || w.history.Policy == policy.Off {
		w.set(func() { w.told[minor.String()], w.wasReset, w.rolledBack = true, false, false })
	} else if !told && !is.gateFailed && !isAllowed(minor, w.m.API.Version) {
		w.broken(inSkew, "kubelet %s starts under the API server %s", minor, w.m.API.Version)
	}
}

func (w *world) startedByUs(p *process) {
	w.set(func() { w.stopped = w.stopped && !w.unclearStop })
	if w.known().stopped {
		w.broken(staysStopped, "%s starts it", p.name)
	}
}

// announced gets each line of the product's journal.
func (w *world) announced(message string, fields map[string]string) {
	if fields == nil {
		return
	}
	w.detail("the history says: %s", message)
	if fields["OUTCOME"] == string(state.Failed) && w.isCordoned() {
		w.set(func() { w.leftCordoned = true })
	}
}

func (w *world) isCordoned() (cordoned bool) {
	w.m.Change(func() { cordoned = w.m.API.Unschedulable })
	return cordoned
}

func (w *world) beginCommand(j engine.Job) {
	distribution, _ := w.kubelets()
	w.set(func() {
		if j.Trigger != "restart" {
			w.declined = distribution
		}
		w.chose = w.chose || j.Trigger != "restart"
		w.everChose = w.everChose || w.chose
		w.stopped = w.stopped && j.Trigger != "restart"
	})
}

// endCommand checks a command's result at the moment when it is printed.
func (w *world) endCommand(r engine.Result, err error) {
	running := versionOf(w.m.Runs())
	if r.Outcome == state.RolledBack && r.From == r.Target { // the operator is told that a restart has not got the new package
		distribution, _ := w.kubelets()
		w.set(func() { w.chose, w.everChose, w.declined = true, true, distribution })
	}
	if err == nil && r.Outcome == state.Switched && running.Minor != r.Target && !w.known().stopped && !w.known().disturbed && w.m.IsUp() {
		w.broken(truthful, "the command has switched to %s, and %s runs", r.Target, running)
	}
}

// canRun reports whether a binary would stay up within the skew.
func (w *world) canRun(binary string) (can bool) {
	w.m.Change(func() {
		v := versionOf(binary)
		can = !v.IsZero() && w.m.Kubelets[binary].Life == 0 && isAllowed(v.Minor, w.m.API.Version)
	})
	return can
}

// kubelets returns the binaries that the distribution has installed, and then those in the store.
func (w *world) kubelets() (distribution, stored []string) {
	for _, file := range w.files("/usr/bin") {
		if _, sideBySide := version.FromName(path.Base(file)); sideBySide || file == testtree.Loader && w.history.Layout == Debian {
			distribution = append(distribution, w.m.Read(file))
		}
	}
	for _, file := range w.files(paths.Store) {
		if path.Base(file) == "kubelet" && !strings.Contains(file, "/.") {
			stored = append(stored, w.m.Read(file))
		}
	}
	return distribution, stored
}

func (w *world) status() (r status.Report) {
	r, err := status.Read(w.t.Context(), w.m.EngineOf(w.m, w.m.Roots).Observer, nil)
	if err != nil {
		w.broken(truthful, "status fails: %v", err)
	}
	return r
}

// checkQuietNode checks the promises after a step. After a fault, the node has until the end to recover.
func (w *world) checkQuietNode() {
	w.checkEdits()
	if !w.m.IsUp() && !w.isStopped() { // a repair may wait for systemd's next restart
		time.Sleep(time.Minute)
		w.awaitQuiet()
	}
	if is := w.known(); !is.disturbed && !is.off && w.isQuiet() {
		w.checkState(false)
	}
}

func (w *world) checkEdits() {
	var all strings.Builder
	for _, dir := range []string{paths.KubeletDir, "/etc/kubernetes", "/etc/sysconfig", paths.SavedEdits} {
		for _, file := range w.files(dir) {
			if !strings.Contains(file, "/.") {
				all.WriteString(w.m.Read(file))
			}
		}
	}
	var values []string
	w.set(func() { values = []string{w.edits[false], w.edits[true]} })
	for _, value := range values {
		if value != "" && w.isQuiet() && !regexp.MustCompile(value+`\b`).MatchString(all.String()) {
			w.broken(keepsEdits, "no file has %s", value)
		}
	}
}

// checkState checks a node that has had all the time that it needs. With final, that includes its timer.
func (w *world) checkState(final bool) {
	is, running, r := w.known(), w.m.Runs(), w.status()
	distribution, stored := w.kubelets()
	up := w.m.IsUp()
	if !is.joined || is.stopped {
		if is.stopped && !w.isStopped() {
			w.broken(staysStopped, "the unit is active")
		}
		return
	}
	if !up {
		w.checkDown(is, r, slices.Concat(distribution, stored))
		return
	}
	w.set(func() { w.rested, w.unverified = true, false })
	if r.Running == nil || *r.Running != versionOf(running).Minor {
		w.broken(truthful, "status says that %v runs, and it is %s", r.Running, describe(running))
	}
	if wanted := w.wanted(is, r, distribution, final); wanted != "" && wanted != running && r.OK && (final || !says(r, "if it passes the checks") && !says(r, "next start")) {
		w.broken(runsWanted, "%s runs in place of %s, and status exits 0", describe(running), describe(wanted))
	}
	if w.isCordoned() && !is.leftCordoned && !says(r, "needs manual repair") {
		w.broken(uncordons, "it is still cordoned")
	}
}

func says(r status.Report, text string) bool {
	return slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return strings.Contains(f.Message, text) })
}

// checkDown checks a node that has no healthy kubelet.
func (w *world) checkDown(is truth, r status.Report, kubelets []string) {
	badFiles := strings.Contains(w.m.Read(paths.KubeletConfig)+w.m.Read(testtree.Sysconfig), testnode.Fatal)
	switch {
	case r.OK:
		w.broken(truthful, "no kubelet is healthy, and status exits 0")
	case w.history.Policy == policy.Off: // only a boot and the operator's own commands are guarded
	case is.unverified, is.unrecorded && w.isStopped():
	case badFiles && !is.rested: // no good configuration is known
	case slices.ContainsFunc(kubelets, w.canRun):
		w.broken(runs, "none does, and status says: %s", r.Findings[0].Message)
	}
}

// wanted returns the binary that should run, or "" if that is the operator's choice.
func (w *world) wanted(is truth, r status.Report, distribution []string, final bool) (binary string) {
	p, chosenIsNewer := w.history.Policy, func(b string) bool { return version.Compare(versionOf(w.m.Runs()).Pin, versionOf(b).Pin) > 0 }
	for _, b := range distribution {
		switch v := versionOf(b); {
		case is.chose || slices.Contains(is.declined, b) || p == policy.Off || is.everChose && chosenIsNewer(b):
		case w.history.Layout == Debian && p != policy.Notify:
			binary = b
		case w.history.Layout != Debian && (v.Minor == r.Selected || p == policy.Follow && final && !is.everChose && r.Selected.Before(v.Minor) && w.canRun(b)):
			binary = b
		}
	}
	return binary
}

// finish stops the faults, gives the node time, and checks every promise.
func (w *world) finish() {
	if w.isBroken() {
		return
	}
	w.set(func() { w.fault = Fault{} })
	w.awaitQuiet()
	w.say("the faults stop")
	w.fillDisk(false)
	w.m.Change(func() { w.m.API.Unreachable = false })
	w.letTimePass()
	w.checkEdits()
	for range 2 { // the first start may fail on an edit, which is then reverted
		if r := w.status(); r.OK && says(r, "next start") && !w.isStopped() {
			w.say("status says that a kubelet waits for the next start, so the operator runs systemctl restart kubelet")
			w.restartByHand()
			w.awaitQuiet()
		}
	}
	w.checkState(true)
	w.checkRest()
	w.followHint()
	w.say("in the end, %s", map[bool]string{true: "kubelet " + describe(w.m.Runs()) + " runs", false: "no kubelet runs"}[w.m.IsUp()])
}

// period is longer than that of each timer.
const period = 17 * time.Minute

func (w *world) letTimePass() {
	time.Sleep(period)
	w.awaitQuiet()
}

// ours lists kubelet-switch's files with their sizes.
func (w *world) ours() (sizes map[string]int) {
	sizes = map[string]int{}
	for _, dir := range []string{paths.State, paths.Run, "/etc/kubelet-switch"} {
		for _, file := range w.files(dir) {
			if info, err := w.m.Roots.Stat(file); err == nil {
				sizes[file] = int(info.Size())
			}
		}
	}
	return sizes
}

// checkRest gives the node a few periods to come to rest, since what a fault has held back is tried again after a pause.
func (w *world) checkRest() {
	const periods, mostStored, slack = 4, 4, 64 // a counter or a time may get longer
	var unrest string
	for i := range periods {
		before, starts, up := w.ours(), w.known().starts, w.m.IsUp()
		w.letTimePass()
		now := w.ours()
		unrest = map[bool]string{true: "the kubelet was restarted"}[up && w.known().starts != starts]
		for _, file := range slices.Sorted(maps.Keys(now)) {
			if size, was := before[file]; !was || now[file] > size+slack {
				unrest = file + " has grown"
			}
		}
		isRecordedAgain := i == 0 && strings.Contains(unrest, "history") // a refusal is, once after each switch
		if unrest == "" || !w.known().disturbed && !isRecordedAgain {
			break
		}
	}
	if unrest != "" {
		w.broken(rests, "%s", unrest)
	}
	if _, stored := w.kubelets(); len(stored) > mostStored {
		w.broken(rests, "the store has %d kubelets", len(stored))
	}
}

var hinted = regexp.MustCompile(`kubelet-switch use ([\d.]+[\w.+]*\w)|systemctl start kubelet`)

// followHint runs the last command in the hint of the first error of status, if that needs no repair first. The error must then
// be gone, unless the command says why it can't help.
func (w *world) followHint() {
	first, found := finding.FirstError(w.status().Findings)
	commands := hinted.FindAllStringSubmatch(first.Hint, -1)
	if !found || commands == nil || w.isBroken() {
		return
	}
	w.say("status says: %s; hint: %s", first.Message, first.Hint)
	if target := commands[len(commands)-1][1]; target == "" {
		w.say("the operator runs systemctl start kubelet")
		w.restartByHand()
	} else if outcome := w.run(testnode.Job(target, engine.Options{})); outcome == state.Refused || outcome == state.RolledBack || outcome == state.Failed {
		return
	}
	w.awaitQuiet()
	if slices.ContainsFunc(w.status().Findings, func(f finding.Finding) bool { return f.Message == first.Message }) {
		w.broken(truthful, "status still says the same")
	}
}
