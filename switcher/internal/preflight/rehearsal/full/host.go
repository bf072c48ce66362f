package full

import (
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
)

// takenPorts returns the kubelet's ports that another process holds. In the sandbox's own network, all ports are free.
func takenPorts(spec Spec) []judge.Taken {
	// A snapshot takes effect at a boot, and it is unknown which process holds a port then.
	if spec.Roots != paths.Host {
		return nil
	}
	var taken []judge.Taken
	for _, port := range spec.Launch.Ports() {
		if holder, held := host.PortHolder(port.Address); held {
			taken = append(taken, judge.Taken{Port: port, Holder: holder})
		}
	}
	return taken
}

// driver returns the cgroup driver that the kubelet would use on the host.
func driver(runtime cri.Runtime, spec Spec) string {
	if runtime.ReportsDriver {
		return runtime.Driver
	}
	return spec.Launch.Get("cgroup-driver", "cgroupDriver").Value
}
