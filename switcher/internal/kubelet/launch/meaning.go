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
	return "http://" + localAddress(l.Get("healthz-bind-address", "healthzBindAddress").Value, port) + "/healthz"
}

// TLSAddress returns where the kubelet serves logs and exec, or "" if that is turned off.
func (l Launch) TLSAddress() string {
	if !l.Get("enable-server", "enableServer").Bool(true) {
		return ""
	}
	return localAddress(l.Get("address", "address").Value, l.Get("port", "port").Or("10250"))
}

// localAddress returns where to connect to a server on this node that is bound to an address.
func localAddress(address, port string) string {
	ip := net.ParseIP(address)
	if ip == nil || ip.Equal(net.IPv4zero) {
		address = "127.0.0.1"
	} else if ip.IsUnspecified() {
		address = "::1"
	}
	return net.JoinHostPort(address, port)
}

// Manifests returns the folder or the file with the static pods, or "".
func (l Launch) Manifests() string { return l.Path("pod-manifest-path", "staticPodPath", "") }

// HasManifestURL reports whether some static pods come from the network.
func (l Launch) HasManifestURL() bool {
	return l.Get("manifest-url", "staticPodURL").Value != ""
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
