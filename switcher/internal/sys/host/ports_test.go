package host

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
)

func TestPortHolder(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := netip.MustParseAddrPort(listener.Addr().String()).Port()
	holder := func(address string) string {
		name, _ := PortHolder(netip.AddrPortFrom(netip.MustParseAddr(address), port))
		return name
	}
	us := fmt.Sprintf("(process %d)", os.Getpid())
	if !strings.HasSuffix(holder("0.0.0.0"), us) || !strings.HasSuffix(holder("127.0.0.1"), us) || holder("127.0.0.2") != "" {
		t.Errorf("%q, %q, %q", holder("0.0.0.0"), holder("127.0.0.1"), holder("127.0.0.2"))
	}
	if err := listener.Close(); err != nil || holder("127.0.0.1") != "" {
		t.Error("it is still held: ", err)
	}
}
