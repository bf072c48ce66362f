package fix

import (
	"fmt"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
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
	}
	return false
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
