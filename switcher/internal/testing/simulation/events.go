package simulation

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/ops/install"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const podsFolder = paths.KubeletDir + "/pods"

// setUp makes a healthy node with one pod, and installs kubelet-switch on it.
func (w *world) setUp() {
	w.m = testnode.New(w.t, w.mountFor(nil))
	m := w.m
	m.Policy, m.Gate, m.OnStart, w.disk.changed = w.history.Policy, w.gate, w.started, w.fileChanged
	w.joined, w.told, w.edits = true, map[string]bool{}, edits{}
	m.API.ConfigMaps = map[string]string{}
	w.moveAPI("v1.34.0")
	m.Write(podsFolder+"/app/etc-hosts", "")
	if w.history.Layout == Debian {
		for _, file := range []string{"1.32", "1.33", "1.34", "1.35"} {
			m.Remove(testtree.Loader + file)
		}
		m.Write(testtree.Sysconfig, "")
		m.Write("/etc/os-release", "ID=debian\n")
		m.Put(testtree.Loader, "v1.33.0")
	} else {
		m.Remove(testtree.Loader + "1.35")
	}
	if w.history.Layout == MicroOS {
		m.Snapshot = 1
	}
	m.PowerOff()
	w.boot()
	m.Wait(20)
	m.AddPod(testnode.Pod{Name: "app"})
	if w.history.Layout == OnlyRPM {
		w.installRPM()
	} else {
		w.spawn("install", func(p *process) error {
			done, err := install.Install(p.ctx, p.runner(engine.Options{}, "").Engine, false)
			if err != nil || !done.OK {
				w.t.Errorf("install: %v %s", err, testnode.Findings(done.Findings))
			}
			return err
		})
	}
	w.awaitQuiet()
	w.set(func() { w.began, w.rested, w.course.Story = time.Now(), true, []string{w.history.String()} })
}

func (w *world) moveAPI(version string) {
	w.m.Change(func() {
		w.m.API.Version = version
		w.m.API.ConfigMaps["kubeadm-config"] = `{"data": {"ClusterConfiguration": "kubernetesVersion: ` + version + `"}}`
	})
}

// act makes a step happen, if it can in the node's state.
func (w *world) act(s Step) {
	is := w.known()
	switch e := s.Event; {
	case e == APIAway, e == APIBack:
		w.say("%s", map[Event]string{APIAway: "the API server goes away", APIBack: "the API server answers"}[e])
		w.m.Change(func() { w.m.API.Unreachable = e == APIAway })
		w.set(func() { w.apiAway, w.disturbed = e == APIAway, w.disturbed || e == APIAway })
	case e == APIMoves:
		w.say("the control plane is upgraded to 1.35")
		w.moveAPI("v1.35.0")
	case e == Wait:
		w.say("a quarter of an hour passes")
		time.Sleep(15 * time.Minute)
	case is.off:
	case e == Package, e == Rebuild, e == Removal, e == LoaderSwap:
		w.transaction(s)
	case e == Reboot, e == OSRollback:
		w.reboot(e == OSRollback)
	case e == PowerCut:
		w.say("the power is cut, and the node boots")
		w.set(func() { w.disturbed = true })
		w.cutPower(s.Drains)
	case e == DiskFills, e == DiskFreed:
		w.say("%s", map[Event]string{DiskFills: "the disk fills up", DiskFreed: "space is freed on the disk"}[e])
		w.fillDisk(e == DiskFills)
	case e == LoseStore:
		w.say("someone deletes %s", paths.Store)
		w.set(func() { w.rested = false })
		w.m.Remove(paths.Store)
	case e == Join && !is.joined:
		w.join()
	case e == Use, e == Rollback, e == Upgrade, e == OurRestart:
		w.command(s)
	case e == Stop:
		w.say("the operator runs systemctl stop kubelet")
		w.stopByHand()
	case e == Restart, e == Start && w.isStopped():
		w.say("the operator runs systemctl %s kubelet", e)
		w.restartByHand()
	case !is.joined:
	case e == Reset:
		w.reset()
	case e == Edit, e == EditFlags, e == EditVersion:
		w.edit(s)
	}
}

func (w *world) stopByHand() {
	unhandled := w.known().installing || w.m.Roots.Exists(paths.Transaction)
	w.set(func() { w.stopped, w.unclearStop = true, w.swapped && unhandled })
	w.stopKubelet()
}

func (w *world) restartByHand() {
	w.set(func() { w.stopped = false })
	<-w.restart()
}

// edit changes one setting to a value that no other edit has.
func (w *world) edit(s Step) {
	var value string
	w.set(func() {
		w.serial++
		if value = fmt.Sprint("edit-", w.serial); s.Quality != Good {
			value += "-" + testnode.Fatal
		}
	})
	file, line := paths.KubeletConfig, "providerID: "+value
	switch s.Event {
	case EditFlags:
		file, line = testtree.Sysconfig, "KUBELET_EXTRA_ARGS=--node-labels=edit="+value
	case EditVersion:
		file, line, value = testtree.Sysconfig, "KUBELET_VER="+s.Minor, ""
	}
	w.say("the operator writes %q to %s%s", line, file, map[bool]string{true: ", and restarts the kubelet"}[s.Restarts])
	key := line[:strings.IndexAny(line, ":=")]
	text := regexp.MustCompile("(?m)^"+key+".*\n").ReplaceAllString(w.m.Read(file), "") + line + "\n"
	w.set(func() {
		if s.Event == EditVersion {
			w.told[s.Minor], w.chose, w.everChose = true, true, true
		} else {
			w.edits[s.Event == EditFlags] = value
		}
	})
	w.m.Write(file+".new", strings.TrimPrefix(text, testtree.Absent))
	testtree.Must(w.t, vfs.Rename(w.m.Roots.Data+file+".new", w.m.Roots.Data+file))
	if s.Restarts {
		w.restartByHand()
	}
}

func (w *world) reset() {
	w.say("the operator runs kubeadm reset")
	w.stopByHand()
	w.set(func() { w.joined, w.rested, w.chose, w.wasReset, w.edits[false] = false, false, false, true, "" })
	w.set(func() { w.unverified = true })
	for _, file := range []string{podsFolder, paths.KubeletConfig, paths.Kubeconfig} {
		w.m.Remove(file)
	}
	w.m.Change(func() {
		w.m.Pods, w.m.API.NoNode, w.m.API.Unschedulable, w.m.API.Annotations = nil, true, false, map[string]string{}
	})
}

// join is kubeadm join, to a cluster with another address.
func (w *world) join() {
	w.say("the operator runs kubeadm join")
	var cluster string
	w.set(func() { w.serial++; cluster, w.joined = fmt.Sprint("api", w.serial), true })
	w.stopKubelet()
	w.m.Write(paths.Kubeconfig, strings.Replace(testnode.Kubeconfig, "api", cluster, 1))
	w.m.Write(paths.KubeletConfig, testnode.Config)
	w.restartByHand()
}

// command runs one of ours at the operator's terminal.
func (w *world) command(s Step) {
	o := engine.Options{Drain: s.Drains, KeepSettings: true}
	j := testnode.Job(map[Event]string{Use: s.Minor, Rollback: "rollback", OurRestart: "restart"}[s.Event], o)
	if s.Event == Upgrade {
		j = engine.NewJob(o, plan.Goal{Version: "latest"}, state.UpgradeTrigger)
	}
	w.run(j)
}

// run returns the outcome of a command, which is "" if it has none.
func (w *world) run(j engine.Job) (outcome state.Outcome) {
	line := strings.TrimSpace(j.Trigger+" "+j.Goal.Version) + map[bool]string{true: " --drain"}[j.Options.Drain] + map[bool]string{true: " --last-good"}[j.Goal.LastGood]
	w.say("the operator runs kubelet-switch %s", line)
	w.beginCommand(j)
	defer func() {
		if w.isStopped() && !w.known().off { // the command did not get as far as starting it
			w.set(func() { w.stopped = w.stopped || j.Trigger == state.RestartTrigger && outcome != state.Switched })
		}
	}()
	<-w.spawn("the command", func(p *process) error {
		e := p.runner(j.Options, "").Engine
		result, err := e.Delegate(p.ctx, j)
		p.alive()
		outcome = result.Outcome
		w.endCommand(result, err)
		return err
	}).done
	return outcome
}
