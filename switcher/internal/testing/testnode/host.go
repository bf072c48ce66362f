package testnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// Pod has one container, which takes its whole grace period to stop.
type Pod struct {
	Name string // in the namespace default
	// Static marks a static pod, and Bare a pod with no controller.
	Static, Bare bool
	Grace        time.Duration
	// Container is its container's name, if that is not c.
	Container string
	// NoImage keeps a new container from starting. Budget makes a PodDisruptionBudget block the pod's eviction.
	NoImage, Budget bool
	// Spends means that its eviction uses up the budget of all other pods.
	Spends bool
	// Probed gives it a liveness probe with the default settings.
	Probed bool
	// Startup is how long a container takes to become Ready. Its startup probe allows five minutes.
	Startup time.Duration

	container, madeBy string
	created           time.Time
	// failed is the reason in the status of a pod that the kubelet has given up.
	failed string
	// exited is its previous container, which ended with exitCode.
	exited            string
	exitCode          int
	finished, unready bool
}

// AddPod adds a pod that has been running for a minute.
func (m *Machine) AddPod(pod Pod) {
	m.locked(func() {
		m.Pods = append(m.Pods, &pod)
		m.create(&pod)
	})
	m.Write("/var/lib/kubelet/pods/"+pod.Name+"/etc-hosts", "")
	pod.created = pod.created.Add(-time.Minute)
	if pod.Static {
		m.Write(paths.Manifests+"/"+pod.Name+".yaml", "metadata: {name: "+strings.TrimSuffix(pod.Name, "-node1")+"}")
	}
}

func (m *Machine) create(pod *Pod) {
	m.serial++
	pod.container, pod.created, pod.madeBy = fmt.Sprintf("%064x", m.serial), time.Now(), m.unit.process.minor.String()
}

// stopContainer logs the request as containerd does, unless RuntimeIsQuiet.
func (m *Machine) stopContainer(pod *Pod, then func()) {
	id := pod.container
	if id != "" {
		m.unit.log = append(m.unit.log, `time="now" level=info msg="StopContainer for \"`+id+`\" with timeout 30 (s)"`)
	}
	m.After(pod.Grace, func() {
		if pod.container == id {
			pod.exit(137)
			then()
		}
	})
}

func (pod *Pod) exit(code int) {
	if pod.container != "" {
		pod.container, pod.exited, pod.exitCode = "", pod.container, code
	}
}

// Exit makes a pod's container exit by itself. With code 0 the pod has finished; otherwise it is restarted after a minute.
// The caller holds the lock.
func (m *Machine) Exit(name string, code int) {
	pod := m.Pods[slices.IndexFunc(m.Pods, func(pod *Pod) bool { return pod.Name == name })]
	pod.exit(code)
	pod.finished = code == 0
	if !pod.finished {
		m.After(time.Minute, func() { m.create(pod) })
	}
}

func (m *Machine) syncPods(p *process, k Kubelet) {
	for _, pod := range m.Pods {
		pod.unready = pod.Name == k.LeavesUnready
		recreate := func() {
			if pod.failed == "" && !pod.NoImage {
				p.later(3*time.Second, func() { m.create(pod) })
			}
		}
		var kill func()
		kill = func() {
			m.stopContainer(pod, recreate)
			p.later(pod.Grace+33*time.Second, kill)
		}
		switch {
		case pod.finished || pod.failed != "":
		case pod.Name == k.Rejects || pod.Name == k.Evicts:
			reason := map[string]string{k.Rejects: "NodeAffinity", k.Evicts: "Evicted"}[pod.Name]
			m.stopContainer(pod, func() { pod.failed = reason }) // as with a real kubelet, the status comes last
		case pod.Static && m.Read(paths.Manifests+"/"+pod.Name+".yaml") == testtree.Absent:
			m.stopContainer(pod, func() {})
		case pod.container == "":
			recreate()
		case pod.madeBy != p.minor.String() && (pod.Static || k.Recreates):
			m.stopContainer(pod, recreate)
		case pod.Name == k.Kills:
			p.later(30*time.Second, kill)
		}
	}
	var housekeeping func()
	housekeeping = func() {
		if !m.API.Unreachable {
			m.Remove(paths.KubeletDir + "/pods/" + facts.MarkerFolder)
		}
		p.later(2*time.Second, housekeeping)
	}
	if len(m.Pods) > 0 {
		housekeeping()
	}
}

// FollowLog passes on the runtime's lines.
func (m *Machine) FollowLog(ctx context.Context, _ string, each func(line string)) {
	if m.RuntimeIsQuiet {
		return
	}
	each(`time="now" level=info msg="containerd successfully booted"`)
	for done := 0; ctx.Err() == nil; time.Sleep(service.Poll) {
		m.locked(func() {
			for ; done < len(m.unit.log); done++ {
				each(m.unit.log[done])
			}
		})
	}
}

func (m *Machine) Handshake(context.Context, string) (err error) {
	m.locked(func() {
		if p := m.unit.process; p.dead || p.noCertificate {
			err = errors.New("remote error: tls: internal error")
		}
	})
	return err
}

func (m *Machine) Containers(context.Context, string) (running []cri.Container, err error) {
	m.locked(func() {
		if m.RuntimeFails > 0 {
			m.RuntimeFails--
			err = ErrInjected
			return
		}
		running = []cri.Container{}
		for _, pod := range m.Pods {
			if pod.container != "" {
				running = append(running, cri.Container{ID: pod.container, Name: "default/" + pod.Name + "/" + cmp.Or(pod.Container, "c"), PodUID: pod.Name, Static: pod.Static, Created: pod.created.Add(m.ClockOffset), Grace: pod.Grace})
			}
		}
	})
	return running, err
}

func (m *Machine) Facts(string, ...string) *host.Facts {
	return &host.Facts{CgroupVersion: 2, Capacity: map[string]int64{"memory": Capacity}, PodsMemory: m.PodsMemory}
}

func (m *Machine) Runtime(_ context.Context, socket string) *cri.Runtime {
	r := &cri.Runtime{Socket: socket, APIs: []string{cri.V1}}
	m.locked(func() {
		if m.RuntimeIsDown || socket != paths.ContainerdSocket {
			r = &cri.Runtime{Socket: socket, Down: "no such file or directory"}
		}
	})
	return r
}

func (m *Machine) Healthz(context.Context, string) (err error) {
	m.locked(func() {
		if p := m.unit.process; p.dead || p.Age() < time.Second || p.early {
			err = syscall.ECONNREFUSED
		}
	})
	return err
}

func (m *Machine) MissingNetwork([]netip.Addr, bool) host.Missing { return host.Missing{} }

func (m *Machine) Follow(service.Process) (p service.Followed) {
	m.locked(func() { p = m.unit.process })
	return p
}

func (m *Machine) BootID() string                   { return fmt.Sprint(m.boots) }
func (m *Machine) BootedSnapshot() uint64           { return m.Snapshot }
func (m *Machine) PendingSnapshot() *distro.Pending { return nil }
func (m *Machine) MissingHooks() []string           { return nil }

// Capacity is the node's memory and disk size in bytes, and also its number of inodes.
const Capacity = 10 << 30

// Resources holds memory and disk in bytes, and a number of inodes.
type Resources struct{ Memory, Disk, Inodes int64 }

func (m *Machine) Memory(version.Minor) (a headroom.Amount, err error) {
	m.locked(func() { a = headroom.Amount{Free: m.Free.Memory, Capacity: Capacity} })
	return a, nil
}

func (m *Machine) Filesystem(string) (fs headroom.Filesystem, err error) {
	m.locked(func() {
		fs = headroom.Filesystem{Bytes: headroom.Amount{Free: m.Free.Disk, Capacity: Capacity}, Inodes: headroom.Amount{Free: m.Free.Inodes, Capacity: Capacity}}
	})
	return fs, nil
}

func (m *Machine) ImageFS(context.Context, string) string { return "/var/lib/containerd" }

func (m *Machine) HasImage(_ context.Context, _, image string) (has bool, err error) {
	m.locked(func() { _, missing := m.Pulls[image]; has = !missing })
	return has, nil
}

func (m *Machine) PullImage(_ context.Context, _, image string) (err error) {
	m.locked(func() {
		if err = m.Pulls[image]; err == nil {
			delete(m.Pulls, image)
		}
	})
	return err
}
