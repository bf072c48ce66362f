package host

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// Missing is something that a kubelet exits without, and that may yet come. The zero value means nothing.
type Missing struct {
	// What is the container runtime, or the network. Why may quote a setting, or the runtime.
	What, Why string
}

// MissingNetwork looks for the addresses that a kubelet listens on, and for one with a cluster for any address
// that could lead there.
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
