package host

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// Missing is something that a kubelet needs to start, and that may still appear. The zero value means nothing is missing.
type Missing struct {
	// What is the container runtime or the network. Why may quote a setting or the runtime's error.
	What, Why string
}

// MissingNetwork checks that the addresses that a kubelet listens on exist. If the kubelet has a cluster, it also
// checks that the machine has a routable address.
func MissingNetwork(listens []netip.Addr, hasCluster bool) Missing {
	const what = "the network"
	for _, address := range listens {
		// Only the kernel knows whether it allows an address that no interface has.
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
		if errors.Is(err, syscall.EADDRNOTAVAIL) {
			return Missing{what, "no interface has the address " + address.String()}
		}
		if err == nil {
			_ = conn.Close() // nothing was sent
		}
	}
	all, err := net.InterfaceAddrs()
	routable := slices.ContainsFunc(all, func(a net.Addr) bool {
		prefix, _ := netip.ParsePrefix(a.String())
		return prefix.Addr().IsGlobalUnicast()
	})
	if err == nil && hasCluster && !routable {
		return Missing{what, "no interface has a routable address"}
	}
	return Missing{}
}
