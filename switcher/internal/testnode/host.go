package testnode

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/cri"
	"kubelet-switch/switcher/internal/host"
	"kubelet-switch/switcher/internal/layout"
	"kubelet-switch/switcher/internal/service"
	"kubelet-switch/switcher/internal/verify"
)

// Pod has one container, which takes its whole grace period to stop.
type Pod struct {
	Name string // in the namespace default
	// Static, and Bare for one with no controller.
	Static, Bare bool
	Grace        time.Duration
	// NoImage keeps a new container from starting. Budget forbids its eviction.
	NoImage, Budget bool

	container, madeBy string
	created           time.Time
	rejected          bool
}

// AddPod has a pod run since a minute ago.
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
		remade := pod.madeBy != p.minor.String() && (pod.Static || k.Remakes)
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
				running = append(running, cri.Container{ID: pod.container, Name: "default/" + pod.Name + "/c", PodUID: pod.Name, Static: pod.Static, Created: pod.created, Grace: pod.Grace})
			}
		}
	})
	return running, err
}

func (m *Machine) Facts(string, ...string) *host.Facts { return &host.Facts{CgroupVersion: 2} }

func (m *Machine) Runtime(_ context.Context, socket string) *cri.Runtime {
	return &cri.Runtime{Socket: socket, APIs: []string{cri.V1}}
}

func (m *Machine) Healthz(context.Context, string) (err error) {
	m.locked(func() {
		if p := m.unit.process; p.dead || p.Age() < time.Second {
			err = syscall.ECONNREFUSED
		}
	})
	return err
}

func (m *Machine) Follow(service.Process) (p verify.Process) {
	m.locked(func() { p = m.unit.process })
	return p
}

func (m *Machine) BootID() string                   { return fmt.Sprint(m.boots) }
func (m *Machine) BootedSnapshot() uint64           { return m.Snapshot }
func (m *Machine) PendingSnapshot() *layout.Pending { return nil }
func (m *Machine) MissingHooks() []string           { return nil }
