package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

func raiseLoopback(addresses []netip.Addr) error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	up := unix.IfInfomsg{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}
	if err := netlink(socket, unix.RTM_SETLINK, up, nil); err != nil {
		return err
	}
	for _, address := range addresses {
		message := unix.IfAddrmsg{Family: unix.AF_INET6, Prefixlen: uint8(address.BitLen()), Flags: unix.IFA_F_NODAD, Index: loopbackIndex}
		if address.Is4() {
			message.Family = unix.AF_INET
		}
		raw := address.AsSlice()
		attribute := binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(raw)))
		attribute = binary.NativeEndian.AppendUint16(attribute, unix.IFA_LOCAL)
		err := netlink(socket, unix.RTM_NEWADDR, message, append(attribute, raw...))
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("adding %s: %w", address, err)
		}
	}
	return nil
}

// netlink sends one request, and returns the error in the kernel's acknowledgement.
func netlink[M unix.IfInfomsg | unix.IfAddrmsg](socket int, kind uint16, message M, attributes []byte) error {
	size := unix.SizeofNlMsghdr + binary.Size(message) + len(attributes)
	header := unix.NlMsghdr{Len: uint32(size), Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK}
	data, err := binary.Append(nil, binary.NativeEndian, struct {
		Header  unix.NlMsghdr
		Message M
	}{header, message})
	if err != nil {
		return err
	}
	if _, err := unix.Write(socket, append(data, attributes...)); err != nil {
		return err
	}
	answer := make([]byte, os.Getpagesize())
	if _, err := unix.Read(socket, answer); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

// listen returns a listening socket that the program may connect to.
func listen(e Endpoint) (fd int, err error) {
	open := func(address string) error {
		listener, err := net.Listen(e.Network, address)
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }()
		if local, ok := listener.(*net.UnixListener); ok {
			local.SetUnlinkOnClose(false)
		}
		raw, err := listener.(syscall.Conn).SyscallConn()
		if err != nil {
			return err
		}
		var dupErr error
		err = raw.Control(func(own uintptr) { fd, dupErr = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
		return errors.Join(err, dupErr)
	}
	if e.Network != "unix" {
		err = open(e.Address)
		return fd, err
	}
	err = place(e.Address, func(at string) error {
		if err := makeFolder(filepath.Dir(at)); err != nil {
			return err
		}
		if err := open(at); err != nil {
			return err
		}
		return os.Chown(at, User, User)
	})
	return fd, err
}
