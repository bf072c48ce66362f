package host

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// PortHolder names the process, other than a kubelet, whose socket keeps a kubelet from listening on a TCP address.
func PortHolder(wanted netip.AddrPort) (name string, held bool) {
	sockets := listening(read("/proc/net/tcp")+"\n"+read("/proc/net/tcp6"), wanted)
	if len(sockets) == 0 {
		return "", false
	}
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	// The holder is nearly always the running kubelet. Check it first, to avoid searching the other processes.
	var others []string
	for _, process := range processes {
		if !strings.HasPrefix(read(process+"/comm"), "kubelet1") && read(process+"/comm") != "kubelet" {
			others = append(others, process)
			continue
		}
		for _, link := range openFiles(process) {
			delete(sockets, link)
		}
	}
	for _, process := range others {
		if len(sockets) == 0 {
			break
		}
		for _, link := range openFiles(process) {
			if sockets[link] {
				return read(process+"/comm") + " (process " + filepath.Base(process) + ")", true
			}
		}
	}
	return "", false
}

func openFiles(process string) []string {
	entries, _ := os.ReadDir(process + "/fd") // the process may have exited
	var links []string
	for _, entry := range entries {
		if link, err := os.Readlink(process + "/fd/" + entry.Name()); err == nil {
			links = append(links, link)
		}
	}
	return links
}

// listening returns the sockets in a table such as /proc/net/tcp that conflict with wanted, named as in /proc/PID/fd.
func listening(table string, wanted netip.AddrPort) map[string]bool {
	const local, state, inode, listen = 1, 3, 9, "0A"
	sockets := map[string]bool{}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) <= inode || fields[state] != listen {
			continue
		}
		held := parseAddress(fields[local])
		overlap := held.Addr() == wanted.Addr() || held.Addr().IsUnspecified() || wanted.Addr().IsUnspecified()
		if held.Port() == wanted.Port() && overlap {
			sockets["socket:["+fields[inode]+"]"] = true
		}
	}
	return sockets
}

// parseAddress reads 0100007F:2808. The kernel prints an address as 32-bit numbers in its own byte order.
func parseAddress(text string) netip.AddrPort {
	digits, portDigits, _ := strings.Cut(text, ":")
	words, err := hex.DecodeString(digits)
	port, portErr := strconv.ParseUint(portDigits, 16, 16)
	if err != nil || portErr != nil || len(words)%4 != 0 {
		return netip.AddrPort{}
	}
	var raw []byte
	for i := 0; i < len(words); i += 4 {
		raw = binary.NativeEndian.AppendUint32(raw, binary.BigEndian.Uint32(words[i:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
