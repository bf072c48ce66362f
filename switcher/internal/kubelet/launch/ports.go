package launch

import (
	"net/netip"
	"strconv"

	"kubelet-switch/switcher/internal/finding"
)

// Port is a TCP address that the kubelet listens on. Source is empty for a default port.
type Port struct {
	Address netip.AddrPort
	Source  finding.Source
}

// Ports returns the enabled ports. A value that doesn't parse is skipped, and left for the kubelet to report.
func (l Launch) Ports() []Port {
	var ports []Port
	add := func(address string, port Setting, fallback string) {
		ip, err := netip.ParseAddr(address)
		number, numberErr := strconv.ParseUint(port.Or(fallback), 10, 16)
		if err == nil && numberErr == nil && number != 0 {
			ports = append(ports, Port{netip.AddrPortFrom(ip, uint16(number)), port.Source})
		}
	}
	address := l.Get("address", "address").Or("0.0.0.0")
	if l.Get("enable-server", "enableServer").Bool(true) {
		add(address, l.Get("port", "port"), "10250")
	}
	readOnly := "0"
	if len(l.Configs) == 0 { // the flag and the field have different defaults
		readOnly = "10255"
	}
	add(address, l.Get("read-only-port", "readOnlyPort"), readOnly)
	add(l.Get("healthz-bind-address", "healthzBindAddress").Or("127.0.0.1"), l.Get("healthz-port", "healthzPort"), "10248")
	return ports
}
