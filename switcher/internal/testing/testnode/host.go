package testnode

import (
	"context"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Pod has one container, which takes its whole grace period to stop.
type Pod struct {
	Name string // in the namespace default
	// Static marks a static pod, and Bare a pod with no controller.
	Static, Bare bool
	Grace        time.Duration
	// NoImage keeps a new container from starting. Budget makes a PodDisruptionBudget block the pod's eviction.
	NoImage, Budget bool

	container, madeBy string
	created           time.Time
	rejected          bool
}

// AddPod adds a pod that has been running for a minute.
func (m *Machine) AddPod(pod Pod) {
	m.locked(func() {
		m.Pods = append(m.Pods, &pod)
		m.create(&pod)
	})
	m.Write("/var/lib/kubelet/pods/"+pod.Name+"/etc-hosts", "")
	pod.created = pod.created.Add(-time.Minute)
}

func (m *Machine) create(pod *Pod) {
	m.serial++
	pod.container, pod.created, pod.madeBy = fmt.Sprint("container-", m.serial), time.Now(), m.unit.process.minor.String()
}

func (m *Machine) syncPods(p *process, k Kubelet) {
	for _, pod := range m.Pods {
		pod.rejected = pod.rejected || pod.Name == k.Rejects
		remade := pod.madeBy != p.minor.String() && (pod.Static || k.Recreates)
		if pod.container != "" && !pod.rejected && !remade {
			continue
		}
		m.After(pod.Grace, func() { pod.container = "" })
		if !pod.rejected && !pod.NoImage {
			p.later(pod.Grace+3*time.Second, func() { m.create(pod) })
		}
	}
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
				running = append(running, cri.Container{ID: pod.container, Name: "default/" + pod.Name + "/c", PodUID: pod.Name, Static: pod.Static, Created: pod.created.Add(m.ClockOffset), Grace: pod.Grace})
			}
		}
	})
	return running, err
}

func (m *Machine) Facts(string, ...string) *host.Facts { return &host.Facts{CgroupVersion: 2} }

func (m *Machine) Runtime(_ context.Context, socket string) *cri.Runtime {
	r := &cri.Runtime{Socket: socket, APIs: []string{cri.V1}}
	m.locked(func() {
		if m.RuntimeAway || socket != paths.ContainerdSocket {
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
