// Command controlplane lets the emulated guest be a control-plane node, although it is too slow to run an API server.
// Under a component's name it is the process of that static pod: a stand-in that lives exactly as long as the real program,
// and serves its ports. As "controlplane WORK KUBERNETES NODE" it runs the real programs beside the guest, with each pod's
// arguments and certificates.
package main

import (
	"encoding/json"
	"io"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// The addresses are those of the first guest, unless the host name or the last argument is node2.
var guest, beside = "192.0.2.10", "192.0.2.1"

const agentPort = ":7000"

var ports = map[string][]string{"etcd": {"2379", "2381"}, "kube-apiserver": {"6443"}, "kube-controller-manager": {"10257"}, "kube-scheduler": {"10259"}}

// request asks for one run of a component. Any byte that follows it asks the component to stop.
type request struct {
	Name, Version string
	Args          []string
	Files         map[string][]byte
}

func main() {
	if host, _ := os.Hostname(); host == "node2" || os.Args[len(os.Args)-1] == "node2" {
		guest, beside = "192.0.2.11", "192.0.2.2"
	}
	if name := filepath.Base(os.Args[0]); ports[name] != nil {
		standIn(name)
		return
	}
	serve(os.Args[1], os.Args[2])
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func standIn(name string) {
	r := request{name, os.Getenv("VERSION"), os.Args[1:], map[string][]byte{}}
	must(filepath.WalkDir("/etc/kubernetes", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			r.Files[file], err = os.ReadFile(file)
		}
		return err
	}))
	data, err := json.Marshal(r)
	must(err)
	conn, err := net.Dial("tcp", beside+agentPort)
	must(err)
	_, err = conn.Write(data)
	must(err)
	for _, port := range ports[name] {
		go forward(port)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	go func() {
		<-stop
		_, _ = conn.Write([]byte{0})
	}()
	_, _ = io.Copy(os.Stderr, conn) // until the real program has ended
}

// forward opens a port once the real program has.
func forward(port string) {
	for {
		if conn, err := net.Dial("tcp", beside+":"+port); err == nil {
			_ = conn.Close()
			break
		}
		time.Sleep(time.Second)
	}
	listener, err := net.Listen("tcp", ":"+port)
	must(err)
	for {
		client, err := listener.Accept()
		must(err)
		go func() {
			defer func() { _ = client.Close() }()
			server, err := net.Dial("tcp", beside+":"+port)
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
