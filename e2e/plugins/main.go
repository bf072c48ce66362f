// Command plugins is a device plugin and a CSI node plugin for the real-node tests. It speaks the kubelet's real gRPC
// protocols, and has no real devices or storage behind them. Files in /run make it misbehave.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	devicePlugins = "/var/lib/kubelet/device-plugins/"
	deviceSocket  = devicePlugins + "example.sock"
	csiSocket     = "/var/lib/kubelet/plugins_registry/example.sock"
)

func main() {
	serve(csiSocket)
	// A kubelet that starts removes the device plugins' sockets, which is their signal to register again.
	for ; ; time.Sleep(time.Second / 2) {
		if exists(deviceSocket) {
			continue
		}
		if exists("/run/plugins-register-late") {
			time.Sleep(25 * time.Second)
		}
		serve(deviceSocket)
		if err := register(); err != nil {
			log.Print(err)
			_ = os.Remove(deviceSocket)
		}
	}
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

func http2() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}

func serve(socket string) {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		log.Print((&http.Server{Protocols: http2(), Handler: http.HandlerFunc(answer)}).Serve(listener))
	}()
}

func register() error {
	dial := func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", devicePlugins+"kubelet.sock")
	}
	client := http.Client{Transport: &http.Transport{Protocols: http2(), DialContext: dial}}
	request := frame(field(1, "v1beta1") + field(2, path.Base(deviceSocket)) + field(3, "example.com/device"))
	response, err := client.Post("http://localhost/v1beta1.Registration/Register", "application/grpc", bytes.NewReader(request))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func answer(w http.ResponseWriter, r *http.Request) {
	request, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/grpc")
	var reply string
	switch path.Base(r.URL.Path) {
	case "ListAndWatch":
		_, _ = w.Write(frame(field(1, field(1, "a")+field(2, "Healthy")) + field(1, field(1, "b")+field(2, "Healthy"))))
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case "Allocate":
		reply = field(1, field(1, field(1, "DEVICE")+field(2, "yes")))
	case "GetInfo":
		reply = field(1, "CSIPlugin") + field(2, "csi.example.com") + field(3, csiSocket) + field(4, "1.0.0")
	case "NodeGetInfo":
		reply = field(1, "node1")
	case "NodePublishVolume":
		if exists("/run/plugins-refuse-mounts") {
			w.Header().Set("Grpc-Status", "13")
			w.Header().Set("Grpc-Message", "the storage is offline")
			return
		}
		_ = os.MkdirAll(text(request, 4), 0o755) // target_path
	case "NodeUnpublishVolume":
		_ = os.Remove(text(request, 2))
	}
	_, _ = w.Write(frame(reply))
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

func field(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

func frame(message string) []byte {
	return slices.Concat(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), []byte(message))
}

func text(framed []byte, number protowire.Number) string {
	for message := framed[len(frame("")):]; len(message) > 0; {
		found, _, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		if found == number {
			value, _ := protowire.ConsumeString(message[protowire.SizeTag(number):])
			return value
		}
		message = message[size:]
	}
	return ""
}
