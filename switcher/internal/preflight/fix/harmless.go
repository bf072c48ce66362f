package fix

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
)

// harmlessFlag reports whether a removed flag can be dropped without changing the kubelet's behaviour. A binary can
// report that it lacks a flag, but not what the flag did, so this is the only list that is maintained manually.
func harmlessFlag(f launch.Flag, usesCRI bool) bool {
	switch f.Name {
	case "container-runtime": // remote is the only kind left
		return f.Value == "remote"
	case "allow-privileged", "logtostderr": // now always true
		return launch.Setting{Value: f.Value, Set: true}.Bool(true)
	case "alsologtostderr", "pod-infra-container-image": // the runtime picks and pins the sandbox image
		return true
	case "network-plugin", "network-plugin-mtu", "cni-bin-dir", "cni-conf-dir", "cni-cache-dir", "docker-endpoint", "image-pull-progress-deadline":
		return usesCRI // only the built-in Docker support read these
	case "storage-driver-user", "storage-driver-password", "storage-driver-host", "storage-driver-db", "storage-driver-table",
		"storage-driver-secure", "storage-driver-buffer-duration", "event-storage-age-limit", "event-storage-event-limit":
		return true // a kubelet's cAdvisor has no storage driver, and nothing reads the events that it stores
	case "enable-load-reader", "log-cadvisor-usage":
		return !launch.Setting{Value: f.Value, Set: true}.Bool(true)
	case "global-housekeeping-interval":
		interval, err := time.ParseDuration(f.Value)
		return err == nil && interval == time.Minute
	}
	return slices.Contains(cAdvisorDefaults[f.Name], f.Value)
}

// cAdvisorDefaults has, for the other cAdvisor flags that 1.37 removed, the values that mean the same as no flag.
var cAdvisorDefaults = map[string][]string{
	"application-metrics-count-limit": {"100"},
	"boot-id-file":                    {"/proc/sys/kernel/random/boot_id"},
	"container-hints":                 {"/etc/cadvisor/container_hints.json"},
	"containerd":                      {paths.ContainerdSocket, "/var" + paths.ContainerdSocket},
	"containerd-namespace":            {"k8s.io"},
	"machine-id-file":                 {"/etc/machine-id,/var/lib/dbus/machine-id"},
}

func usesCRI(l launch.Launch) bool {
	endpoint := l.Get("container-runtime-endpoint", "containerRuntimeEndpoint")
	return endpoint.Set && !strings.Contains(endpoint.Value, "dockershim") && l.Get("container-runtime", "").Or("remote") == "remote"
}

// gateMatters says why a gate must stay. It returns "" only if every setting of the gate equals the default that the
// current kubelet reports.
func (n Input) gateMatters(l launch.Launch, name string) string {
	byDefault, known := n.GateDefault(name)
	if !known {
		return "the current kubelet does not report this gate's default"
	}
	for _, s := range l.Gates()[name] {
		if s.Bool(true) != byDefault {
			return fmt.Sprintf("the gate is %t by default, and %s sets it to %s", byDefault, s.Source, s.Value)
		}
	}
	return ""
}
