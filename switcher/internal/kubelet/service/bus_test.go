package service

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// dropsReplies stands in for a bus that passes on none of systemd's replies, as when an SELinux policy denies them.
func dropsReplies(client net.Conn) {
	in := bufio.NewReader(client)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", "OK 0\r\n", ""} {
		_, _ = in.ReadString('\n')
		if answer != "" {
			_, _ = io.WriteString(client, answer)
		}
	}
	for {
		call, err := dbus.DecodeMessage(in)
		if err != nil {
			return
		}
		if strings.Contains(call.Headers[dbus.FieldMember].String(), "AddMatch") {
			reply := dbus.Message{Type: dbus.TypeMethodReply, Headers: map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}}
			_ = reply.EncodeTo(client, binary.LittleEndian)
		}
	}
}

func TestACallEndsWithoutAReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, err := systemd.NewConnection(func() (*dbus.Conn, error) {
			ours, theirs := net.Pipe()
			go dropsReplies(theirs)
			bus, err := dbus.NewConn(ours)
			if err != nil {
				return nil, err
			}
			return bus, bus.Auth([]dbus.Auth{dbus.AuthExternal("0")})
		})
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if env, err := (&Systemd{conn}).defaultEnvironment(); err == nil {
			t.Fatal(env)
		}
	})
}
