package launch

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"strings"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// KubeletDir returns the kubelet's root folder.
func (l Launch) KubeletDir() string { return l.Path("root-dir", "", paths.KubeletDir) }

// Endpoint returns where the kubelet looks for its runtime.
func (l Launch) Endpoint() string {
	return l.Get("container-runtime-endpoint", "containerRuntimeEndpoint").Or("unix://" + paths.ContainerdSocket)
}

// UsesDocker reports whether a kubelet would use its built-in Docker support, which 1.24 dropped (KEP-2221).
func (l Launch) UsesDocker(k version.Minor) bool {
	return k.Before(version.V1(24)) && l.Get("container-runtime", "").Or("docker") == "docker"
}

// Healthz returns the URL of the kubelet's healthz endpoint, or "" if that is disabled.
func (l Launch) Healthz() string {
	port := l.Get("healthz-port", "healthzPort").Or("10248")
	if port == "0" {
		return ""
	}
	address := l.Get("healthz-bind-address", "healthzBindAddress").Value
	ip := net.ParseIP(address)
	if ip == nil || ip.Equal(net.IPv4zero) {
		address = "127.0.0.1"
	} else if ip.IsUnspecified() {
		address = "::1"
	}
	return "http://" + net.JoinHostPort(address, port) + "/healthz"
}

// ReservedCgroups returns the cgroups on which the kubelet must enforce a reservation.
func (l Launch) ReservedCgroups() []Setting {
	var cgroups []Setting
	enforced := l.Get("enforce-node-allocatable", "enforceNodeAllocatable").Value
	for _, kind := range []string{"kube", "system"} {
		if s := l.Get(kind+"-reserved-cgroup", kind+"ReservedCgroup"); s.Value != "" && strings.Contains(enforced, kind+"-reserved") {
			cgroups = append(cgroups, s)
		}
	}
	return cgroups
}

// Digest returns a hash of words and the kubelet's configuration files. Stored records contain these hashes.
func (l Launch) Digest(words []string) string {
	all := append([]string{}, words...)
	for _, c := range l.Configs {
		all = append(all, string(c.Data))
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", all))
	return hex.EncodeToString(sum[:])
}
